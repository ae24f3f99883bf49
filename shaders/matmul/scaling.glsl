// float32 operands on float16 matrix units. Each row of A and column of B is scaled by the power of
// two that puts its largest magnitude just below float16's limit, so any finite range works.
#include "common/math.glsl"

int exponent_to_add(float largest) {
    return 14 - normal_exponent(largest);
}

#if defined(PACKED_OPERANDS) && SCALED
float unscale(Tile tile, int row, int column, float sum) {
    float largest_a = LOAD(f32, args.largest[0], tile.matrices[0] * args.m + row);
    float largest_b = LOAD(f32, args.largest[1], tile.matrices[1] * args.n + column);
    if (largest_a < INFINITY && largest_b < INFINITY)
        return scale(sum, -exponent_to_add(largest_a) - exponent_to_add(largest_b));

    // An infinity or a NaN has no parts to split into, so these sums are made afresh.
    sum = 0;
    [[dont_unroll]] for (int k = tile.k_start; k < tile.k_end && !isnan(sum); k++)
        sum += LOAD(f32, tile.a, row * args.a.row_stride + k * args.a.column_stride) *
               LOAD(f32, tile.b, column * args.b.row_stride + k * args.b.column_stride);
    return sum;
}
#endif
