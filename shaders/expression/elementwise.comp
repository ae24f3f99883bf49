#version 460
#extension GL_GOOGLE_include_directive : require
// result = NODES, with broadcasting. A thread owns ITEMS groups of LANES adjacent elements.
// Defines: TILED (an input runs across the result's rows: a workgroup then owns a tile of the last
// two dimensions, so that both are moved in whole lines of memory); FETCHES (one for each input);
// those of scatter.glsl, with which a thread owns one element.
#ifdef SCATTER_RANK
#define OWN_ARGUMENTS                                                     \
    index count;                                                          \
    address positions, targets;                                           \
    index scatter_shape[SCATTER_RANK], scatter_strides[3][SCATTER_RANK];  \
    index first_value, axis_length, axis_stride;
#else
#define OWN_ARGUMENTS index count;
#endif
#define INPUT(T, i, access) inputs[i]
#include "expression/loop.glsl"
#include "expression/lanes.glsl"
#ifdef SCATTER_RANK
#include "expression/scatter.glsl"
#endif

const int TILE_ROWS = 32, TILE_COLUMNS = THREADS / TILE_ROWS;

#define FETCH(T, i, access) inputs[i] = load_lanes(place, i, SIZE(T), access);
void fetch(Place place, out uvec4 inputs[OPERANDS]) { FETCHES }

uvec4 compute(Place place, uvec4 inputs[OPERANDS]) {
    uvec4 bytes = uvec4(0);
    FOR_EACH_LANE(LANES) {
        NODES
        set_lane(bytes, SIZE(OUT_T), lane, ENCODE(OUT_T, NODE(RESULT_NODE)));
    }
    return bytes;
}

void main() {
    int thread = int(gl_LocalInvocationIndex);
#if TILED
    index rows = args.shape[RANK - 2], columns = args.shape[RANK - 1];
    index across = CEIL_DIV(columns, TILE_COLUMNS), down = CEIL_DIV(rows, TILE_ROWS);
    index band = group_index() / across, matrix = band / down;
    // 32 adjacent threads cover 8 rows of 4 vectors.
    index row = (band - matrix * down) * TILE_ROWS + thread / 4 % TILE_ROWS;
    index column = (group_index() - band * across) * TILE_COLUMNS + thread / 128 * 4 + thread % 4;
    if (row >= rows || column >= columns) return;
    Place place = locate(origin(), matrix, 0, RANK - 3);
    place = locate(locate(place, row, RANK - 2, RANK - 2), column, RANK - 1, RANK - 1);
    uvec4 inputs[OPERANDS];
    fetch(place, inputs);
    store_lanes(place, compute(place, inputs));
#else
    index first = index(group_index()) * (ITEMS * THREADS) + thread;
    if (first >= args.count) return;
    // All loads come first, to be in flight together. Items past the end repeat the first.
    Place places[ITEMS];
    uvec4 inputs[ITEMS][OPERANDS], results[ITEMS];
    [[unroll]] for (int item = 0; item < ITEMS; item++) {
        index position = first + item * THREADS;
        places[item] = locate(origin(), position < args.count ? position : first, 0, RANK - 1);
        fetch(places[item], inputs[item]);
    }
#ifdef SCATTER_RANK
    address target;
    bool moves = find_target(places[0].offsets[OUT], target);
#endif
    [[unroll]] for (int item = 0; item < ITEMS; item++)
        results[item] = compute(places[item], inputs[item]);
#ifdef SCATTER_RANK
    if (moves) store_bytes(target, SIZE(OUT_T), results[0]);
#endif
    [[unroll]] for (int item = 0; item < ITEMS; item++)
        if (first + item * THREADS < args.count) store_lanes(places[item], results[item]);
#endif
}
