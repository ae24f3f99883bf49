// What all matmul kernels share: their arguments, and which part of the product a tile is.
// C = epilogue(A * B), where A is m x k and B is k x n, for each batch.
// Defines: IN_T, ACC_T, OUT_T; TILE_M, TILE_N; BATCH_RANK; OPERANDS (A, B, C and the epilogue's);
// CONSTANTS (the epilogue's); A_CLAMPED, B_CLAMPED (a tile may reach past the edge);
// ONE_ROW (of tiles, with no batch or split);
// WINDOWS (each row of A is a window of an image); and those of operands.glsl and epilogue.glsl.
#include "core/prelude.glsl"

#define acc_t VALUE(ACC_T)

struct Matrix {
    address start;
    index row_stride, column_stride;
};

#if WINDOWS
#include "window/geometry.glsl"
#endif

// B is passed transposed, so that the rows of both operands run along K.
struct Arguments {
#ifdef FIRST_ARGUMENTS
    FIRST_ARGUMENTS
#endif
    Matrix a, b, c;
#if OPERANDS > 3
    Matrix extras[OPERANDS - 3];
#endif
#if CONSTANTS
    uvec2 constants[CONSTANTS];
#endif
#if WINDOWS
    Windows windows;
#endif
#ifdef PACKED_OPERANDS
    address panels[2], largest[2], tiny_counts[2];
#endif
    int m, n, k;
    int tiles;  // in all batches and splits
    int tiles_m, tiles_n;
    int splits, split_depth;  // each split of K has its own m x n matrix in C
#if BATCH_RANK
    index batch_shape[BATCH_RANK];
    index batch_strides[OPERANDS][BATCH_RANK];
#ifdef PACKED_OPERANDS
    index packed_strides[2][BATCH_RANK];  // in matrices
#endif
#endif
};
#include "core/arguments.glsl"

// Keeps a driver from simplifying what it should leave alone.
#define UNKNOWN_ZERO (args.splits >> 30)

#define LOAD_EXTRA(T, tile, i, row, column)                                      \
    LOAD(T, args.extras[i].start, tile.extras[i] + (row) * args.extras[i].row_stride + \
                                  (column) * args.extras[i].column_stride)

struct Tile {
    int row, column, k_start, k_end;
    address a, b, c;                     // where this batch's matrices start
    index extras[MAX(OPERANDS - 3, 1)];  // the same, as offsets
    index matrices[2];                   // which of the packed matrices are this batch's
};

// Tiles that run together form a band this many tiles high, so that they share operands in cache.
#ifndef BAND
#define BAND 8
#endif

Tile locate_tile(int id) {
#if ONE_ROW
    const int band_start = 0, height = 1, split = 0;
    int within = id;
#else
    int per_matrix = args.tiles_m * args.tiles_n;
    int matrix = id / per_matrix, within = id - matrix * per_matrix;
    int band_start = within / (BAND * args.tiles_n) * BAND;
    int height = min(BAND, args.tiles_m - band_start);
    within -= band_start * args.tiles_n;
    int batch = matrix / args.splits, split = matrix - batch * args.splits;
#endif

    Tile tile;
    tile.matrices = index[2](0, 0);
    index offsets[OPERANDS];
    [[unroll]] for (int i = 0; i < OPERANDS; i++) offsets[i] = 0;
    offsets[2] = index(split) * args.m * args.c.row_stride;
#if BATCH_RANK
    [[unroll]] for (int d = BATCH_RANK - 1; d >= 0; d--) {
        int outer = d == 0 ? 0 : batch / int(args.batch_shape[d]);
        index place = batch - outer * args.batch_shape[d];
        [[unroll]] for (int i = 0; i < OPERANDS; i++)
            offsets[i] += place * args.batch_strides[i][d];
#ifdef PACKED_OPERANDS
        [[unroll]] for (int i = 0; i < 2; i++)
            tile.matrices[i] += place * args.packed_strides[i][d];
#endif
        batch = outer;
    }
#endif
    tile.row = (band_start + within % height) * TILE_M;
    tile.column = within / height * TILE_N;
    // A tile at the edge moves inside where it can. It then repeats part of its neighbour's work,
    // with the same result, and its loads need no checks.
    if (A_CLAMPED == 0) tile.row = min(tile.row, args.m - TILE_M);
    if (B_CLAMPED == 0) tile.column = min(tile.column, args.n - TILE_N);
    tile.k_start = split * args.split_depth;
    tile.k_end = tile.k_start + min(args.split_depth, args.k - tile.k_start);
    tile.a = advance(args.a.start, offsets[0], SIZE(IN_T));
    tile.b = advance(args.b.start, offsets[1], SIZE(IN_T));
    tile.c = advance(args.c.start, offsets[2], SIZE(OUT_T));
    [[unroll]] for (int i = 3; i < OPERANDS; i++) tile.extras[i - 3] = offsets[i];
    return tile;
}
