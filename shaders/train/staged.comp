#version 460
#extension GL_GOOGLE_include_directive : require
// A training step on subgroup-scope matrices of any shape, for devices with few registers. The
// subgroups share out each product's fragments, and hold only one at a time.
#define TEAM THREADS
#define TEAM_ROWS ROWS
#define TEAM_BARRIER barrier
#include "train/step.glsl"
#include "core/matrices.glsl"
#include "train/partials.glsl"

// An odd pitch puts the rows of a fragment in different banks.
const int PITCH = WIDTH / 8 | 1, PRODUCT_PITCH = WIDTH / 4 | 1;
shared uvec4 tiles[2 * ROWS * PITCH], products[ROWS * PRODUCT_PITCH];
#define SLOT(tile, chunk, row) (((tile) * ROWS + (row)) * PITCH + (chunk))
#define TILE(tile, chunk, row) tiles[SLOT(tile, chunk, row)]
#include "train/tiles.glsl"

layout(buffer_reference, std430, buffer_reference_align = 16) restrict readonly buffer Weights {
    uvec4 values[];
};

#define FOR_EACH_OWN_FRAGMENT(count)                              \
    [[dont_unroll]] for (int id = int(gl_SubgroupID); id < count; \
                         id += THREADS / SUBGROUP_SIZE)

void multiply(int layer, const bool back) {
    const int DOWN = ROWS / MMA_M;
    int inputs = width_of(layer), outputs = width_of(layer + 1);
    int depth = PADDED(back ? outputs : inputs), columns = PADDED(back ? inputs : outputs);
    FOR_EACH_OWN_FRAGMENT(DOWN * columns / MMA_N) {
        int row = id % DOWN * MMA_M, column = id / DOWN * MMA_N;
        FRAGMENT_C(f32) product = FRAGMENT_C(f32)(0);
        [[dont_unroll]] for (int k = 0; k < depth; k += MMA_K) {
            FRAGMENT_A(f16) x;
            FRAGMENT_B(f16) w;
            coopMatLoad(x, tiles, SLOT(int(back), k / 8, row), PITCH, ROW_MAJOR);
            Weights all = Weights(weights_of(layer, PLAIN));
            int at = weight_offset(inputs, back ? k : column, back ? column : k) / 8;
            if (back) coopMatLoad(w, all.values, at, BLOCK / 8, ROW_MAJOR);
            else coopMatLoad(w, all.values, at, BLOCK / 8, COLUMN_MAJOR);
            product = coopMatMulAdd(x, w, product);
        }
        coopMatStore(product, products, row * PRODUCT_PITCH + column / 4, PRODUCT_PITCH, ROW_MAJOR);
    }
    barrier();
    if (8 * OWN_CHUNK >= columns) return;
    FOR_EACH_ROW FOR_EIGHT(e)
        acc[i][e] += uintBitsToFloat(products[OWN_ROW * PRODUCT_PITCH + 2 * OWN_CHUNK + e / 4][e % 4]);
}

// The fragment after the last input's stands for the bias, whose input is 1.
void add_weight_gradient(int layer) {
    int inputs = PADDED(width_of(layer)), down = PADDED(width_of(layer + 1)) / MMA_M;
    Partials partials = Partials(partials_of(layer));
    await_partials();
    FOR_EACH_OWN_FRAGMENT(down * (inputs / MMA_N + int(has_bias(layer)))) {
        int first_output = id % down * MMA_M, first_input = id / down * MMA_N;
        int at = weight_offset(inputs + BLOCK, first_output, first_input) / 4;
        FRAGMENT_C(f32) total = FRAGMENT_C(f32)(0);
        if (!first_tile) coopMatLoad(total, partials.values, at, BLOCK / 4, ROW_MAJOR);
        total *= rescale;
        [[dont_unroll]] for (int row = 0; row < ROWS; row += MMA_K) {
            FRAGMENT_A(f16) gradients;
            FRAGMENT_B(f16) x = FRAGMENT_B(f16)(1);
            coopMatLoad(gradients, tiles, SLOT(1, first_output / 8, row), PITCH, COLUMN_MAJOR);
            if (first_input < inputs)
                coopMatLoad(x, tiles, SLOT(0, first_input / 8, row), PITCH, ROW_MAJOR);
            total = coopMatMulAdd(gradients, x, total);
        }
        coopMatStore(total, partials.values, at, BLOCK / 4, ROW_MAJOR);
        if (last_tile) UNROLL_TILE for (int e = 0; e < total.length(); e++) check(total[e]);
    }
}
