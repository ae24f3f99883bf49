// Complex numbers of the dtype T, and roots of unity.
#include "core/math.glsl"

#define real VALUE(T)
#define REAL2_f32 vec2
#define REAL2_f64 dvec2
#define complex JOIN(REAL2_, T)

// OpenCL fuses only the products that ask for it.
complex add_multiple(complex sum, complex z, real factor) {
    return complex(multiply_add(z.x, factor, sum.x), multiply_add(z.y, factor, sum.y));
}

complex times(complex a, complex b) { return add_multiple(complex(-a.y, a.x) * b.y, a, b.x); }

// exp(-2 pi i k / n), for k < n <= 2^29. `unit` is pi / 2n. The angle is reduced in integers, so
// the error is that of a few roundings whatever n is.
complex root(uint k, uint n, real unit) {
    uint quadrant = (4u * k + n / 2u) / n;
    real angle = real(int(4u * k - quadrant * n)) * unit;
    return complex(sine_in_quadrant(angle, int(quadrant) + 1),
                   sine_in_quadrant(angle, int(quadrant) + 2));
}

complex load_complex(address base, index offset) {
    uvec4 bytes = load_bytes(advance(base, offset, 2 * SIZE(T)), 2 * SIZE(T));
    return complex(LANE(T, bytes, 0), LANE(T, bytes, 1));
}

void store_complex(address base, index offset, complex z) {
    uvec2 x = ENCODE(T, z.x), y = ENCODE(T, z.y);
    store_bytes(advance(base, offset, 2 * SIZE(T)), 2 * SIZE(T),
                SIZE(T) == 4 ? uvec4(x.x, y.x, 0, 0) : uvec4(x, y));
}
