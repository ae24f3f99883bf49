// From sums to C, in runs of four adjacent columns.
// Defines: EPILOGUE, RESULT_NODE and RESULT_T, unless the sums are only cast; C_ALIGNED (a run is
// one store).
#ifdef EPILOGUE
#include "array/steps.glsl"
#else
#define RESULT_T SUM_T
#endif
#if SCALED
#include "matmul/scaling.glsl"
#endif

const int RUN = 4;
struct Run {
    sum_t at[RUN];
};

#define GIVEN(n, T) VALUE(T) node##n = sum;
#define READ(n, T, i, access) VALUE(T) node##n = LOAD_EXTRA(T, tile, i, row, column);
#define CONSTANT(n, T, k) VALUE(T) node##n = DECODE(T, args.constants[k]);

VALUE(RESULT_T) finish(Tile tile, int row, int column, sum_t sum) {
#if SCALED
    sum = unscale(tile, row, column, sum);
#endif
#ifdef EPILOGUE
    EPILOGUE
    return NODE(RESULT_NODE);
#else
    return sum;
#endif
}

void store_one(Tile tile, int row, int column, sum_t sum) {
    if (row < args.m && column < args.n)
        STORE(OUT_T, tile.c, row * args.c.row_stride + column * args.c.column_stride,
              finish(tile, row, column, sum));
}

void store_run(Tile tile, int row, int column, Run sums) {
    if ((A_CLAMPED != 0 && row >= args.m) || (B_CLAMPED != 0 && column >= args.n)) return;
    uvec2 bits[RUN];
    [[unroll]] for (int i = 0; i < RUN; i++) {
        int inside = B_CLAMPED != 0 ? min(column + i, args.n - 1) : column + i;
        bits[i] = ENCODE(OUT_T, finish(tile, row, inside, sums.at[i]));
    }

    const int size = SIZE(OUT_T);
    index offset = row * args.c.row_stride;
    if (C_ALIGNED != 0 && (B_CLAMPED == 0 || column + RUN <= args.n)) {
        uvec4 bytes = uvec4(0);
        [[unroll]] for (int i = 0; i < RUN; i++) set_lane(bytes, size, i, bits[i]);
        store_bytes(advance(tile.c, offset + column, size), RUN * size, bytes);
        return;
    }
    [[unroll]] for (int i = 0; i < RUN; i++)
        if (column + i < args.n)
            store_bytes(advance(tile.c, offset + (column + i) * args.c.column_stride, size), size,
                        uvec4(bits[i], 0, 0));
}
