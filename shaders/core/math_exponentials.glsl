// exp, log, the sine of a reduced angle, and what the activations need, for the type `real`.

// exp(r) - 1, for |r| <= ln(2) / 2.
precise real small_expm1(real r) {
    POLYNOMIAL(series, EXP, r);
    return multiply_add(r * r, series, r);
}

// Splits x into n ln 2 + r, and returns exp(r) - 1.
precise real reduced_expm1(real x, out int n) {
    x = clamp(x, -EXP_LIMIT, EXP_LIMIT);
    real whole = roundEven(x * LOG2_E);
    n = int(whole);
    return small_expm1(multiply_add(whole, -LN2_LOW, x - whole * LN2_HIGH));
}

precise real math_exp(real x) {
#if HARDWARE_EXP2
    // Adding `rounder` leaves the biased exponent in the low bits. What does not fit one exponent
    // stays in r, so overflow, underflow and NaN come out of exp2.
    const float rounder = 12582912.0 + 127;
    float shifted = clamp(x * LOG2_E, -126.0, 127.0) + rounder, whole = shifted - rounder;
    float r = fma(whole, -LN2_LOW, x - whole * LN2_HIGH);
    return exp2(r * LOG2_E) * intBitsToFloat(floatBitsToInt(shifted) << 23);
#else
    int n;
    real fraction = reduced_expm1(x, n) + 1;
    return isnan(x) ? x : scale(fraction, n);
#endif
}

// May be off by |x| ulp more, for formulas that damp the error.
precise real rough_exp(real x) {
#if HARDWARE_EXP2
    return exp2(x * LOG2_E);
#else
    return math_exp(x);
#endif
}

// Splits x into 2^n (1 + f), and returns log(1 + f) + small. That logarithm is 2 atanh(s),
// arranged so that the error of the division hardly counts.
precise real reduced_log(real x, real small, out int n) {
    real f = split_exponent(x, SQRT_HALF, n) - 1, s = f / (f + 2), square = s * s;
    POLYNOMIAL(series, LOG, square);
    series = multiply_add(series, square, real(2.0LF / 3));
    return f + multiply_add(s, multiply_add(series, square, -f), small);
}

// `logarithm` where x is positive and finite, else what any logarithm of x is.
real log_or_limit(real x, real logarithm) {
    return x > 0 ? (x < INFINITY ? logarithm : x) : x == 0 ? real(-INFINITY) : real(NAN);
}

// log(x) + small, rounded once.
precise real log_plus(real x, real small) {
    int n;
    real rest = reduced_log(x, small, n), whole = real(n);
    return log_or_limit(x, whole * LN2_HIGH + multiply_add(whole, LN2_LOW, rest));
}

real math_log(real x) { return log_plus(x, real(0)); }

precise real math_log1p(real x) {
    real rounded = 1 + x, lost = x - (rounded - 1);
    return rounded == 1 ? x : log_plus(rounded, lost / rounded);
}

precise real math_tanh(real x) {
    real magnitude = abs(x), square = x * x;
    POLYNOMIAL(series, TANH, square);
    real near = multiply_add(magnitude * square, series, magnitude);
    real far = multiply_add(1 / (rough_exp(2 * magnitude) + 1), real(-2), real(1));
    return with_sign_of(magnitude >= 0.625 ? far : near, x);
}

precise real math_sigmoid(real x) {
    real small = math_exp(-abs(x));
    return (x < 0 ? small : real(1)) / (1 + small);
}

// exp(x^2) erfc(x), for x >= 0.
precise real scaled_erfc(real x) {
    x = min(x, ERFC_LIMIT);
    real u = (x - 3) / (x + 3);
    POLYNOMIAL(series, ERFC, u);
    return series / multiply_add(x, real(2), real(1));
}

// `bell` is exp(-x^2 / 2). Below zero it is the last factor, so that nothing underflows early.
precise real gelu_from(real x, real bell) {
    real tail = x * (0.5 * scaled_erfc(abs(x) * SQRT_HALF));
    return x < 0 ? tail * bell : x > 2 * ERFC_LIMIT ? x : multiply_add(-tail, bell, x);
}

precise real math_gelu(real x) {
    real magnitude = min(abs(x), 2 * ERFC_LIMIT);
    real2 square = exact_product(magnitude, magnitude);
    real bell = math_exp(-0.5 * square.x) * multiply_add(square.y, real(-0.5), real(1));
    return with_sign_of(gelu_from(x, bell), x);
}

// sin(r + quadrant * pi / 2), for |r| <= pi / 4.
precise real sine_in_quadrant(real r, int quadrant) {
    real square = r * r;
    POLYNOMIAL(odd, SIN, square);
    POLYNOMIAL(even, COS, square);
    real result = (quadrant & 1) == 0 ? multiply_add(r * square, odd, r)
                                      : multiply_add(square, even, real(1));
    return (quadrant & 2) == 0 ? result : -result;
}
