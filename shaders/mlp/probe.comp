#version 460
#extension GL_GOOGLE_include_directive : require
// Finds the order in which a subgroup holds a block of weights. It reads a block that holds its own
// positions, and writes each thread's eight elements side by side; or nothing, if it has not eight.
// After those it writes the positions again, if operands and accumulators have the layout of
// quads.comp.
// Defines: TRY_QUADS.
#include "core/prelude.glsl"

struct Arguments {
    address positions, order;
};
#include "core/arguments.glsl"
#include "core/matrices.glsl"

layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer Halves {
    float16_t values[];
};

layout(buffer_reference, std430, buffer_reference_align = 16) buffer Floats {
    float values[];
};

void main() {
    const int BLOCK = 16, ACROSS = BLOCK / MMA_K;
    for (int part = 0; part < ACROSS * ACROSS; part++) {
        FRAGMENT_B(f16) w;
        coopMatLoad(w, Halves(args.positions).values,
                    (part / ACROSS * BLOCK + part % ACROSS) * MMA_K, BLOCK,
                    COLUMN_MAJOR);
        for (int e = 0; e < 8 && w.length() == 8; e++)
            STORE(u32, args.order, (part * SUBGROUP_SIZE + int(gl_SubgroupInvocationID)) * 8 + e,
                  uint(w[e]));
    }
#if TRY_QUADS
    FRAGMENT_A(f16) x;
    FRAGMENT_C(f32) acc = FRAGMENT_C(f32)(0);
    coopMatLoad(x, Halves(args.positions).values, 0, BLOCK, ROW_MAJOR);
    uint lane = gl_SubgroupInvocationID;
    for (int e = 0; e < 8 && x.length() == 8 && acc.length() == 8; e++) {
        uint expected = (lane / 4 + e / 4 * 8) * BLOCK + lane % 4 * 2 + e % 2 + e / 2 % 2 * 8;
        if (uint(x[e]) == expected) acc[e] = expected;
    }
    coopMatStore(acc, Floats(args.order).values, BLOCK * BLOCK, BLOCK, ROW_MAJOR);
#endif
}
