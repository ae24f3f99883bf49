// Walks the strided operands of a cm_loop, the last of which is the result. A thread takes LANES
// adjacent elements of the dimension LANE_DIM, whose `shape` counts such groups.
// Defines: OPERANDS, CONSTANTS, RANK, LANES, LANE_DIM; OUT_T and OUT_ACCESS; and, from the kernel,
// its OWN_ARGUMENTS.
#include "core/prelude.glsl"

struct Arguments {
    address operands[OPERANDS + CONSTANTS];  // constants are their bits
    index shape[RANK];
    index strides[OPERANDS][RANK];
    index lane_length;  // the elements along LANE_DIM
    OWN_ARGUMENTS
};
#include "core/arguments.glsl"

#define REPEATED 0    // one element serves all lanes
#define CONTIGUOUS 1  // the lanes are adjacent and aligned
#define STRIDED 2
#define OUT (OPERANDS - 1)

struct Place {
    index offsets[OPERANDS];
    int lanes;  // those that exist: fewer at the end of a row
};

Place origin() {
    Place place;
    [[unroll]] for (int i = 0; i < OPERANDS; i++) place.offsets[i] = 0;
    place.lanes = LANES;
    return place;
}

// Moves to a row-major position within the dimensions from `first` to `last`.
Place locate(Place place, index position, const int first, const int last) {
    [[unroll]] for (int d = RANK - 1; d >= 0; d--) {
        if (d < first || d > last) continue;
        index outer = d == first ? 0 : position / args.shape[d];
        index coordinate = (position - outer * args.shape[d]) * (d == LANE_DIM ? LANES : 1);
        [[unroll]] for (int i = 0; i < OPERANDS; i++)
            place.offsets[i] += coordinate * args.strides[i][d];
        if (d == LANE_DIM && LANES > 1)
            place.lanes = int(min(args.lane_length - coordinate, index(LANES)));
        position = outer;
    }
    return place;
}

// An aligned vector lies within its buffer even where the row ends inside it.
uvec4 load_lanes(Place place, const int operand, const int size, const int access) {
    address at = advance(args.operands[operand], place.offsets[operand], size);
    if (access != STRIDED) return load_bytes(at, access == CONTIGUOUS ? LANES * size : size);
    uvec4 bytes = uvec4(0);
    [[unroll]] for (int lane = 0; lane < LANES; lane++) {
        index offset = min(lane, place.lanes - 1) * args.strides[operand][LANE_DIM];
        set_lane(bytes, size, lane, load_bytes(advance(at, offset, size), size).xy);
    }
    return bytes;
}

// The value of an operand that has no buffer.
index position_at(Place place, const int operand, int lane) {
#if WIDE_INDEX
    index start = index(packUint2x32(args.operands[operand]));
#else
    index start = index(args.operands[operand].x);
#endif
    return start + place.offsets[operand] + lane * args.strides[operand][LANE_DIM];
}

const int OUT_LANES = OUT_ACCESS == REPEATED ? 1 : LANES;

void store_lanes(Place place, uvec4 bytes) {
    const int size = SIZE(OUT_T);
    address at = advance(args.operands[OUT], place.offsets[OUT], size);
    if (OUT_LANES == 1 || (OUT_ACCESS == CONTIGUOUS && place.lanes == LANES)) {
        store_bytes(at, OUT_LANES * size, bytes);
        return;
    }
    [[unroll]] for (int lane = 0; lane < OUT_LANES; lane++)
        if (lane < place.lanes)
            store_bytes(advance(at, lane * args.strides[OUT][LANE_DIM], size), size,
                        uvec4(get_lane(bytes, size, lane), 0, 0));
}
