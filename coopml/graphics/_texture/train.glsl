// The parts of a training step that touch the grids, after texture.glsl. While it trains, a feature
// is a float from 0 to LARGEST. Each part is a kernel of its own.
// Defines: MIP_STARTS (in texels); MIP_SHARES (of a batch, cumulative).
uint mixed(uint bits) {
    bits = (bits ^ bits >> 16) * 0x7feb352du;
    bits = (bits ^ bits >> 15) * 0x846ca68bu;
    return bits ^ bits >> 16;
}

float random(uint a, uint b) {
    return float(mixed(a + mixed(b)) >> 8) / 16777216;
}

#if GATHERS || SCATTERS
// Rows follow the R2 sequence, which covers a picture evenly.
void find_texel(uint row, out ivec2 at, out int mip) {
    uint number = uint(first_row) + row, unused;
    float share = random(number, 0);
    for (mip = 0; mip < MIPS - 1 && share >= MIP_SHARES[mip];) mip++;
    uvec2 size = mip_size(mip), place;
    umulExtended(number * 0xc13fa9a9u, size.x, place.x, unused);
    umulExtended(number * 0x91e10da5u, size.y, place.y, unused);
    at = ivec2(place);
}
#endif

#if GATHERS
// Noise stands in for the rounding to come. A whole number will lose nothing to it.
float noisy(int feature) {
    float number = features[feature];
    return centred(number == floor(number) ? number : number + random(feature, first_row) - 0.5);
}

// A thread has one input or one target of a row.
void gather() {
    const uint COLUMNS = INPUTS + CHANNELS;
    uint row = uint(i) / COLUMNS;
    int column = int(uint(i) % COLUMNS), mip;
    ivec2 at;
    find_texel(row, at, mip);
    if (column >= INPUTS) {
        int channel = column - INPUTS, texel = MIP_STARTS[mip] + at.y * mip_size(mip).x + at.x;
        uint word = texels[texel * ((CHANNELS + 1) / 2) + channel / 2];
        targets[row * CHANNELS + channel] =
            (unpackUnorm2x16(word)[channel & 1] - means[channel]) * weights[channel];
        return;
    }
    float x = 0;
    if (column >= GRID_INPUTS) {
        x = place_input(at, mip, column - GRID_INPUTS);
    } else if (column >= FINE_INPUTS) {
        Taps taps = coarse_taps(at, mip);
        for (int tap = 0; tap < 4; tap++)
            x += taps.weights[tap] * noisy(taps.starts[tap] + column - FINE_INPUTS);
    } else {
        Taps taps = fine_taps(at, mip);
        int tap = column / max(FINE_FEATURES, 1);
        x = noisy(taps.starts[tap] + column - tap * FINE_FEATURES) * 2 * taps.weights[tap];
    }
    inputs[row * INPUTS + column] = x;
}
#endif

#if SCATTERS
// A thread has the gradient with respect to one input of a row.
void scatter() {
    uint row = uint(i) / max(GRID_INPUTS, 1);
    int column = int(uint(i) % max(GRID_INPUTS, 1)), mip;
    float dinput = dx[row * INPUTS + column];
    if (isnan(dinput) || isinf(dinput)) return;
    ivec2 at;
    find_texel(row, at, mip);
    if (column >= FINE_INPUTS) {
        Taps taps = coarse_taps(at, mip);
        for (int tap = 0; tap < 4; tap++)
            atomicAdd(gradients[taps.starts[tap] + column - FINE_INPUTS],
                      taps.weights[tap] * dinput);
    } else {
        Taps taps = fine_taps(at, mip);
        int tap = column / max(FINE_FEATURES, 1);
        atomicAdd(gradients[taps.starts[tap] + column - tap * FINE_FEATURES],
                  2 * taps.weights[tap] * dinput);
    }
}
#endif

#if UPDATES
// Adam, on the features that the batch has read. One that comes within `reach` of a whole number
// takes that for good, and the others then learn to make up for its error.
void update() {
    float gradient = gradients[i];
    if (gradient == 0) return;
    gradients[i] = 0;
    float square = squares[i];
    if (square < 0) return;
    // With the mean of a batch, a square could underflow.
    gradient *= 1e6;
    float mean = mix(gradient, momenta[i], 0.5);
    square = square == 0 ? gradient * gradient : mix(gradient * gradient, square, 0.9);
    float number = features[i] - lr * LARGEST / 2 * mean * inversesqrt(square + 1e-30);
    number = clamp(number, 0, LARGEST);
    bool settles = abs(number - roundEven(number)) < reach;
    features[i] = settles ? roundEven(number) : number;
    momenta[i] = mean;
    squares[i] = settles ? -1 : square;
}
#endif

#if PACKS
// A thread has one word.
void pack() {
    uint word = 0;
    for (int feature = i * 32 / DEPTH; feature <= (i * 32 + 31) / DEPTH; feature++) {
        uint number = uint(roundEven(features[feature]));
        int shift = feature * DEPTH - i * 32;
        word |= shift < 0 ? number >> -shift : number << shift;
    }
    words[i] = word;
}
#endif
