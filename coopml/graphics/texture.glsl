// Which features a texel's decoder reads. Training and decoding share this.
// Defines: those of _texture_kernels.py.
const int FINE_INPUTS = 4 * FINE_FEATURES, GRID_INPUTS = FINE_INPUTS + COARSE_FEATURES;
const int LARGEST = (1 << DEPTH) - 1;

ivec2 mip_size(int mip) {
    return max(ivec2(WIDTH, HEIGHT) >> mip, 1);
}

// Four vertices of a grid, as the numbers of their first features.
struct Taps {
    ivec4 starts;
    vec4 weights;
};

Taps taps_between(ivec2 near, ivec2 far, vec2 away, ivec2 size, int start, int features) {
    near = clamp(near, ivec2(0), size - 1);
    far = clamp(far, ivec2(0), size - 1);
    ivec4 vertices = ivec4(near.yy, far.yy) * size.x + ivec4(near.x, far.x, near.x, far.x);
    return Taps(start + vertices * features,
                vec4(1 - away.x, away.x, 1 - away.x, away.x) * vec4(1 - away.yy, away.yy));
}

// From -1 to 1 across the texel's cell.
vec2 place_in_cell(ivec2 at, int mip) {
    return vec2((2 * at + 1 << (mip & 1)) & 2 * CELL - 1) / CELL - 1;
}

// The texel's own cell first, and then the three beside its nearest corner.
Taps fine_taps(ivec2 at, int mip) {
    ivec2 size = (mip_size(mip & ~1) + CELL - 1) / CELL, own = (at << (mip & 1)) / CELL;
    vec2 place = place_in_cell(at, mip);
    ivec2 side = 2 * ivec2(greaterThanEqual(place, vec2(0))) - 1;
#if MODE >= 2
    return taps_between(own, own + side, abs(place) / 2, size, FINE_STARTS[mip / 2], FINE_FEATURES);
#else
    ivec2 low = min(own, own + side);
    return taps_between(low, low + 1, fract(place / 2), size, FINE_STARTS[mip / 2], FINE_FEATURES);
#endif
}

Taps coarse_taps(ivec2 at, int mip) {
    ivec2 size = max(ivec2(COARSE_WIDTH, COARSE_HEIGHT) >> (mip & ~1), 1);
    vec2 place = (at + 0.5) / mip_size(mip) * size - 0.5;
    ivec2 low = ivec2(floor(place));
    return taps_between(low, low + 1, place - low, size, COARSE_STARTS[mip / 2], COARSE_FEATURES);
}

float fine_weight(Taps taps, int tap) {
    return MODE % 2 == 1 ? 2 * taps.weights[tap] : 1;
}

// A stored number, as the decoder sees it.
float centred(float number) {
    return number * (2.0 / LARGEST) - 1;
}

float place_input(ivec2 at, int mip, int k) {
    vec2 across = place_in_cell(at, mip), within = mip % 2 == 1 && CELL == 2 ? vec2(0) : fract(across) * 4 - 2;
    across *= CELL == 2 ? 2 : 1.33;
    return k < 2 ? across[k & 1] : k == 2 ? across.x * across.y : k < 5 ? within[k & 1]
        : k == 5 ? within.x * within.y : k == 6 ? mip % 2 : min(mip / 2, 4) / 2.0;
}
