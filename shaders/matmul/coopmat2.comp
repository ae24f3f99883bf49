#version 460
#extension GL_GOOGLE_include_directive : require
// The product on workgroup-scope cooperative matrices, which the driver tiles and feeds itself.
// A workgroup owns a TILE_M x TILE_N tile of C. A and B must be aligned.
// Defines: TILE_K; STAGES (slices a loop body); A_ALONG_K, B_ALONG_K; C_STORED_AS (the use of the
// matrix that holds the result, if any can).
#include "matmul/product.glsl"
#include "core/matrices.glsl"
#include "matmul/epilogue.glsl"

#define MATRIX(T, rows, columns, use) coopmat<ELEMENT(T), gl_ScopeWorkgroup, rows, columns, use>
#define ACC MATRIX(ACC_T, TILE_M, TILE_N, gl_MatrixUseAccumulator)
#define UNCHECKED gl_CooperativeMatrixClampModeUndefinedNV
#define CHECKED gl_CooperativeMatrixClampModeConstantNV

layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer Operand {
    ELEMENT(IN_T) values[];
};

// The mask changes nothing, but shows the compiler that wide accesses are safe.
#define ALIGNED_TO(elements, x) (uint(x) & ~uint(elements - 1))
const int VECTOR = 16 / SIZE(IN_T);

#define SLICE(mode, rows, columns, stride, row, height, column, width)                            \
    sliceTensorLayoutNV(                                                                          \
        setTensorLayoutStrideNV(                                                                  \
            setTensorLayoutDimensionNV(createTensorLayoutNV(2, mode), rows, columns), stride, 1), \
        row, height, column, width)
#define ALONG(mode, matrix, rows, row, height)                                                    \
    SLICE(mode, rows, args.k, ALIGNED_TO(VECTOR, matrix.row_stride), row, height,                 \
          ALIGNED_TO(VECTOR, k), TILE_K)
#define ACROSS(mode, matrix, rows, row, height)                                                   \
    SLICE(mode, args.k, rows, ALIGNED_TO(VECTOR, matrix.column_stride), k, TILE_K,                \
          ALIGNED_TO(VECTOR, row), height)
#define TRANSPOSED createTensorViewNV(2, false, 1, 0)

#if A_ALONG_K
#define A_SLICE(mode) ALONG(mode, args.a, args.m, tile.row, TILE_M)
#else
#define A_SLICE(mode) ACROSS(mode, args.a, args.m, tile.row, TILE_M), TRANSPOSED
#endif
#if B_ALONG_K
#define B_SLICE(mode) ALONG(mode, args.b, args.n, tile.column, TILE_N), TRANSPOSED
#else
#define B_SLICE(mode) ACROSS(mode, args.b, args.n, tile.column, TILE_N)
#endif

Tile tile;
ACC acc;

void accumulate(int k, const bool ragged) {
    MATRIX(IN_T, TILE_M, TILE_K, gl_MatrixUseA) a;
    MATRIX(IN_T, TILE_K, TILE_N, gl_MatrixUseB) b;
    if (ragged || A_CLAMPED != 0)
        coopMatLoadTensorNV(a, Operand(tile.a).values, 0, A_SLICE(CHECKED));
    else
        coopMatLoadTensorNV(a, Operand(tile.a).values, 0, A_SLICE(UNCHECKED));
    if (ragged || B_CLAMPED != 0)
        coopMatLoadTensorNV(b, Operand(tile.b).values, 0, B_SLICE(CHECKED));
    else
        coopMatLoadTensorNV(b, Operand(tile.b).values, 0, B_SLICE(UNCHECKED));
    acc = coopMatMulAdd(a, b, acc);
}

ELEMENT(ACC_T) finish_element(const in uint i, const in uint j, const in ELEMENT(ACC_T) sum) {
    int row = tile.row + int(i), column = tile.column + int(j);
#ifdef C_STORED_AS
    VALUE(RESULT_T) result =
        finish(tile, min(row, args.m - 1), min(column, args.n - 1), sum);
    // Narrowing to bfloat16 may round either way, so it is left nothing to round.
    bool to_float16 = JOIN(id_, OUT_T) == id_f16;
    return to_float16 ? acc_t(narrow(result)) : acc_t(CONVERT(OUT_T, result));
#else
    store_one(tile, row, column, sum);
    return sum;
#endif
}

#ifdef C_STORED_AS
layout(buffer_reference, std430, buffer_reference_align = 16) writeonly buffer Result {
    ELEMENT(OUT_T) values[];
};
#define C_SLICE(mode, alignment)                                                                  \
    SLICE(mode, args.m, args.n, ALIGNED_TO(alignment, args.c.row_stride), tile.row, TILE_M,       \
          ALIGNED_TO(alignment, tile.column), TILE_N)
#endif

void main() {
    tile = locate_tile(group_index());
    acc = ACC(0);
    int k = tile.k_start;
    [[dont_unroll]] for (; k + STAGES * TILE_K <= tile.k_end; k += STAGES * TILE_K)
        [[unroll]] for (int iteration = 0; iteration < STAGES; iteration++)
            accumulate(k + iteration * TILE_K, false);
    [[dont_unroll]] for (; k < tile.k_end; k += TILE_K) accumulate(k, true);

    coopMatPerElementNV(acc, acc, finish_element);
#ifdef C_STORED_AS
#define RESULT MATRIX(OUT_T, TILE_M, TILE_N, C_STORED_AS)
    RESULT result = RESULT(acc);
    const int C_VECTOR = 16 / SIZE(OUT_T);
    if (C_ALIGNED != 0 && tile.row + TILE_M <= args.m && tile.column + TILE_N <= args.n &&
        (args.c.row_stride | tile.column) % C_VECTOR == 0)
        coopMatStoreTensorNV(result, Result(tile.c).values, 0, C_SLICE(UNCHECKED, C_VECTOR));
    else
        coopMatStoreTensorNV(result, Result(tile.c).values, 0, C_SLICE(CHECKED, 1));
#endif
}
