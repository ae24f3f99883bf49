#version 460
#extension GL_GOOGLE_include_directive : require
// A whole float16 network in registers, with float32 sums, where probe.comp has found the layout of
// NVIDIA's 16 x 16 fragments. A thread has rows lane / 4 and 8 more of each, and by quads.glsl the
// columns that one load fetches. So rows need no shared memory, on the way in, between layers or out.
// A subgroup takes several tiles of ROWS rows, and fetches the next while it works on one.
// Defines: those of network.glsl; RESIDENT (how many fragments of weights stay in registers: all or 0).
#include "mlp/network.glsl"
#include "mlp/fragments.glsl"
#include "mlp/quads.glsl"

const int HALVES = ROWS / 8, WORDS = WIDTH / 8;
#define QUAD int(gl_SubgroupInvocationID % 4)
#define FOR_EACH_HALF [[unroll]] for (int h = 0; h < HALVES; h++)
#define FOR_EACH_FRAGMENT [[unroll]] for (int i = 0; i < HALVES / 2; i++)
// `word` is the run's first, and `column` this thread's.
#define FOR_EACH_RUN(width, statement)                                 \
    [[unroll]] for (int word = 0; word < WORDS; word += 4) {           \
        int run = quad_run(width, 8 * word), column = 8 * word + run * QUAD; \
        if (8 * word < width) { statement; }                           \
    }

uint values[HALVES][ROUND_UP(WORDS, 4)], coming[HALVES][ROUND_UP(WORDS, 4)];
FRAGMENT_B(f16) resident[MAX(RESIDENT, 1)];

struct Rows {
    Tile tile;
    index rows[HALVES];
};

Rows find_rows(index number) {
    Rows found;
    found.tile = find_tile(number);
    FOR_EACH_HALF found.rows[h] = row_at(found.tile.start + 8 * h + int(gl_SubgroupInvocationID / 4), found.tile.end);
    return found;
}

void fetch(Rows from) {
    FOR_EACH_HALF FOR_EACH_RUN(INPUTS,
        uvec4 bytes = load_run(from.rows[h], column, run);
        [[unroll]] for (int k = 0; k < 4; k++) coming[h][word + k] = bytes[k])
}

void store(Rows to) {
    FOR_EACH_HALF {
        if (to.tile.start + 8 * h + int(gl_SubgroupInvocationID / 4) >= to.tile.end) continue;
        FOR_EACH_RUN(OUTPUTS,
            uvec4 bytes;
            [[unroll]] for (int k = 0; k < 4; k++) bytes[k] = values[h][word + k];
            store_run(to.rows[h], column, run, bytes))
    }
}

// The first of the four columns that a thread has of a block.
int own_column(const int width, int block) {
    return quad_run(width, block * BLOCK) == 8 ? block / 2 * 32 + 8 * QUAD + block % 2 * 4
                                               : block * BLOCK + 4 * QUAD;
}

// The matrix units give NaN a positive sign, so comparing the bits keeps it.
float activate_sum(const int layer, float x) {
    return is_relu(layer) ? intBitsToFloat(max(floatBitsToInt(x), 0)) : activate(layer, x);
}

FRAGMENT_A(f16) x[HALVES / 2][WIDTH / BLOCK];

void set_operands(int k) {
    FOR_EACH_FRAGMENT {
        uvec4 words;
        WRITE_OUT(4, n, words[n] = values[2 * i + n / 2][2 * k + n % 2])
        FROM_WORDS(x[i][k], words)
    }
}

void compute_block(const int layer, const int inputs, const int outputs, const bool has_bias,
                   address weights, address biases, int first_resident, int j) {
    int column = own_column(outputs, j);
    vec4 bias = has_bias ? uintBitsToFloat(load_bytes(advance(biases, column, 4), 16)) : vec4(0);
    FRAGMENT_C(f32) sums[HALVES / 2];
    FRAGMENT_B(f16) w;
    FOR_EACH_FRAGMENT WRITE_OUT(8, e, sums[i][e] = bias[e % 4])
    REPEAT(ACROSS, k, if (k * BLOCK < inputs) {
        if (RESIDENT == 0) w = load_weights(weights, inputs, j * BLOCK, k * BLOCK);
        else w = resident[first_resident + j * CEIL_DIV(inputs, BLOCK) + k];
        FOR_EACH_FRAGMENT sums[i] = coopMatMulAdd(x[i][k], w, sums[i]);
    })
    FOR_EACH_FRAGMENT {
        WRITE_OUT(8, e, sums[i][e] = activate_sum(layer, sums[i][e]))
        uvec4 words = narrowed(sums[i]);
        // Computed padding is not zero: think of sigmoid, or of an infinite input times a zero weight.
        if (quad_run(outputs, j * BLOCK) == 8 ? outputs < j / 2 * 32 + 32 : outputs % BLOCK != 0)
            words &= keep_bytes(uvec4(~0u), 2 * (outputs - column)).xyxy;
        WRITE_OUT(4, k, values[2 * i + k / 2][2 * j + k % 2] = words[k])
    }
}

void run_layer(const int layer, const int inputs, const int outputs, const bool has_bias,
               address weights, address biases, int first_resident) {
    REPEAT(ACROSS, k, if (k * BLOCK < inputs) set_operands(k))
    REPEAT(ACROSS, j, if (j * BLOCK < outputs)
        compute_block(layer, inputs, outputs, has_bias, weights, biases, first_resident, j))
}

void run_layers(Tile tile) {
    address weights = tile.weights, biases = tile.biases;
    int first_resident = 0;
#if RESIDENT || WRITTEN_OUT
#define EACH_REPEAT [[unroll]]
#else
#define EACH_REPEAT [[dont_unroll]]
#endif
#define LAYER(id, repeats, inputs, outputs, name, bias)                               \
    EACH_REPEAT for (int repeat = 0; repeat < repeats; repeat++) {                    \
        run_layer(id, inputs, outputs, bias != 0, weights, biases, first_resident);   \
        first_resident += CEIL_DIV(inputs, BLOCK) * CEIL_DIV(outputs, BLOCK);         \
        NEXT_LAYER(weights, biases, inputs, outputs)                                  \
    }
    LAYERS
}

void main() {
    const int SUBGROUPS = THREADS / SUBGROUP_SIZE;
    index number = index(group_index()) * args.tiles_a_group, last = min(number + args.tiles_a_group, tile_count()) - 1;
    number += int(gl_SubgroupID);
    if (number > last) return;
    Rows next = find_rows(number);
#if AHEAD
    fetch(next);
#endif
#if AHEAD == 2
    Rows after = find_rows(min(number + SUBGROUPS, last));
#endif
    address loaded = address(0);
    [[dont_unroll]] for (; number <= last; number += SUBGROUPS) {
        Rows own = next;
#if !AHEAD
        fetch(own);
#endif
        values = coming;
#if AHEAD == 2
        next = after;
        after = find_rows(min(number + 2 * SUBGROUPS, last));
#else
        next = find_rows(min(number + SUBGROUPS, last));
#endif
#if AHEAD
        if (number + SUBGROUPS <= last) fetch(next);
#endif
        if (RESIDENT != 0 && own.tile.weights != loaded) {
            loaded = own.tile.weights;
            [[unroll]] for (int k = 0; k < RESIDENT; k++)
                resident[k] = load_weights(loaded, BLOCK, k * BLOCK, 0);
        }
        run_layers(own.tile);
        store(own);
    }
}
