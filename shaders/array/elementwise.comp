#version 460
#extension GL_GOOGLE_include_directive : require
// result = expression, with broadcasting. A thread owns LANES adjacent elements of the innermost
// dimension, which `shape` and `strides` count in such groups. The last operand is the result.
#include "common/prelude.glsl"

struct Arguments {
    address operands[OPERANDS];
    index shape[RANK];
    index strides[OPERANDS][RANK];
    index count;       // of groups of lanes, in all
    index row_length;  // in elements
};
#include "common/arguments.glsl"
#include "array/expression.glsl"

void compute(Offsets offsets, const int lanes, int skip) {
    VALUE(RESULT_T) results[LANES];
    evaluate(offsets, lanes, skip, results);
    uvec4 bytes = uvec4(0);
    [[unroll]] for (int lane = 0; lane < LANES; lane++)
        if (lane < lanes) set_lane(bytes, SIZE(RESULT_T), lane, ENCODE(RESULT_T, results[lane]));
    index offset = offsets.of[OPERANDS - 1] + skip;
    store_bytes(advance(args.operands[OPERANDS - 1], offset, SIZE(RESULT_T)),
                lanes * SIZE(RESULT_T), bytes);
}

void main() {
    index position = index(group_index()) * THREADS + int(gl_LocalInvocationIndex);
    if (position >= args.count) return;
    Offsets offsets = no_offsets();
    locate(offsets, position, 0, RANK - 1);

    index left = args.row_length - (RANK == 1 ? position : position % args.shape[RANK - 1]) * LANES;
    if (LANES == 1 || left >= LANES) compute(offsets, LANES, 0);
    else [[dont_unroll]] for (int lane = 0; lane < left; lane++) compute(offsets, 1, lane);
}
