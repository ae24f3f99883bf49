#version 460
#extension GL_GOOGLE_include_directive : require
// A training step in plain arithmetic. Adjacent threads read the same weights. For a weight
// gradient, a thread takes blocks of 8 inputs x a few outputs.
#define TEAM THREADS
#define TEAM_ROWS ROWS
#define TEAM_BARRIER barrier
#include "train/step.glsl"

// The extra row spreads the chunks over the banks.
shared Packed tiles[2][WIDTH / 8][ROWS + 1];
#define TILE(tile, chunk, row) tiles[tile][chunk][row]
#include "train/tiles.glsl"

// Pairs of outputs in a block. Narrow layers need small blocks to have enough of them.
const int PAIRS = MAX(4 * WIDTH / THREADS, 1);

void multiply(int layer, const bool back) {
    int inputs = width_of(layer), outputs = width_of(layer + 1), own = 8 * OWN_CHUNK;
    [[dont_unroll]] for (int k = 0;
                         k < (back ? outputs : inputs) && own < (back ? inputs : outputs); k += 8) {
        Packed x[PART_ROWS];
        FOR_EACH_ROW x[i] = OWN(int(back), k / 8);
        address block = advance(weights_of(layer, PLAIN),
                                weight_offset(inputs, back ? k : own, back ? own : k),
                                SIZE(NET_T));
        FOR_EIGHT(j) {
            Packed w;
            FOR_EACH_PART(part)
                PART(w, part) =
                    load_bytes(advance(block, j * BLOCK + part * CHUNK, SIZE(NET_T)), 16);
            FOR_EACH_ROW FOR_EIGHT(e)
                acc[i][back ? e : j] += UNPACK(x[i], back ? j : e) * UNPACK(w, e);
        }
    }
}

// The chunk after the last input's stands for the bias, whose input is 1.
void add_block(int layer, int chunk, int first_pair) {
    int inputs = width_of(layer);
    bool is_bias = 8 * chunk >= inputs;
    float block[2 * PAIRS][8];
    [[unroll]] for (int j = 0; j < 2 * PAIRS; j++) FOR_EIGHT(e) block[j][e] = 0;
    [[dont_unroll]] for (int row = 0; row < ROWS; row++) {
        Packed x = tiles[0][min(chunk, WIDTH / 8 - 1)][row];
        if (is_bias) PACK(x, float(e == 0))
        [[unroll]] for (int j = 0; j < 2 * PAIRS; j++) {
            const int PER_WORD = 4 / SIZE(NET_T);
            int word = first_pair % 4 * 2 / PER_WORD + j / PER_WORD;
            uint bits = PART(tiles[1][first_pair / 4][row], word / 4)[word % 4];
            FOR_EIGHT(e) block[j][e] += LANE(NET_T, uvec4(bits), j % PER_WORD) * UNPACK(x, e);
        }
    }

    int at =
        weight_offset(PADDED(inputs) + BLOCK, 2 * first_pair, is_bias ? PADDED(inputs) : 8 * chunk);
    [[unroll]] for (int j = 0; j < 2 * PAIRS; j++) {
        [[unroll]] for (int e = 0; e < 8; e += 4) {
            Bytes16 stored = Bytes16(advance(partials_of(layer), at + j * BLOCK + e, 4));
            vec4 total = vec4(block[j][e], block[j][e + 1], block[j][e + 2], block[j][e + 3]);
            if (!first_tile) total += uintBitsToFloat(stored.value) * rescale;
            stored.value = floatBitsToUint(total);
            if (last_tile) check(dot(abs(total), vec4(1)));
        }
    }
}

void add_weight_gradient(int layer) {
    int chunks = CEIL_DIV(width_of(layer), 8) + int(has_bias(layer));
    int count = chunks * CEIL_DIV(width_of(layer + 1), 2 * PAIRS);
    [[dont_unroll]] for (int id = int(gl_LocalInvocationIndex); id < count; id += THREADS)
        add_block(layer, id % chunks, id / chunks * PAIRS);
}
