#version 460
#extension GL_GOOGLE_include_directive : require
// The product of operands that pack.comp has rewritten. Each subgroup streams its two panels from
// the cache into registers, one step ahead: no shared memory, no barriers and no edges.
//
// With two planes, it adds the three larger of the four partial products. Matrix units truncate
// their sums, so those move on to float32 additions after every TILE_K terms.
#define PACKED_OPERANDS
#include "matmul/product.glsl"
#include "core/matrices.glsl"
#include "matmul/packing.glsl"
#define STORAGE_SIZE 0
#include "matmul/fragments.glsl"

const int STEPS = TILE_K / MMA_K;  // an even number
const int A_STEP = PLANES * FRAGMENT_BYTES(PART_M), B_STEP = PLANES * FRAGMENT_BYTES(PART_N);

FRAGMENT_A(PACKED_T) a[PLANES * FRAGMENTS_M];
FRAGMENT_B(PACKED_T) b[PLANES * FRAGMENTS_N];
uvec4 a_words[2][PLANES * FRAGMENTS_M], b_words[2][PLANES * FRAGMENTS_N];
address a_panel, b_panel;  // at the current TILE_K terms

#if PLANES == 2
FRAGMENT_C(f32) partial[FRAGMENTS_M][FRAGMENTS_N];
#else
#define partial sums
#endif

#define FOR_EACH_FRAGMENT(ACTION)                                                               \
    UNROLL_TILE for (int i = 0; i < PLANES * FRAGMENTS_M; i++)                                  \
        ACTION(FRAGMENT_A, a[i], a_words[slot][i], MMA_M, ROW_MAJOR,                            \
               advance(advance(a_panel, step, A_STEP), i, FRAGMENT_BYTES(MMA_M)))               \
    UNROLL_TILE for (int i = 0; i < PLANES * FRAGMENTS_N; i++)                                  \
        ACTION(FRAGMENT_B, b[i], b_words[slot][i], MMA_N, COLUMN_MAJOR,                         \
               advance(advance(b_panel, step, B_STEP), i, FRAGMENT_BYTES(MMA_N)))

void prefetch(const int slot, int step) {
#define PREFETCH(TYPE, fragment, words, rows, order, at) \
    if (!IS_PLAIN(fragment, rows)) words = load_bytes(at, THREAD_BYTES(rows));
    FOR_EACH_FRAGMENT(PREFETCH)
}

void multiply_step(const int slot, int step) {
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
    FOR_EACH_SUM partial[i][j] = coopMatMulAdd(a[FRAGMENTS_M + i], b[j], partial[i][j]);
    FOR_EACH_SUM partial[i][j] = coopMatMulAdd(a[i], b[FRAGMENTS_N + j], partial[i][j]);
#endif
    FOR_EACH_SUM partial[i][j] = coopMatMulAdd(a[i], b[j], partial[i][j]);
}

// Zero, but not known until the last step's sums are. Added to an address, it keeps the compiler
// from starting a load while its registers are still in use, which would make it copy them all.
int after_last_step() {
    return floatBitsToInt(partial[FRAGMENTS_M - 1][FRAGMENTS_N - 1][0]) & UNKNOWN_ZERO;
}

// A subgroup past the edge reads the last panel.
address find_panel(const int operand, Tile tile, int row, int rows, const int height) {
    index panel = tile.matrices[operand] * CEIL_DIV(rows, height) + min(row, rows - 1) / height;
    return advance(args.panels[operand], panel * CEIL_DIV(args.k, TILE_K) + tile.k_start / TILE_K,
                   STEPS * PLANES * FRAGMENT_BYTES(height));
}

void main() {
    Tile tile = locate_tile(group_index());
    a_panel = find_panel(0, tile, tile.row + own_row(), args.m, PART_M);
    b_panel = find_panel(1, tile, tile.column + own_column(), args.n, PART_N);
    if (!IS_PLAIN(a[0], MMA_M)) a_panel = OWN_PART(a_panel, MMA_M);
    if (!IS_PLAIN(b[0], MMA_N)) b_panel = OWN_PART(b_panel, MMA_N);
    FOR_EACH_SUM sums[i][j] = FRAGMENT_C(f32)(0);

    prefetch(0, 0);
    [[dont_unroll]] for (int left = tile.k_end - tile.k_start; left > 0; left -= TILE_K) {
#if PLANES == 2
        FOR_EACH_SUM partial[i][j] = FRAGMENT_C(f32)(0);
#endif
        UNROLL_TILE for (int step = 0; step < STEPS; step++) {
            int next = step + 1 < STEPS || left > TILE_K ? step + 1 : 0;
            prefetch((step + 1) % 2, next + after_last_step());
            multiply_step(step % 2, step);
        }
        a_panel = advance(a_panel, STEPS, A_STEP);
        b_panel = advance(b_panel, STEPS, B_STEP);
#if PLANES == 2
        FOR_EACH_SUM sums[i][j] = sums[i][j] + partial[i][j];
#endif
    }
    store_sums(tile);
}
