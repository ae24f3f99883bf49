#version 460
#extension GL_GOOGLE_include_directive : require
// A whole float16 network in registers, with float32 accumulators, where probe.comp has found the
// layout of NVIDIA's 16 x 16 fragments. A thread has rows lane / 4 and 8 more of each, and by
// quads.glsl the columns that one load fetches. So rows need no shared memory: not on the way in,
// between layers, or on the way out. A subgroup takes a tile of ROWS rows, or in a bank several in
// turn.
// Defines: those of network.glsl; ACROSS (blocks in WIDTH); WRITTEN_OUT (no loop over layers);
// PREFETCHED (bytes of weights).
#if ENCODED
#extension GL_KHR_shader_subgroup_shuffle : require
#endif
#include "core/prelude.glsl"
void subgroup_barrier();
#include "mlp/network.glsl"
#include "mlp/fragments.glsl"
#include "mlp/quads.glsl"

const int OWN_ROWS = ROWS / 8, FRAGMENTS_M = ROWS / BLOCK, WORDS = ROUND_UP(WIDTH / 8, 4);
#define QUAD int(gl_SubgroupInvocationID % 4)
#define PLACE(tile, h) (tile.start + 8 * h + int(gl_SubgroupInvocationID / 4))
#define FOR_EACH_ROW [[unroll]] for (int h = 0; h < OWN_ROWS; h++)
#define FOR_EACH_FRAGMENT [[unroll]] for (int i = 0; i < FRAGMENTS_M; i++)
// Four words hold a thread's run of columns.
#define FOR_EACH_RUN(width) [[unroll]] for (int word = 0; 8 * word < width; word += 4)
#define RUN(width) 8 * word + quad_run(width, 8 * word) * QUAD, quad_run(width, 8 * word)

uint values[OWN_ROWS][WORDS];  // pairs of a layer's inputs, and then of its outputs
FRAGMENT_A(f16) x[FRAGMENTS_M][ACROSS];

void load_rows(index rows[OWN_ROWS]) {
    FOR_EACH_ROW FOR_EACH_RUN(INPUTS) {
        uvec4 bytes = load_run(rows[h], RUN(INPUTS));
        WRITE_OUT(4, k, values[h][word + k] = bytes[k])
    }
}

void store_rows(Tile tile, index rows[OWN_ROWS]) {
    f16vec2 zeros = f16vec2(0);  // until an output is not finite; the integer units are too busy
    FOR_EACH_ROW FOR_EACH_RUN(OUTPUTS) {
        uvec4 bytes;
        WRITE_OUT(4, k, bytes[k] = values[h][word + k])
        if (PLACE(tile, h) < tile.end) store_run(rows[h], RUN(OUTPUTS), bytes);
        WRITE_OUT(4, k, if (2 * k < quad_run(OUTPUTS, 8 * word))
                            zeros = fma(unpackFloat2x16(bytes[k]), f16vec2(0), zeros))
    }
    suspect = suspect || !ends_in_exp() && isnan(zeros.x + zeros.y);
}

void set_operands(int k) {
    FOR_EACH_FRAGMENT {
        uvec4 words;
        WRITE_OUT(4, n, words[n] = values[2 * i + n / 2][2 * k + n % 2])
        FROM_WORDS(x[i][k], words)
    }
}

// The matrix units give NaN a positive sign, so a maximum of the bits keeps it.
float activate_acc(const int layer, float sum) {
    return is_relu(layer) ? intBitsToFloat(max(floatBitsToInt(sum), 0)) : activate(layer, sum);
}

void compute_block(const int layer, const int inputs, const int outputs, const bool has_bias,
                   Tile tile, int j) {
    int run = quad_run(outputs, j * BLOCK), start = j * BLOCK - j * BLOCK % (4 * run);
    int column = start + run * QUAD + (j * BLOCK - start) / 4;  // the first of this thread's four
    vec4 bias = vec4(0);
    if (has_bias) bias = uintBitsToFloat(load_bytes(advance(tile.biases, column, 4), 16));
    FRAGMENT_C(f32) acc[FRAGMENTS_M];
    FRAGMENT_B(f16) w;
    FOR_EACH_FRAGMENT WRITE_OUT(8, e, acc[i][e] = bias[e % 4])
    REPEAT(ACROSS, k, if (k * BLOCK < inputs) {
        w = load_weights(tile.weights, inputs, j * BLOCK, k * BLOCK);
        FOR_EACH_FRAGMENT acc[i] = coopMatMulAdd(x[i][k], w, acc[i]);
    })
    FOR_EACH_FRAGMENT {
        WRITE_OUT(8, e, acc[i][e] = activate_acc(layer, acc[i][e]))
        uvec4 words = narrowed(acc[i]);
        // Computed padding is not zero: think of sigmoid, or of infinity times a zero weight.
        if (outputs < start + 4 * run) words &= keep_bytes(uvec4(~0u), 2 * (outputs - column)).xyxy;
        WRITE_OUT(4, n, values[2 * i + n / 2][2 * j + n % 2] = words[n])
    }
}

void run_layer(const int layer, const int inputs, const int outputs, const bool has_bias,
               Tile tile) {
    REPEAT(ACROSS, k, if (k * BLOCK < inputs) set_operands(k))
    REPEAT(ACROSS, j,
           if (j * BLOCK < outputs) compute_block(layer, inputs, outputs, has_bias, tile, j))
}

#if WRITTEN_OUT
#define EACH_REPEAT [[unroll]]
#else
#define EACH_REPEAT [[dont_unroll]]
#endif

void run_tile(Tile tile, index rows[OWN_ROWS]) {
#if ENCODED
    encode_tile(tile.start, tile.end);
#endif
    load_rows(rows);
#define LAYER(id, repeats, inputs, outputs, name, bias)            \
    EACH_REPEAT for (int repeat = 0; repeat < repeats; repeat++) { \
        run_layer(id, inputs, outputs, bias != 0, tile);           \
        next_layer(tile, inputs, outputs);                         \
    }
    LAYERS
    store_rows(tile, rows);
    end_tile(tile);
}

void find_rows(index number, index last, out Tile tile, out index rows[OWN_ROWS]) {
    tile = find_tile(min(number, last));
    if (IS_CPU != 0 && number > last) tile.start = tile.end;
    FOR_EACH_ROW rows[h] = row_at(PLACE(tile, h), tile.end);
}

// Brings the weights into the nearest cache at once. Each layer would wait for its own.
uint prefetch(address weights) {
    const int SECTOR = 32;
    uint bits = 0;
    UNROLL_TILE for (int first = 0; first < PREFETCHED / SECTOR; first += THREADS) {
        int sector = min(first + int(gl_LocalInvocationIndex), PREFETCHED / SECTOR - 1);
        bits |= load_bytes(advance(weights, sector, SECTOR), 4).x;
    }
    return bits;
}

void main() {
    const int SUBGROUPS = THREADS / SUBGROUP_SIZE;
    index first = index(group_index()) * args.tiles_a_group, number = first + int(gl_SubgroupID);
    index last = min(first + args.tiles_a_group, tile_count()) - 1;
    // On a CPU, opencl/stand_in.cl needs all subgroups in lockstep, so some run an empty tile.
    index limit = last + (IS_CPU != 0 ? int(gl_SubgroupID) : 0);
    if (number > limit) return;
    Tile tile;
    index rows[OWN_ROWS];
    find_rows(number, last, tile, rows);
    uint prefetched = prefetch(tile.weights);
#if GROUPED
    // Neighbouring tiles mostly share a network, whose weights then stay in the nearest cache.
    [[dont_unroll]] for (; number <= limit; number += SUBGROUPS) {
        Tile own = tile;
        index own_rows[OWN_ROWS] = rows;
        find_rows(number + SUBGROUPS, last, tile, rows);
        run_tile(own, own_rows);
    }
#else
    run_tile(tile, rows);
#endif
    if (args.tiles_a_group < 0) STORE(u32, args.y, 0, prefetched);  // never, but it keeps the loads
}
