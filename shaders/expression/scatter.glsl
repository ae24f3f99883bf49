// A scatter of part of an elementwise result, by the threads that compute it.
// Defines: POSITION_T; SCATTER_RANK, of the scatter's own loop.
#include "array/positions.glsl"

// Whether the scatter moves the result's element at this offset, and where to.
bool find_target(index offset, out address target) {
    const int POSITIONS = 0, TARGETS = 1, VALUES = 2;
    index rest = offset - args.first_value, position_offset = 0, target_offset = 0, position;
    bool moves = rest >= 0;
    rest = max(rest, index(0));
    [[unroll]] for (int d = 0; d < SCATTER_RANK; d++) {
        index coordinate = min(rest / args.scatter_strides[VALUES][d], args.scatter_shape[d] - 1);
        rest -= coordinate * args.scatter_strides[VALUES][d];
        position_offset += coordinate * args.scatter_strides[POSITIONS][d];
        target_offset += coordinate * args.scatter_strides[TARGETS][d];
    }
    VALUE(POSITION_T) given = LOAD(POSITION_T, args.positions, position_offset);
    bool in_range = find_position(given, args.axis_length, position);
    target = advance(args.targets, target_offset + position * args.axis_stride, SIZE(OUT_T));
    return moves && rest == 0 && in_range;
}
