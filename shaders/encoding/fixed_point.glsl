// Sums that come out the same in any order: 64-bit integers, as a low and a high word.

bool is_finite(float x) { return normal_exponent(x) < 128; }

// The power of two that scales 2^row_bits terms, none above `largest`, to at most 2^62 together.
int fixed_point_shift(float largest, int row_bits) {
    return 61 - row_bits - normal_exponent(largest);
}

uvec2 negated(uvec2 words) { return ~words + uvec2(1, words.x == 0); }

precise uvec2 to_fixed_point(float x) {
    float whole = roundEven(abs(x)), high = floor(whole * power_of_two(-32, x));
    uvec2 words = uvec2(whole - high * power_of_two(32, x), high);
    return x < 0 ? negated(words) : words;
}

precise float from_fixed_point(uvec2 words) {
    bool negative = int(words.y) < 0;
    vec2 parts = vec2(negative ? negated(words) : words);
    float magnitude = parts.y * power_of_two(32, 0.0) + parts.x;
    return negative ? -magnitude : magnitude;
}

// Whichever addition wraps the low word also adds the carry, so none is lost or counted twice.
void add_fixed_point(address at, uvec2 words) {
    uint carry = 0;
    if (words.x != 0) uaddCarry(atomicAdd(Bytes4(at).value, words.x), words.x, carry);
    if (words.y + carry != 0) atomicAdd(Bytes4(advance(at, 1, 4)).value, words.y + carry);
}
