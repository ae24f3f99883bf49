// Samples a texture. Before this come the constants CHANNELS, LAST_MIP and WRAP, and
// `void to_values(inout float y[CHANNELS])`, which makes samples of what `texel` gives.
// The argument `size` is that of mip 0.

// By its bits, because a compiler may assume that there is no NaN.
float or_zero(float x) {
    return (floatBitsToUint(x) & 0x7fffffffu) > 0x7f800000u ? 0.0 : x;
}

vec2 within(vec2 uv) {
    uv = vec2(or_zero(uv.x), or_zero(uv.y));
    return WRAP ? fract(clamp(uv, -1e9, 1e9)) : clamp(uv, 0.0, 1.0);
}

float level_of(float lod) { return clamp(or_zero(lod), 0.0, float(LAST_MIP)); }

void nearest(vec2 uv, float lod, out float y[CHANNELS]) {
    int mip = int(level_of(lod) + 0.5);
    ivec2 sides = max(size >> mip, 1);
    texel(min(ivec2(within(uv) * vec2(sides)), sides - 1), mip, y);
    to_values(y);
}

// Four texels of each of two mips. They share one call, so that the decoder is compiled once.
void linear(vec2 uv, float lod, out float y[CHANNELS]) {
    uv = within(uv);
    float level = level_of(lod), blend = fract(level), total = 0.0;
    for (int k = 0; k < CHANNELS; k++) y[k] = 0.0;
    for (int tap = 0; tap < 8; tap++) {
        int mip = min(int(level) + tap / 4, LAST_MIP);
        ivec2 sides = max(size >> mip, 1), corner = ivec2(tap & 1, tap >> 1 & 1);
        vec2 place = uv * vec2(sides) - 0.5;
        vec2 shares = mix(1.0 - fract(place), fract(place), bvec2(corner));
        float weight = shares.x * shares.y * (tap < 4 ? 1.0 - blend : blend);
        if (!cm_should_call(weight != 0.0)) continue;
        ivec2 at = ivec2(floor(place)) + corner;
        float values[CHANNELS];
        texel(WRAP ? (at + sides) % sides : clamp(at, ivec2(0), sides - 1), mip, values);
        if (weight == 0.0) continue;
        to_values(values);
        // As a running mean, which keeps a constant exact.
        bool is_first = total == 0.0;
        total += weight;
        float share = is_first ? 1.0 : weight / total;
        for (int k = 0; k < CHANNELS; k++) y[k] += share * (values[k] - y[k]);
    }
}
