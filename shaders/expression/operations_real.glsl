// The operations on the type `real` that integers have too, or that work on its bits.
#include "core/math_powers.glsl"
#include "core/math_hyperbolic.glsl"
#include "core/math_trigonometry.glsl"

bool is_nan(real a) { return a != a; }  // one instruction, where isnan is two
ORDERED(real)

// On the bits, which no driver flushes or assumes to be finite.
bool op_isfinite(real a) { return normal_exponent(a) <= EXPONENT_BIAS; }
bool has_fraction(real a) { return (top_word(a) << 32 - EXPONENT_SHIFT | bottom_word(a)) != 0; }
bool op_isnan(real a) { return !op_isfinite(a) && has_fraction(a); }
bool op_isinf(real a) { return !op_isfinite(a) && !has_fraction(a); }
bool op_signbit(real a) { return sign_bit(a); }
real op_abs(real a) { return with_sign_of(a, real(1)); }
real op_negative(real a) { return negated_if(true, a); }

precise real op_add(real a, real b) { return a + b; }
precise real op_subtract(real a, real b) { return a - b; }
precise real op_multiply(real a, real b) { return a * b; }
real op_reciprocal(real a) { return math_divide(real(1), a); }
real op_pow(real a, real b) { return math_pow(a, b); }
real op_sign(real a) { return a == 0 ? real(0) : isnan(a) ? a : with_sign_of(real(1), a); }
real op_floor(real a) { return with_sign_of(floor(a), a); }
real op_ceil(real a) { return with_sign_of(ceil(a), a); }

// lavapipe's trunc is wrong for large doubles, and its roundEven for their ties.
real op_trunc(real a) { return with_sign_of(floor(abs(a)), a); }
precise real op_rint(real a) {
    real no_fraction = power_of_two(BY_TYPE(23, 52), a);
    return abs(a) < no_fraction ? with_sign_of(abs(a) + no_fraction - no_fraction, a) : a;
}

// Exact, by long division.
real op_fmod(real a, real b) {
    if (!op_isfinite(a) || isnan(b) || b == 0) return real(NAN);
    int n;
    precise real rest = abs(a);
    real divisor = abs(b), fraction = split_exponent(divisor, real(1), n);
    // The count only guards against a driver that flushes denormals in some operations.
    for (int iteration = 0; rest >= divisor && iteration < 4096; iteration++) {
        split_exponent(rest, real(1), n);
        real multiple = scale(fraction, n);
        rest -= multiple > rest ? multiple * 0.5 : multiple;
    }
    return with_sign_of(rest, a);
}

// Python's rules: the remainder takes the divisor's sign, and the quotient rounds down.
precise real op_remainder(real a, real b) {
    real rest = op_fmod(a, b);
    return with_sign_of(rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest, b);
}

precise real op_floor_divide(real a, real b) {
    // An infinity stays one, as the Array API has it. NumPy gives NaN.
    bool plain = b == 0 || !op_isfinite(a);
    real rest = op_fmod(a, b), quotient = math_divide(plain ? a : a - rest, b);
    if (plain) return quotient;
    if (rest != 0 && (rest < 0) != (b < 0)) quotient -= 1;
    real whole = floor(quotient), fraction = quotient - whole;
    return negated_if(sign_bit(a) != sign_bit(b), abs(fraction > 0.5 ? whole + 1 : whole));
}

// Finds the next value of `dtype` on the bits, so that no subnormal is flushed.
real next_after(real a, real b, const int dtype) {
    if (op_isnan(a) || op_isnan(b)) return real(NAN);
    uvec2 from = uvec2(bottom_word(a), top_word(op_abs(a)));
    uvec2 to = uvec2(bottom_word(b), top_word(op_abs(b)));
    bool zero = from == uvec2(0), crossing = sign_bit(a) != sign_bit(b);
    if (from == to && (zero || !crossing)) return b;
    bool grows = zero || (!crossing && (to.y == from.y ? to.x > from.x : to.y > from.y));
#if IS_FLOAT
    uint gap = dtype == id_f16 ? 1u << 13 : dtype == id_bf16 ? 1u << 16 : 1u;
    float next = uintBitsToFloat(grows ? from.y + gap : from.y - gap);
    if (dtype == id_f16) {
        // float16's subnormals are normal floats, and its infinity follows 65504.
        const float smallest = 1.0 / 16777216;
        if (next < 1024 * smallest) next = abs(a) + (grows ? smallest : -smallest);
        if (!grows) next = min(next, 65504.0);
    }
#else
    double next =
        packDouble2x32(grows ? from + uvec2(1, from.x == ~0u) : from - uvec2(1, from.x == 0u));
#endif
    return with_sign_of(next, zero ? b : a);
}
