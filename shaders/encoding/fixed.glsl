// The encodings that learn nothing. Each function gives a value and its derivative.

// x less the nearest whole number, which is exact. NaN if x is not finite.
precise float signed_fraction(float x) { return x - roundEven(x); }

// 2^octave x / 2 turns, from -1/2 to 1/2. Reducing first keeps the product finite.
precise float turns_at(float x, int octave) {
    return signed_fraction(signed_fraction(x * 0.5) * power_of_two(octave, x));
}

// sin(2^octave pi x + quarters pi / 2)
precise vec2 sinusoid(float x, int octave, int quarters) {
    const float pi = 3.14159265358979;
    float position = 4 * turns_at(x, octave), angle = signed_fraction(position) * (pi / 2);
    int quadrant = int(roundEven(position)) + quarters;
    return vec2(sine_in_quadrant(angle, quadrant),
                sine_in_quadrant(angle, quadrant + 1) * (pi * power_of_two(octave, x)));
}

// From 1 at whole turns down to -1 between them. Each octave starts a quarter turn further on.
precise vec2 triangle_wave(float x, int octave) {
    float turns = signed_fraction(turns_at(x, octave) + 0.25 * float(octave & 3));
    float derivative = turns >= 0 && turns < 0.5 ? -2 : 2;
    return vec2(1 - 4 * abs(turns), isnan(turns) ? turns : derivative * power_of_two(octave, x));
}

// The quartic kernel of radius 1: its integral from 0, and its value.
precise vec2 quartic_kernel(float u) {
    float bounded = clamp(u, -1, 1), square = bounded * bounded;
    return vec2(bounded * (0.9375 + square * (0.1875 * square - 0.625)),
                0.9375 * (1 - square) * (1 - square));
}

// The share of a kernel around x, one bin in radius, that falls in a bin of the unit circle.
precise vec2 one_blob(float x, int bin, const int bins) {
    vec2 position = exact_product(signed_fraction(x), float(bins));
    if (isnan(position.x)) return vec2(NAN);
    // The bin's nearest copy. With fewer than three bins, the kernel reaches the next ones too.
    float left = float(bin) - float(bins) * roundEven((float(bin) + 0.5 - position.x) / bins);
    const int reach = bins < 3 ? 1 : 0;
    vec2 sum = vec2(0);
    for (int copy = -reach; copy <= reach; copy++) {
        float edge = left + float(copy * bins) - position.x - position.y;
        sum += quartic_kernel(edge + 1) - quartic_kernel(edge);
    }
    return vec2(sum.x, -sum.y * float(bins));
}

vec2 complex_product(vec2 a, vec2 b) {
    return vec2(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
}

#if CONSTANT_COLUMNS
#define BAND_LOOP UNROLL_TILE
#else
#define BAND_LOOP [[dont_unroll]]
#endif

// The real harmonic `number` = l (l + 1) + m, with the Condon-Shortley phase, and its derivative
// along `change`. It is a polynomial in z, times the real or imaginary part of (x + iy)^|m|.
vec2 spherical_harmonic(vec3 direction, vec3 change, int number) {
    int band = int(sqrt(float(number) + 0.5)), order = number - band * (band + 1), m = abs(order);
    vec2 power = vec2(1, 0), power_change = vec2(0);
    vec2 legendre = vec2(0.28209479177387814 * (m == 0 ? 1 : sqrt(2.0)), 0), before = vec2(0);
    BAND_LOOP for (int l = 1; l <= m; l++) {
        power_change = complex_product(power_change, direction.xy) +
                       complex_product(power, change.xy);
        power = complex_product(power, direction.xy);
        legendre *= -sqrt(1 + 0.5 / float(l));
    }
    BAND_LOOP for (int l = m + 1; l <= band; l++) {
        float factor = sqrt(float(4 * l * l - 1) / float(l * l - m * m));
        vec2 next = factor * (legendre * direction.z + vec2(0, legendre.x * change.z) - before);
        before = legendre / factor;
        legendre = next;
    }
    vec2 around = order < 0 ? vec2(power.y, power_change.y) : vec2(power.x, power_change.x);
    return vec2(legendre.x * around.x, dot(legendre, around.yx));
}
