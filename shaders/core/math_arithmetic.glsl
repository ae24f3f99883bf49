// Signs, exponents, exact products, division and square roots, for the type `real`.

bool sign_bit(real x) { return top_word(x) < 0; }

real with_sign_of(real magnitude, real x) {
    return with_top_word(magnitude, top_word(magnitude) & 0x7FFFFFFF | top_word(x) & 1 << 31);
}

// The second argument only picks the type.
real power_of_two(int n, real) {
    return with_top_word(real(0), n + EXPONENT_BIAS << EXPONENT_SHIFT);
}

int normal_exponent(real x) {
    return ((top_word(x) & 0x7FFFFFFF) >> EXPONENT_SHIFT) - EXPONENT_BIAS;
}

// x * 2^n, for n beyond the range of one exponent too.
precise real scale(real x, int n) {
    int third = n / 3;
    return x * power_of_two(third, x) * power_of_two(third, x) * power_of_two(n - 2 * third, x);
}

// Splits a positive, finite x into 2^n and a fraction from `least` to twice that.
precise real split_exponent(real x, real least, out int n) {
    bool subnormal = x < power_of_two(1 - EXPONENT_BIAS, x);
    real normal = subnormal ? x * power_of_two(64, x) : x;
    int shift = top_word(normal) - top_word(least) >> EXPONENT_SHIFT;
    n = subnormal ? shift - 64 : shift;
    return with_top_word(normal, top_word(normal) - (shift << EXPONENT_SHIFT));
}

// Rounds once or twice. `precise` does not reach fma, which a CPU driver splits and reorders.
precise real multiply_add(real a, real b, real c) {
#if IS_CPU
    return a * b + c;
#else
    return fma(a, b, c);
#endif
}

#if IS_CPU
#define fma multiply_add  // so that the tests of MAY_SPLIT_FMA meet a split one
#endif

// The rounded product, and what the rounding lost.
precise real2 exact_product(real a, real b) {
#if !IS_CPU && !MAY_SPLIT_FMA
    return real2(a * b, fma(a, b, -(a * b)));
#else
    real a_high = upper_half(a), a_low = a - a_high, b_high = upper_half(b), b_low = b - b_high;
    real product = a * b;
    real lost = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low;
    return real2(product, lost);
#endif
}

// c - a * b without the product's rounding error, where that product is close to c.
#if MAY_SPLIT_FMA
precise real exact_residual(real c, real a, real b) {
    real2 product = exact_product(a, b);
    // At the ends of the range the parts would overflow or be flushed, so no error is reported.
    real least = power_of_two(BY_TYPE(-96, -960), c);
    bool fits = min(min(abs(a), abs(b)), abs(c)) > least && abs(product.x) < INFINITY;
    return fits ? c - product.x - product.y : real(0);
}
#else
#define exact_residual(c, a, b) fma(-(a), b, c)
#endif

// GPUs divide and take roots to about 2 ulp. One Newton step makes exact cases come out exact.
// It is dropped where it gives NaN, or a zero whose sign may be wrong.
real newton_refined(real rough, real error, real inverse_derivative) {
    real better = fma(error, inverse_derivative, rough);
    return abs(better) > 0 ? better : rough;
}

precise real math_divide(real a, real b) {
#if HAS_EXACT_DIVISION
    return a / b;
#else
    // Keeps the reciprocal in the normal range.
    real factor = abs(b) > power_of_two(EXPONENT_BIAS - 2, b)   ? real(0.125)
                  : abs(b) < power_of_two(1 - EXPONENT_BIAS, b) ? power_of_two(64, b)
                                                                : real(1);
    real top = a * factor, bottom = b * factor, inverse = 1 / bottom, rough = top * inverse;
    return newton_refined(rough, exact_residual(top, rough, bottom), inverse);
#endif
}

precise real math_sqrt(real x) {
    real root = sqrt(x);
#if !HAS_EXACT_DIVISION
    root = newton_refined(root, exact_residual(x, root, root), 0.5 / root);
#endif
    return x > 0 && x < INFINITY ? root : x < 0 ? real(NAN) : x;
}

#undef fma
