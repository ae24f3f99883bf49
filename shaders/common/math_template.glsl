// The body of math.glsl for one type, `real`. Constants are written as doubles and narrowed.

// The second part of ln 2 makes up for the first, which is short enough to multiply exactly.
#define LN2_HIGH real(0.693359375LF)
#define LN2_LOW real(-2.1219444005469058277e-4LF)
#define LOG2_E real(1.4426950408889634074LF)
#define SQRT_HALF real(0.70710678118654752440LF)

real with_sign_of(real magnitude, real x) {
    return sign_bit(x) ? -magnitude : magnitude;
}

// x * 2^n, for n beyond the range of one exponent too.
real scale(real x, int n) {
    int third = n / 3;
    precise real result = x * power_of_two(third, x) * power_of_two(third, x) *
                          power_of_two(n - 2 * third, x);
    return result;
}

int exponent_of(real x) {
    return abs(x) < 1 ? normal_exponent(x * power_of_two(64, x)) - 64 : normal_exponent(x);
}

// Splits x into n ln 2 + r, and returns exp(r) - 1.
real reduced_expm1(real x, out int n) {
    x = clamp(x, real(-EXP_LIMIT), real(EXP_LIMIT));
    real whole = roundEven(x * LOG2_E);
    precise real r = x - whole * LN2_HIGH - whole * LN2_LOW;
    n = int(whole);
    real series = 1;
    [[unroll]] for (int k = EXP_TERMS; k > 2; k--) series = 1 + series * r * (1 / real(k));
    return r + r * r * series / 2;
}

real math_exp(real x) {
#if USE_HARDWARE
    return isnan(x) ? x : exp2(x * LOG2_E);
#else
    int n;
    precise real fraction = reduced_expm1(x, n) + 1;
    return isnan(x) ? x : scale(fraction, n);
#endif
}

real math_log(real x) {
    if (!(x > 0) || isinf(x)) return x == 0 ? real(-INFINITY) : x > 0 ? x : real(NAN);
    int n = exponent_of(x);
    real fraction = scale(x, -n);
    if (fraction > 2 * SQRT_HALF) fraction /= 2, n++;
    // log(1 + f) = 2 atanh(s), arranged so that the error of the division hardly counts.
    precise real f = fraction - 1;
    real s = f / (f + 2), series = 0;
    [[unroll]] for (int k = LOG_TERMS; k > 0; k--) series = (series + 2 / real(2 * k + 1)) * s * s;
    precise real result = n * LN2_HIGH + (f + (n * LN2_LOW - s * (f - series)));
    return result;
}

// For 0 <= x <= 1.
real math_log1p(real x) {
#if USE_HARDWARE
    return x < 0.02 ? x * (1 - x * (0.5 - x / 3)) : log(1 + x);
#else
    precise real rounded = 1 + x, kept = rounded - 1;
    return kept == 0 ? x : math_log(rounded) * (x / kept);
#endif
}

real math_tanh(real x) {
    real magnitude = min(abs(x), real(20));
#if USE_HARDWARE
    real result = magnitude < 0.04 ? magnitude - magnitude * magnitude * magnitude / 3
                                   : 1 - 2 / (exp2(2 * LOG2_E * magnitude) + 1);
#else
    int n;
    real fraction = reduced_expm1(2 * magnitude, n), whole = power_of_two(n, x);
    precise real expm1 = whole * fraction + (whole - 1);
    real result = magnitude < 1 ? expm1 / (expm1 + 2) : 1 - 2 / (expm1 + 2);
#endif
    return isnan(x) ? x : with_sign_of(result, x);
}

// Past |x| = 25,000, the error grows to that of rounding x.
real math_sin(real x) {
    real turns = roundEven(x * real(0.31830988618379067154LF));
    precise real r = x - turns * real(3.140625LF) - turns * real(9.67502593994140625e-4LF) -
                     turns * real(1.5099579909783764322e-7LF);
    r = clamp(r, real(-1.6), real(1.6));
    real series = 1;
    [[unroll]] for (int k = SIN_TERMS; k > 0; k--)
        series = 1 - series * r * r * (1 / real(2 * k * (2 * k + 1)));
    if (isnan(x) || isinf(x)) return real(NAN);
    return fract(turns / 2) == 0 ? r * series : -r * series;
}

// The coefficients are a Chebyshev fit of (1 + 2z) exp(z^2) erfc(z) in (z - 3) / (z + 3).
real math_erfc(real x) {
    const real coefficients[] = {ERFC_COEFFICIENTS};
    real z = min(abs(x), real(ERFC_LIMIT)), u = (z - 3) / (z + 3), fit = 0;
    [[unroll]] for (int k = 0; k < coefficients.length(); k++) fit = fit * u + coefficients[k];
    real tail = math_exp(-z * z) * fit / (1 + 2 * z);
    return isnan(x) ? x : x < 0 ? 2 - tail : tail;
}

// GPUs divide and take roots to about 2 ulp. One Newton step makes exact cases come out exact.
// A CPU is exact already, and its fma may round twice.
real polished(real rough, real error, real slope) {
    precise real better = rough + error / slope;
    return IS_CPU != 0 || error == 0 || isnan(better) || isinf(better) ? rough : better;
}

real math_divide(real a, real b) {
    // The reciprocal of a huge divisor would be flushed to zero.
    if (abs(b) > 1e37 && abs(a) > 1e-30) a /= 16, b /= 16;
    precise real rough = a / b, error = fma(-rough, b, a);
    return polished(rough, error, b);
}

real math_sqrt(real x) {
    if (!(x > 0) || isinf(x)) return x < 0 ? real(NAN) : x;
    precise real rough = sqrt(x), error = fma(-rough, rough, x);
    return polished(rough, error, 2 * rough);
}

// With x = f 2^e, the whole part of y e goes into the result's exponent unrounded.
real positive_pow(real x, real y) {
    int e = x > 0 && !isinf(x) ? exponent_of(x * SQRT_HALF) + 1 : 0;
    real logarithm = y * math_log(scale(x, -e));
    if (!(abs(logarithm) < EXP_LIMIT / 2 && abs(y * e) < 2 * EXP_LIMIT))
        return math_exp(y * math_log(x));
    precise real high = roundEven(y * 256) / 256, whole = roundEven(high * e);
    precise real rest = (high * e - whole) + (y - high) * e;
    return scale(math_exp(e == 0 ? logarithm : logarithm + rest / LOG2_E), e == 0 ? 0 : int(whole));
}

real math_pow(real x, real y) {
    bool whole = y == floor(y), odd = whole && fract(y / 2) == 0.5;
    if (y == 0 || x == 1 || (x == -1 && isinf(y))) return 1;
    if (isnan(x) || isnan(y) || (x < 0 && !whole && !isinf(x))) return real(NAN);
    real result = 1, base = abs(x);
    if (y == 0.5) return math_sqrt(base);
    int exponent = exponent_of(base);
    if (whole && abs(y) <= 64 && (y > 0 || abs(y) * (abs(exponent) + 1) < 120)) {
        for (int rest = int(abs(y)); rest > 0; rest >>= 1, base *= base)
            if ((rest & 1) != 0) result *= base;
        if (y < 0) result = math_divide(real(1), result);
    } else {
        result = positive_pow(base, y);
    }
    return odd ? with_sign_of(result, x) : result;
}

// Exact, by long division, with the sign of `a`.
real math_fmod(real a, real b) {
    if (isnan(a) || isnan(b) || isinf(a) || b == 0) return real(NAN);
    precise real rest = abs(a);
    real divisor = abs(b);
    // The count only guards against a driver that flushes denormals in some operations.
    for (int steps = 0; rest >= divisor && steps < 4096; steps++) {
        real multiple = scale(divisor, exponent_of(rest) - exponent_of(divisor));
        rest -= multiple > rest ? multiple / 2 : multiple;
    }
    return with_sign_of(rest, a);
}

#include "common/activations.glsl"

#undef real
#undef EXP_LIMIT
#undef EXP_TERMS
#undef LOG_TERMS
#undef SIN_TERMS
#undef USE_HARDWARE
#undef ERFC_LIMIT
#undef ERFC_COEFFICIENTS
