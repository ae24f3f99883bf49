// Which features a texel's decoder reads. Training and decoding share this.
// Defines: those of _texture_kernels.py.
const int FINE_INPUTS = 4 * FINE_FEATURES, GRID_INPUTS = FINE_INPUTS + COARSE_FEATURES;
const int LARGEST = (1 << DEPTH) - 1;

ivec2 mip_size(int mip) {
    return max(ivec2(WIDTH, HEIGHT) >> mip, 1);
}

// Four vertices of a grid, as the numbers of their first features, and their bilinear weights.
struct Taps {
    ivec4 starts;
    vec4 weights;
};

// The vertices lie at whole values of `place`.
Taps taps_around(vec2 place, ivec2 size, int start, int features) {
    vec2 floored = floor(place), away = place - floored;
    ivec2 low = clamp(ivec2(floored), ivec2(0), size - 1), high = min(ivec2(floored) + 1, size - 1);
    ivec4 vertices = ivec4(low.yy, high.yy) * size.x + ivec4(low.x, high.x, low.x, high.x);
    return Taps(start + vertices * features,
                vec4(1 - away.x, away.x, 1 - away.x, away.x) * vec4(1 - away.yy, away.yy));
}

// The texel's centre, in cells of its level. It is exact, since a cell's side is a power of two.
vec2 in_cells(ivec2 at, int mip) {
    return vec2(2 * at + 1 << (mip & 1)) * (0.5 / CELL);
}

Taps fine_taps(ivec2 at, int mip) {
    ivec2 size = (mip_size(mip & ~1) + CELL - 1) / CELL;
    return taps_around(in_cells(at, mip) - 0.5, size, FINE_STARTS[mip / 2], FINE_FEATURES);
}

Taps coarse_taps(ivec2 at, int mip) {
    ivec2 size = max(ivec2(COARSE_WIDTH, COARSE_HEIGHT) >> (mip & ~1), 1);
    return taps_around((at + 0.5) / mip_size(mip) * size - 0.5, size, COARSE_STARTS[mip / 2],
                       COARSE_FEATURES);
}

// A stored number, as the decoder sees it.
float centred(float number) {
    return number * (2.0 / LARGEST) - 1;
}

// The decoder's last inputs: where the texel lies in its cell and in a quarter of that, and its mip.
float place_input(ivec2 at, int mip, int k) {
    vec2 across = 2 * fract(in_cells(at, mip)) - 1;
    vec2 within = CELL == 2 ? vec2(0) : 4 * fract(across) - 2;
    across *= CELL / (CELL - 1.0);
    return float[](across.x, across.y, across.x * across.y, within.x, within.y,
                   within.x * within.y, mip % 2, min(mip / 2, 4) / 2.0)[k];
}
