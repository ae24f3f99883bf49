// float32 operands on float16 matrix units. Each row of A and column of B is scaled by the power of
// two that puts its largest magnitude just below float16's limit, so any finite range works.
#include "core/math.glsl"

int exponent_to_add(float largest) {
    return 14 - normal_exponent(largest);
}

// A scaled element is off by up to 2^-25 for want of range: too much of one below this size.
const float TINY = PLANES == 2 ? 1.0 / 256 : 1.0 / 16384;
// A sum is trusted if it exceeds this for each tiny element, whose partner may be as large as 2^15.
const float TRUSTED = 1.0 / 1024 * (PLANES == 2 ? 131072 : 2048);

#ifdef PACKED_OPERANDS
float unscale(Tile tile, int row, int column, float sum) {
    index a = tile.matrices[0] * args.m + row, b = tile.matrices[1] * args.n + column;
    float largest_a = LOAD(f32, args.largest[0], a), largest_b = LOAD(f32, args.largest[1], b);
    float tiny_count = LOAD(u32, args.tiny_counts[0], a) + LOAD(u32, args.tiny_counts[1], b);
    if (largest_a < INFINITY && largest_b < INFINITY && abs(sum) >= tiny_count * TRUSTED)
        return scale(sum, -exponent_to_add(largest_a) - exponent_to_add(largest_b));

    // The sum is made afresh: an infinity has no parts to split into, or tiny elements may matter.
    sum = isnan(largest_a) || isnan(largest_b) ? NAN : 0;
    [[dont_unroll]] for (int k = tile.k_start; k < tile.k_end && !isnan(sum); k++)
        sum += LOAD(f32, tile.a, row * args.a.row_stride + k * args.a.column_stride) *
               LOAD(f32, tile.b, column * args.b.row_stride + k * args.b.column_stride);
    return sum;
}
#endif
