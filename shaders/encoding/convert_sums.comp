#version 460
#extension GL_GOOGLE_include_directive : require
// Turns the fixed-point sums of table_gradient.comp into floats. A thread has one.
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
    float largest = LOAD(f32, args.largest, 0);
    float sum = from_fixed_point(load_bytes(advance(args.sums, place, 8), 8).xy);
    sum = is_finite(largest) ? scale(sum, -fixed_point_shift(largest, args.row_bits)) : NAN;
    STORE(f32, args.gradient, place, sum);
}
