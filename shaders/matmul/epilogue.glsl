// The epilogue: from accumulators to C, in runs of four adjacent columns.
// Defines: EPILOGUE, RESULT_NODE and RESULT_T, unless the accumulators are only cast; C_ALIGNED (a
// run is one store); RUN_BYTES (for each extra, the size of a run if that is one load, and else 0).
#ifdef EPILOGUE
#include "expression/nodes.glsl"
#else
#define RESULT_T ACC_T
#endif
#if SCALED
#include "matmul/scaling.glsl"
#endif

#if HAS_FLOAT16_ROUNDING
// The device's own conversion is quicker than rounding by hand. A zero that the driver cannot see
// keeps it from taking the way there and back for the identity.
#undef to_f16
#define to_f16(x) decode_f16(encode_f16(x) | UNKNOWN_ZERO)
#endif

const int RUN = 4;
struct Run {
    acc_t at[RUN];
};

#define GIVEN(n, T) VALUE(T) node##n = sum;
#define READ(n, T, i, run_bytes)                                                 \
    VALUE(T) node##n = run_bytes != 0 && lane >= 0 ? LANE(T, extras.at[i], lane & 3) \
                                                   : LOAD_EXTRA(T, tile, i, row, column);
#define CONSTANT(n, T, k) VALUE(T) node##n = DECODE(T, args.constants[k]);

// What the epilogue reads for one run, as far as that is one load a view.
struct Extras {
    uvec4 at[MAX(OPERANDS - 3, 1)];
};

// It has no branch, so a kernel can start it long before the run's store.
Extras load_extras(Tile tile, int row, int column) {
    Extras extras;
#if defined(EPILOGUE) && OPERANDS > 3
    const int bytes[] = RUN_BYTES;
    if (A_CLAMPED != 0) row = min(row, args.m - 1);
    if (B_CLAMPED != 0) column = min(column, args.n - 1 & -RUN);
    [[unroll]] for (int i = 0; i < OPERANDS - 3; i++) {
        index offset = tile.extras[i] + row * args.extras[i].row_stride + column;
        address at = advance(args.extras[i].start, offset, bytes[i] / RUN);
        if (bytes[i] != 0) extras.at[i] = load_bytes(at, bytes[i]);
    }
#endif
    return extras;
}

// `lane` is the column's place in the run of `extras`, or -1 without one.
VALUE(RESULT_T) finish(Tile tile, int row, int column, acc_t sum, Extras extras, const int lane) {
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

VALUE(RESULT_T) finish(Tile tile, int row, int column, acc_t sum) {
    Extras none;
    return finish(tile, row, column, sum, none, -1);
}

void store_one(Tile tile, int row, int column, acc_t sum) {
    if (row < args.m && column < args.n)
        STORE(OUT_T, tile.c, row * args.c.row_stride + column * args.c.column_stride,
              finish(tile, row, column, sum));
}

void store_run(Tile tile, int row, int column, Run acc, Extras extras) {
#if WINDOWS
    // Rows past the end repeat the last one. Storing it again is quicker than a branch.
    row = min(row, args.m - 1);
#else
    if (A_CLAMPED != 0 && row >= args.m) return;
#endif
    if (B_CLAMPED != 0 && column >= args.n) return;
    uvec2 bits[RUN];
    [[unroll]] for (int i = 0; i < RUN; i++) {
        int inside = B_CLAMPED != 0 ? min(column + i, args.n - 1) : column + i;
        bits[i] = ENCODE(OUT_T, finish(tile, row, inside, acc.at[i], extras, i));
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

void store_run(Tile tile, int row, int column, Run acc) {
    store_run(tile, row, column, acc, load_extras(tile, row, column));
}
