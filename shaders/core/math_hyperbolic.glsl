// The hyperbolic functions but tanh, their inverses, and erf, for the type `real`.

// exp(|x|) / 2, which overflows later than exp.
precise real half_exp(real x) {
    int n;
    real fraction = reduced_expm1(abs(x), n) + 1;
    return isnan(x) ? x : scale(fraction, n - 1);
}

precise real math_cosh(real x) {
    real rising = half_exp(x);
    return rising + 0.25 / rising;
}

precise real math_sinh(real x) {
    real magnitude = abs(x), square = x * x, rising = half_exp(x);
    POLYNOMIAL(series, SINH, square);
    real near = multiply_add(magnitude * square, series, magnitude);
    return with_sign_of(magnitude < 1 ? near : rising - 0.25 / rising, x);
}

// Past 1e18, where a square would soon overflow, asinh and acosh are log(2x).
precise real math_asinh(real x) {
    real magnitude = abs(x), square = x * x;
    bool huge = magnitude > 1e18;
    real excess = huge ? real(0) : math_divide(square, 1 + math_sqrt(1 + square));
    return with_sign_of(math_log1p(magnitude + excess) + (huge ? LN2 : real(0)), x);
}

precise real math_acosh(real x) {
    real above = x - 1;
    bool huge = x > 1e18;
    real excess = huge ? real(0) : math_sqrt(multiply_add(above, above, 2 * above));
    return x < 1 ? real(NAN) : math_log1p(above + excess) + (huge ? LN2 : real(0));
}

precise real math_atanh(real x) {
    real magnitude = abs(x);
    real result = 0.5 * math_log1p(math_divide(2 * magnitude, 1 - magnitude));
    return magnitude > 1 ? real(NAN) : with_sign_of(result, x);
}

precise real math_erf(real x) {
    real magnitude = abs(x), square = x * x;
    POLYNOMIAL(series, ERF, square);
    real near = magnitude * (1 + series);
    real far = multiply_add(-rough_exp(-square), scaled_erfc(magnitude), real(1));
    return with_sign_of(magnitude >= 1 ? far : near, x);
}
