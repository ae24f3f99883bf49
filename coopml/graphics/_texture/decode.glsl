// Decoding one texel from the packed bits in `words`, after texture.glsl.
// `to_hlsl` translates both, and sampling.glsl, so they keep to what `nn.export_shader` takes.
const int MOST_WORDS = (MOST_FEATURES * DEPTH + 31) / 32;

// Moves a vertex's bits to the start of `bits`. They may begin anywhere in a word.
void load_vertex(int start, const int features, out uint bits[MOST_WORDS + 1]) {
    int first = start * DEPTH >> 5, shift = start * DEPTH & 31;
    [[unroll]] for (int k = 0; k <= MOST_WORDS; k++)
        bits[k] = 32 * k < features * DEPTH + 31 ? words[first + k] : 0;
    [[unroll]] for (int k = 0; k < MOST_WORDS; k++)
        bits[k] = bits[k] >> shift | bits[k + 1] << 1 << 31 - shift;
}

float feature_of(uint bits[MOST_WORDS + 1], int k) {
    int word = k * DEPTH / 32, shift = k * DEPTH % 32;
    uint number = bits[word] >> shift;
    if (shift + DEPTH > 32) number |= bits[word + 1] << 32 - shift;
    return float(number & LARGEST);
}

void texel(ivec2 at, int mip, out float y[CHANNELS]) {
    float x[INPUTS];
    uint bits[MOST_WORDS + 1];
#if FINE_FEATURES
    Taps fine = fine_taps(at, mip);
    [[unroll]] for (int tap = 0; tap < 4; tap++) {
        load_vertex(fine.starts[tap], FINE_FEATURES, bits);
        [[unroll]] for (int k = 0; k < FINE_FEATURES; k++)
            x[tap * FINE_FEATURES + k] = centred(feature_of(bits, k)) * 2 * fine.weights[tap];
    }
#endif
#if COARSE_FEATURES
    Taps coarse = coarse_taps(at, mip);
    [[unroll]] for (int k = FINE_INPUTS; k < GRID_INPUTS; k++) x[k] = 0;
    [[unroll]] for (int tap = 0; tap < 4; tap++) {
        load_vertex(coarse.starts[tap], COARSE_FEATURES, bits);
        [[unroll]] for (int k = 0; k < COARSE_FEATURES; k++)
            x[FINE_INPUTS + k] += coarse.weights[tap] * feature_of(bits, k);
    }
    [[unroll]] for (int k = FINE_INPUTS; k < GRID_INPUTS; k++) x[k] = centred(x[k]);
#endif
    [[unroll]] for (int k = GRID_INPUTS; k < INPUTS; k++)
        x[k] = place_input(at, mip, k - GRID_INPUTS);
    decoder(x, y);
}
