// Powers, roots and logarithms to other bases, for the type `real`.
// A pair is a number with twice the precision, held as the sum of a large and a small part.

precise real2 exact_sum(real a, real b) {
    real sum = a + b, b_kept = sum - a;
    return real2(sum, (a - (sum - b_kept)) + (b - b_kept));
}

precise real2 renormalised(real2 pair, real small) {
    real low = pair.y + small, high = pair.x + low;
    return real2(high, low - (high - pair.x));
}

precise real2 pair_sum(real2 a, real2 b) { return renormalised(exact_sum(a.x, b.x), a.y + b.y); }

precise real2 pair_product(real2 a, real2 b) {
    return renormalised(exact_product(a.x, b.x), multiply_add(a.x, b.y, a.y * b.x));
}

#define THIRD real2(1.0LF / 3, BY_TYPE(-9.934107e-9, 1.850371707708594e-17LF))

// reduced_log's series, with its first two terms as pairs.
precise real2 pair_log(real x) {
    int n;
    real fraction = split_exponent(x, SQRT_HALF, n), top = fraction - 1;
    real2 bottom = exact_sum(fraction, real(1));
    real inverse = 1 / bottom.x, rough = top * inverse;
    real2 back = exact_product(rough, bottom.x);
    real2 s = real2(rough, (top - back.x - back.y - rough * bottom.y) * inverse);
    real2 square = pair_product(s, s);
    POLYNOMIAL(series, LOG, square.x);
    real2 tail = pair_product(pair_product(s, square), renormalised(2 * THIRD, square.x * series));
    return pair_sum(pair_sum(n * real2(LN2_HIGH, LN2_LOW), 2 * s), tail);
}

// For a positive, finite x. Within half an ulp until the last addition, so exact powers are exact.
precise real positive_pow(real x, real2 y) {
    real2 power = pair_product(pair_log(x), y);
    if (abs(power.x) > EXP_LIMIT) power = real2(with_sign_of(EXP_LIMIT, power.x), 0);
    real whole = roundEven(power.x * LOG2_E);
    real2 r = exact_sum(power.x - whole * LN2_HIGH, power.y - whole * LN2_LOW);
    real2 linear = exact_sum(real(1), r.x);
    POLYNOMIAL(series, EXP, r.x);
    return scale(linear.x + (linear.y + r.y * linear.x + r.x * r.x * series), int(whole));
}

precise real math_pow(real x, real y) {
    if (y == 2) return x * x;
    if (y == 3) return x * x * x;
    bool whole = y == floor(y), odd = whole && floor(y * 0.5) != y * 0.5;
    real base = abs(x), result;
    if (y == 0.5) result = math_sqrt(base);
    else if (base == 0 || isinf(base)) result = (base == 0) == (y < 0) ? INFINITY : 0;
    else result = positive_pow(base, real2(clamp(y, real(-1e30), real(1e30)), 0));
    if (y == 0 || x == 1) return 1;
    if (isnan(x) || isnan(y) || (x < 0 && !whole && !isinf(x))) return real(NAN);
    return y == 1 ? x : odd ? with_sign_of(result, x) : result;
}

real math_cbrt(real x) {
    return abs(x) > 0 && !isinf(x) ? with_sign_of(positive_pow(abs(x), THIRD), x) : x;
}

precise real math_hypot(real a, real b) {
    int n = max(normal_exponent(a), normal_exponent(b));
    n = clamp(n, 1 - EXPONENT_BIAS, EXPONENT_BIAS - 1);
    real x = a * power_of_two(-n, a), y = b * power_of_two(-n, a);
    real result = math_sqrt(multiply_add(x, x, y * y)) * power_of_two(n, a);
    return isinf(a) || isinf(b) ? real(INFINITY) : a == 0 || b == 0 ? abs(a + b) : result;
}

precise real math_exp2(real x) {
    real limited = clamp(x, -2 * EXP_LIMIT, 2 * EXP_LIMIT), whole = roundEven(limited);
    return isnan(x) ? x : scale(1 + small_expm1((limited - whole) * LN2), int(whole));
}

// Works on half the result, because 2^n alone may overflow.
precise real math_expm1(real x) {
    int n;
    real rest = reduced_expm1(clamp(x, real(-40), BY_TYPE(89.0, 710.0LF)), n);
    real power = power_of_two(n - 1, x), result = 2 * multiply_add(power, rest, power - 0.5);
    return abs(x) > 1e-20 ? result : x;
}

precise real math_log2(real x) {
    int n;
    real rest = reduced_log(x, real(0), n);
    return log_or_limit(x, multiply_add(rest, LOG2_E, real(n)));
}

precise real math_log10(real x) {
    const real high = BY_TYPE(0.301025390625, 0.3010299956640665LF);  // log10(2), as for LN2_HIGH
    const real low = BY_TYPE(4.605039e-6, -8.532344317057107e-14LF);
    int n;
    real rest = reduced_log(x, real(0), n);
    return log_or_limit(x, n * high + multiply_add(rest, real(0.43429448190325182765LF), n * low));
}

precise real math_logaddexp(real a, real b) {
    if (a == b) return a + LN2;  // Equal infinities have no difference.
    real large = a > b ? a : b, small = a > b ? b : a;
    real2 gap = exact_sum(small, -large);
    real ratio = math_exp(gap.x);
    return large + math_log1p(ratio > 0 ? multiply_add(ratio, gap.y, ratio) : ratio);
}
