#version 460
#extension GL_GOOGLE_include_directive : require
// Bluestein's chirp, exp(-pi i k^2 / n) for -n < k < n, wrapped around `size` points.
// Defines: T.
#include "core/prelude.glsl"
#include "fft/roots.glsl"

struct Arguments {
    address chirp;
    real unit;  // pi / 4n
    uint n, size;
};
#include "core/arguments.glsl"

void main() {
    uint place = uint(group_index()) * THREADS + gl_LocalInvocationIndex;
    if (place >= args.size) return;
    uint k = min(place, args.size - place), period = 2u * args.n;
    // k^2 modulo the period, two bits of k at a time, so that nothing overflows.
    uint square = 0u;
    [[dont_unroll]] for (int bit = 28; bit >= 0; bit -= 2)
        square = (4u * square + (k >> bit & 3u) * k) % period;
    store_complex(args.chirp, index(place),
                  k < args.n ? root(square, period, args.unit) : complex(0));
}
