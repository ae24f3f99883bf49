#version 460
#extension GL_GOOGLE_include_directive : require
// The loss of row-major float32 logits, for networks that train layer by layer. A thread owns eight
// outputs, or a whole row if they are coupled. It writes their gradient, and their part of the
// loss.
#include "core/prelude.glsl"
#include "core/math.glsl"
#include "train/objective.glsl"

struct Arguments {
    Objective objective;
    address logits, gradient, parts;
    index rows;
};
#include "core/arguments.glsl"
#include "train/losses.glsl"

Eight get_logits(Row row, int eight) {
    Eight logits;
    FOR_EACH_OUTPUT logits[e] =
        LOAD(f32, args.logits, row.number * OUTPUTS + min(8 * eight + e, OUTPUTS - 1));
    return logits;
}

void main() {
    const int PARTS = COUPLED ? 1 : EIGHTS;
    index id = index(group_index()) * THREADS + int(gl_LocalInvocationIndex);
    if (id >= args.rows * PARTS) return;
    Row row = begin_row(id / PARTS, true, 0);
    float loss = 0;
    for (int k = 0; k < EIGHTS / PARTS; k++) {
        int eight = int(id % PARTS) + k;
        Eight gradient = gradient_of(row, eight, loss);
        FOR_EACH_OUTPUT if (IS_OUTPUT)
            STORE(f32, args.gradient, row.number * OUTPUTS + 8 * eight + e, gradient[e]);
    }
    STORE(f32, args.parts, id, loss);
}
