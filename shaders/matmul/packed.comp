#version 460
#extension GL_GOOGLE_include_directive : require
// The product of operands that pack.comp has rewritten. Each subgroup streams its two panels from
// the cache into registers, one iteration ahead: no shared memory, no barriers and no edges.
//
// With two planes, it adds the three larger of the four partial products. Matrix units truncate
// their accumulators, so those move on to float32 additions after every TILE_K terms.
#define PACKED_OPERANDS
#include "matmul/product.glsl"
#include "core/matrices.glsl"
#include "matmul/packing.glsl"
#define STORAGE_SIZE 0
#include "matmul/fragments.glsl"

const int ITERATIONS = TILE_K / MMA_K;  // an even number
const int A_STRIDE = PLANES * FRAGMENT_BYTES(PART_M), B_STRIDE = PLANES * FRAGMENT_BYTES(PART_N);

FRAGMENT_A(PACKED_T) a[PLANES * FRAGMENTS_M];
FRAGMENT_B(PACKED_T) b[PLANES * FRAGMENTS_N];
uvec4 a_words[2][PLANES * FRAGMENTS_M], b_words[2][PLANES * FRAGMENTS_N];
address a_panel, b_panel;  // at the current TILE_K terms

#if PLANES == 2
FRAGMENT_C(f32) partial[FRAGMENTS_M][FRAGMENTS_N];
#else
#define partial acc
#endif

#define FOR_EACH_FRAGMENT(ACTION)                                                        \
    UNROLL_TILE for (int i = 0; i < PLANES * FRAGMENTS_M; i++)                           \
        ACTION(FRAGMENT_A, a[i], a_words[slot][i], MMA_M, ROW_MAJOR,                     \
               advance(advance(a_panel, iteration, A_STRIDE), i, FRAGMENT_BYTES(MMA_M))) \
    UNROLL_TILE for (int i = 0; i < PLANES * FRAGMENTS_N; i++)                           \
        ACTION(FRAGMENT_B, b[i], b_words[slot][i], MMA_N, COLUMN_MAJOR,                  \
               advance(advance(b_panel, iteration, B_STRIDE), i, FRAGMENT_BYTES(MMA_N)))

void prefetch(const int slot, int iteration) {
#define PREFETCH(TYPE, fragment, words, rows, order, at) \
    if (!IS_PLAIN(fragment, rows)) words = load_bytes(at, THREAD_BYTES(rows));
    FOR_EACH_FRAGMENT(PREFETCH)
}

void multiply_operands(const int slot, int iteration) {
#define UNPACK(TYPE, fragment, words, rows, order, at)                                          \
    if (IS_PLAIN(fragment, rows)) {                                                             \
        coopMatLoad(fragment, Elements(at).values, 0, MMA_K, order);                            \
    } else {                                                                                    \
        TYPE(PACKED_T) whole = TYPE(PACKED_T)(ELEMENT(PACKED_T)(0));                            \
        FRAGMENT_FROM_WORDS(whole, rows, order, words);                                         \
        fragment = whole;                                                                       \
    }
    FOR_EACH_FRAGMENT(UNPACK)
#if PLANES == 2
    FOR_EACH_ACC partial[i][j] = coopMatMulAdd(a[FRAGMENTS_M + i], b[j], partial[i][j]);
    FOR_EACH_ACC partial[i][j] = coopMatMulAdd(a[i], b[FRAGMENTS_N + j], partial[i][j]);
#endif
    FOR_EACH_ACC partial[i][j] = coopMatMulAdd(a[i], b[j], partial[i][j]);
}

// Zero, but not known until the last iteration's accumulators are. Added to an address, it keeps
// the compiler from starting a load while its registers are still in use, which would make it copy
// them all.
int after_last_iteration() {
    return floatBitsToInt(partial[FRAGMENTS_M - 1][FRAGMENTS_N - 1][0]) & UNKNOWN_ZERO;
}

// A subgroup past the edge reads the last panel.
address find_panel(const int operand, Tile tile, int row, int rows, const int height) {
    index panel = tile.matrices[operand] * CEIL_DIV(rows, height) + min(row, rows - 1) / height;
    return advance(args.panels[operand], panel * CEIL_DIV(args.k, TILE_K) + tile.k_start / TILE_K,
                   ITERATIONS * PLANES * FRAGMENT_BYTES(height));
}

void main() {
    Tile tile = locate_tile(group_index());
    a_panel = find_panel(0, tile, tile.row + own_row(), args.m, PART_M);
    b_panel = find_panel(1, tile, tile.column + own_column(), args.n, PART_N);
    if (!IS_PLAIN(a[0], MMA_M)) a_panel = OWN_PART(a_panel, MMA_M);
    if (!IS_PLAIN(b[0], MMA_N)) b_panel = OWN_PART(b_panel, MMA_N);
    FOR_EACH_ACC acc[i][j] = FRAGMENT_C(f32)(0);

    prefetch(0, 0);
    [[dont_unroll]] for (int left = tile.k_end - tile.k_start; left > 0; left -= TILE_K) {
#if PLANES == 2
        FOR_EACH_ACC partial[i][j] = FRAGMENT_C(f32)(0);
#endif
        UNROLL_TILE for (int iteration = 0; iteration < ITERATIONS; iteration++) {
            int next = iteration + 1 < ITERATIONS || left > TILE_K ? iteration + 1 : 0;
            prefetch((iteration + 1) % 2, next + after_last_iteration());
            multiply_operands(iteration % 2, iteration);
        }
        a_panel = advance(a_panel, ITERATIONS, A_STRIDE);
        b_panel = advance(b_panel, ITERATIONS, B_STRIDE);
#if PLANES == 2
        FOR_EACH_ACC acc[i][j] = acc[i][j] + partial[i][j];
#endif
    }
    store_acc(tile);
}
