// The trigonometric functions and their inverses, for the type `real`. Needs math_powers.glsl.

#if IS_FLOAT  // Both types share the table.
// The bits of 2 / pi, from the highest, with the binary point after the second word.
const uint TWO_OVER_PI[] = {
    0u, 0u, 0xA2F9836Eu, 0x4E441529u, 0xFC2757D1u, 0xF534DDC0u, 0xDB629599u, 0x3C439041u,
    0xFE5163ABu, 0xDEBBC561u, 0xB7246E3Au, 0x424DD2E0u, 0x06492EEAu, 0x09D1921Cu, 0xFE1DEB1Cu,
    0xB129A73Eu, 0xE88235F5u, 0x2EBB4484u, 0xE99C7026u, 0xB45F7E41u, 0x3991D639u, 0x835339F4u,
    0x9C845F8Bu, 0xBDF9283Bu, 0x1FF897FFu, 0xDE05980Fu, 0xEF2F118Bu, 0x5A0A6D1Fu, 0x6D367ECFu,
    0x27CB09B7u, 0x4F463F66u, 0x9E5FEA2Du, 0x7527BAC7u, 0xEBE5F17Bu, 0x3D0739F7u, 0x8A5292EAu,
    0x6BFB5FB1u, 0x1F8D5D08u, 0x56033046u, 0xFC7B6BABu};
#endif

#define HALF_PI real2(1.5707963267948966LF, BY_TYPE(-4.371139e-8, 6.123233995736766e-17LF))

// Payne and Hanek's reduction: the significand of x, as an integer, times just those bits of 2 / pi
// that count modulo 4. Each word of the product is read as a signed digit, so none cancels another.
precise real reduce_huge_angle(real x, out int quadrant) {
    const int words = BY_TYPE(3, 6);
    uint leading = uint(top_word(x) & (1 << EXPONENT_SHIFT) - 1 | 1 << EXPONENT_SHIFT);
    uvec2 significand = BY_TYPE(uvec2(leading, 0), uvec2(bottom_word(x), leading));
    int first_bit = normal_exponent(x) - BY_TYPE(23, 52) + 62, shift = first_bit & 31;

    uvec2 carry = uvec2(0);
    real2 fraction = real2(0);
    uint after = TWO_OVER_PI[(first_bit >> 5) + words];
    [[dont_unroll]] for (int i = words - 1; i >= 0; i--) {
        uint word = TWO_OVER_PI[(first_bit >> 5) + i];
        uvec2 high, low;
        umulExtended(significand, uvec2(word << shift | after >> 1 >> 31 - shift), high, low);
        after = word;

        uvec3 over;
        int digit = int(uaddCarry(low.x, carry.x, over.x));
        uint small = carry.y + over.x + uint(digit < 0);
        carry.x = uaddCarry(uaddCarry(high.x, low.y, over.y), small, over.z);
        carry.y = high.y + over.y + over.z;

        // The top two bits of the last digit are whole quadrants.
        quadrant = digit + (1 << 29) >> 30;
        if (i == 0) digit -= quadrant << 30;
        real2 exact_digit = exact_sum(real(digit & ~0xFFFF), real(digit & 0xFFFF));
        fraction = pair_sum(exact_digit, fraction * power_of_two(-32, x));
    }
    return pair_product(fraction, HALF_PI).x * power_of_two(-30, x);
}

// Splits |x| into quadrant * pi / 2 + r, and returns r, or NaN if x is not finite.
precise real reduce_angle(real x, out int quadrant) {
    // All but the last part of pi / 2 multiply `count` exactly.
    const real parts[] = {
        BY_TYPE(1.57080078125, 1.5707963267341256LF),
        BY_TYPE(-4.453584551811218e-6, 6.077100506303966e-11LF),
        BY_TYPE(-8.706138032721356e-10, 2.0222662487111665e-21LF),
        BY_TYPE(6.223372e-14, 8.4784276603689e-32LF)};
    real magnitude = abs(x), count = roundEven(magnitude * real(0.63661977236758134308LF));
    real exact = magnitude - count * parts[0] - count * parts[1], rough = exact - count * parts[2];
    real r = rough + (exact - rough - count * parts[2] - count * parts[3]);
    quadrant = int(count);
    if (count > BY_TYPE(4096, 1048576)) r = reduce_huge_angle(magnitude, quadrant);
    return magnitude < INFINITY ? r : real(NAN);
}

real negated_if(bool condition, real x) {
    return with_top_word(x, top_word(x) ^ int(condition) << 31);
}

real math_sin(real x) {
    int quadrant;
    real r = reduce_angle(x, quadrant);
    return negated_if(sign_bit(x), sine_in_quadrant(r, quadrant));
}

real math_cos(real x) {
    int quadrant;
    real r = reduce_angle(x, quadrant);
    return sine_in_quadrant(r, quadrant + 1);
}

real math_tan(real x) {
    int quadrant;
    real r = reduce_angle(x, quadrant);
    real result = math_divide(sine_in_quadrant(r, quadrant), sine_in_quadrant(r, quadrant + 1));
    return negated_if(sign_bit(x), result);
}

precise real math_atan2(real y, real x) {
    bool steep = abs(y) > abs(x);
    real small = abs(steep ? x : y), large = abs(steep ? y : x);
    real tangent = small == large ? real(small != 0) : math_divide(small, large);
    real square = tangent * tangent;
    POLYNOMIAL(series, ATAN, square);
    real angle = multiply_add(tangent * square, series, tangent);
    // The angle is measured from the nearest axis.
    real2 axis = HALF_PI * (steep ? 1 : sign_bit(x) ? 2 : 0);
    return with_sign_of(axis.x + (axis.y + negated_if(steep != sign_bit(x), angle)), y);
}

// sqrt(1 - x^2), without cancellation near 1.
precise real other_leg(real x) {
    real2 square = exact_product(x, x);
    return math_sqrt(1 - square.x - square.y);
}

real math_atan(real x) { return math_atan2(x, real(1)); }
real math_asin(real x) { return math_atan2(x, other_leg(x)); }
real math_acos(real x) { return math_atan2(other_leg(x), x); }
