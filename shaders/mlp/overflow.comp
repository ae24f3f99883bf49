#version 460
#extension GL_GOOGLE_include_directive : require
// For a float16 network that runs layer by layer: reports a layer's output that is not finite,
// though its row of the network's inputs is. A thread takes eight outputs.
// Defines: those of overflow.glsl.
#include "core/prelude.glsl"
#include "core/checks.glsl"

struct Arguments {
    address record, x, y;
    index count, outputs, row_stride, column_stride;
};
#include "core/arguments.glsl"
#include "mlp/overflow.glsl"

void main() {
    index first = 8 * (index(group_index()) * THREADS + int(gl_LocalInvocationIndex));
    if (first >= args.count || !any_inf_or_nan(load_bytes(advance(args.y, first, 2), 16))) return;
    for (index at = first; at < min(first + 8, args.count); at++)
        if (is_inf_or_nan(LOAD(f16, args.y, at)) && is_finite_row(at / args.outputs))
            report(args.record, FLOAT16_OVERFLOW);
}
