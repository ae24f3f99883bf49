#version 460
#extension GL_GOOGLE_include_directive : require
// Turns the sums of table_gradient.comp into the gradient: it converts fixed point, or adds up the
// replicas of floats. A thread has one value. Defines: those of that kernel.
#include "core/prelude.glsl"
#include "core/math.glsl"
#include "encoding/fixed_point.glsl"

struct Arguments {
    address gradient, sums, largest;
    int row_bits, count;
};
#include "core/arguments.glsl"

void main() {
    int place = group_index() * THREADS + int(gl_LocalInvocationIndex);
    if (place >= args.count) return;
#if FIXED_POINT
    float largest = LOAD(f32, args.largest, 0);
    float sum = from_fixed_point(load_bytes(advance(args.sums, place, 8), 8).xy);
    sum = is_finite(largest) ? scale(sum, -fixed_point_shift(largest, args.row_bits)) : NAN;
#else
    float sum = 0;
    UNROLL_TILE for (int replica = 0; replica < REPLICAS; replica++)
        sum += uintBitsToFloat(Bytes4(advance(args.sums, place - replica * args.count, 4)).value);
#endif
    STORE(f32, args.gradient, place, sum);
}
