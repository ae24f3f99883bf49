// Tells an overflow in a float16 network from inputs that were not finite to begin with.
// `args` must have record, x, row_stride and column_stride. Defines: X_T, INPUTS.
bool is_finite_row(index row) {
    [[dont_unroll]] for (int k = 0; k < INPUTS; k++)
        if (is_inf_or_nan(float(LOAD(X_T, args.x, row * args.row_stride + k * args.column_stride))))
            return false;
    return true;
}
