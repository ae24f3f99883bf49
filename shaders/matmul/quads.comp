#version 460
#extension GL_GOOGLE_include_directive : require
// A few float16 rows times quantised weights, on fragments whose layout mlp/probe.comp has found to
// be NVIDIA's. A workgroup owns 16 outputs, and its subgroups share out K. Nothing but their
// accumulators passes through shared memory.
//
// The weights are the left factor. A thread has rows lane / 4 and 8 more, and of each it loads 16
// bytes of codes and turns them into exact float16 integers where they lie. The order along K is
// free, so the right factor just follows it. A quad's four loads cover two groups, so each row of A
// takes two columns, each with zeros for the other group, and the accumulators are scaled apart.
#include "matmul/product.glsl"
#include "core/matrices.glsl"
#include "core/repeat.glsl"
#include "matmul/operands.glsl"
#include "matmul/epilogue.glsl"
#extension GL_KHR_shader_subgroup_shuffle : require

const int CODES = 128 / BITS, PAIRS_A_WORD = 16 / BITS, SUBGROUPS = THREADS / SUBGROUP_SIZE;
const int ITERATION_K = 4 * CODES, SETS = TILE_M / 4;
#define QUAD int(gl_SubgroupInvocationID / 4)
#define MEMBER int(gl_SubgroupInvocationID % 4)

Tile tile;
Codes codes[2];
vec2 acc[2];  // for each of this thread's outputs, of rows MEMBER and 4 more
shared float partial[SUBGROUPS][TILE_M][TILE_N];

// A pair is two codes that lie 16 bits apart. As in centred_code, they are masked into mantissas.
uint centred_pair(Codes own, const int pair) {
    int place = pair % PAIRS_A_WORD * BITS, at = place % 8;
    uint exponents = (uint(15 + 10 - at) << 10) * 0x10001u;
    uint mask = ((1u << BITS) - 1u << at) * 0x10001u;
    uint both = own.words[pair / PAIRS_A_WORD] >> place - at & mask | exponents + UNKNOWN_ZERO;
    uint zeros = ((own.group & 0xFFu) << at) * 0x10001u + exponents;
    return packFloat2x16(unpackFloat2x16(both) - unpackFloat2x16(zeros));
}

// The two of 8 inputs that meet such a pair.
uint pair_of_inputs(uvec4 inputs, const int pair) {
    int first = pair / PAIRS_A_WORD * 2 * PAIRS_A_WORD + pair % PAIRS_A_WORD;
    f16vec2 low = unpackFloat2x16(inputs[first / 2]);
    f16vec2 high = unpackFloat2x16(inputs[(first + PAIRS_A_WORD) / 2]);
    return packFloat2x16(f16vec2(low[first % 2], high[first % 2]));
}

uvec4 fetch_inputs(const int set, int k, const bool ragged) {
    int row = tile.row + 4 * set + QUAD / 2;
    bool needed = set < SETS && QUAD % 2 == MEMBER / 2 && row < args.m;
    return needed ? fetch(A, tile, row, k, ragged) : uvec4(0);
}

void multiply(int k, const bool ragged) {
    FRAGMENT_C(f32) parts = FRAGMENT_C(f32)(0);
    FRAGMENT_A(f16) weights;
    FRAGMENT_B(f16) inputs;
    uvec4 left, right, rows[2];
    WRITE_OUT(4, vector, if (vector * VECTOR < CODES) {
        WRITE_OUT(2, set, rows[set] = fetch_inputs(set, k + vector * VECTOR, ragged))
        WRITE_OUT(2, turn, {
            WRITE_OUT(4, n, {
                left[n] = centred_pair(codes[n / 2], 4 * vector + 2 * turn + n % 2);
                right[n] = pair_of_inputs(rows[n / 2], 2 * turn + n % 2);
            })
            FROM_WORDS(weights, left)
            FROM_WORDS(inputs, right)
            parts = coopMatMulAdd(weights, inputs, parts);
        })
    })
    WRITE_OUT(2, h, WRITE_OUT(2, group, {
        float scale = subgroupShuffle(scale_of(codes[h]), 4 * QUAD + 2 * group);
        WRITE_OUT(2, set, acc[h][set] += scale * parts[4 * h + 2 * set + group])
    }))
}

void accumulate(int first, const bool ragged) {
    int k = first + MEMBER * CODES;
    // Past the end it repeats the last codes, which meet zeros.
    int inside = ragged ? min(k, args.k - 1 & -CODES) : k;
    WRITE_OUT(2, h, codes[h] = load_codes(tile, tile.column + 8 * h + QUAD, inside, CODES))
    multiply(k, ragged);
}

void main() {
    tile = locate_tile(group_index());
    acc = vec2[](vec2(0), vec2(0));
    int k = int(gl_SubgroupID) * ITERATION_K;
    // On a CPU, opencl/stand_in.cl needs all subgroups to iterate equally often.
    int reach = IS_CPU != 0 ? SUBGROUPS * ITERATION_K - k : ITERATION_K;
    [[dont_unroll]] for (; k + reach <= args.k; k += SUBGROUPS * ITERATION_K) accumulate(k, false);
    if (IS_CPU != 0 || k < args.k) accumulate(k, true);

    [[unroll]] for (int set = 0; set < SETS; set++)
        WRITE_OUT(2, h, partial[gl_SubgroupID][4 * set + MEMBER][8 * h + QUAD] = acc[h][set])
    barrier();
    int row = int(gl_LocalInvocationIndex / TILE_N), column = int(gl_LocalInvocationIndex % TILE_N);
    if (row >= TILE_M) return;
    float sum = 0;
    [[unroll]] for (int i = 0; i < SUBGROUPS; i++) sum += partial[i][row][column];
    store_one(tile, tile.row + row, tile.column + column, sum);
}
