// A map's values as 16-bit fractions of their range, and the box filter between mips.

// With a knee, `bottom` and `span` are those of asinh(value / knee).
struct Range {
    float bottom, span, knee;
};

// Keeps the lowest and the highest value, and the sum of log2(max(|value|, 1)). NaN and infinity
// count as very high.
void survey(float value, inout vec3 seen) {
    if ((floatBitsToUint(value) & 0x7fffffffu) >= 0x7f800000u) value = 3e38;
    seen = vec3(min(seen.x, value), max(seen.y, value), seen.z + log2(max(abs(value), 1.0)));
}

uint encode(float value, Range range) {
    if (range.span == 0.0) return 0u;
    if (range.knee > 0.0) {
        // The built-in asinh squares its argument, and cancels for a negative one.
        float size = abs(value) / range.knee;
        value = sign(value) * (size > 1e4 ? log(2.0 * size) : asinh(size));
    }
    return uint(clamp((value - range.bottom) / range.span, 0.0, 1.0) * 65535.0 + 0.5);
}

float decode(uint code, Range range) {
    float value = range.bottom + range.span * (float(code) / 65535.0);
    return range.knee > 0.0 ? range.knee * sinh(value) : value;
}

// The share of texel `at` of a mip that texel `tap` of the larger mip before it covers.
float coverage(ivec2 at, ivec2 tap, ivec2 size, ivec2 larger) {
    ivec2 overlap = min((at + 1) * larger, (tap + 1) * size) - max(at * larger, tap * size);
    vec2 share = vec2(max(overlap, 0)) / vec2(larger);
    return share.x * share.y;
}
