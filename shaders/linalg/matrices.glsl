// What the factorisations share: a real or complex `scalar`, and strided batches of matrices.
// A team of TEAM adjacent threads does one of the launch's tasks.
// Defines: REAL_f32 or REAL_f64; IS_COMPLEX; MATRICES (how many); TEAM; SIDE (of a tile).
#include "core/prelude.glsl"
#include "core/math.glsl"

#if USES_FLOAT64
#define real double
#define EPSILON 2.220446049250313e-16LF
#else
#define real float
#define EPSILON 1.1920929e-7
#endif

#if IS_COMPLEX
#define scalar real2
scalar from_real(real x) { return scalar(x, 0); }
real real_part(scalar x) { return x.x; }
scalar conj(scalar x) { return scalar(x.x, -x.y); }
scalar times(scalar a, scalar b) { return scalar(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }
real squared(scalar x) { return x.x * x.x + x.y * x.y; }
// Within a factor of 1.5 of the modulus, and it cannot overflow.
real magnitude(scalar x) { return max(abs(x.x), abs(x.y)); }
scalar over_real(scalar a, real b) { return scalar(math_divide(a.x, b), math_divide(a.y, b)); }
scalar over(scalar a, scalar b) {
    // Equal rows must cancel exactly.
    if (a == b && magnitude(b) > 0) return from_real(1);
    scalar unit = over_real(b, magnitude(b));
    return over_real(times(over_real(a, magnitude(b)), conj(unit)), squared(unit));
}
#else
#define scalar real
#define from_real(x) real(x)
#define real_part(x) (x)
#define conj(x) (x)
#define times(a, b) ((a) * (b))
real squared(real x) { return x * x; }
#define magnitude abs
#define over_real math_divide
#define over math_divide
#endif
#define ZERO from_real(0)
#define ONE from_real(1)

// x over its modulus, or 1 for zero.
scalar phase(scalar x) {
    if (!(magnitude(x) > 0)) return ONE;
#if IS_COMPLEX
    x = over_real(x, magnitude(x));
    return over_real(x, math_sqrt(squared(x)));
#else
    return sign(x);
#endif
}

struct Matrices {
    address start;
    int rows, columns;
    index stride, row_stride, column_stride, padding;
};

struct Arguments {
    Matrices operands[MATRICES];
    int tasks, numbers[3];
};
#include "core/arguments.glsl"

#define SCALAR_SIZE (4 << USES_FLOAT64 + IS_COMPLEX)
// Where a team's threads read what the others have written. It bypasses the nearest cache.
#ifndef COHERENT
#define COHERENT coherent
#endif
layout(buffer_reference, std430, buffer_reference_align = SCALAR_SIZE) COHERENT buffer Element {
    scalar value;
};
#define AT(m, batch, i, j)                                                                       \
    Element(advance(m.start, (batch) * m.stride + (i) * m.row_stride + (j) * m.column_stride,    \
                    SCALAR_SIZE)).value
#define HAS(m, i, j) ((i) < m.rows && (j) < m.columns)

#define TEAMS (THREADS / TEAM)
#define team (TEAMS == 1 ? 0 : int(gl_LocalInvocationIndex) / TEAM)
#define member (int(gl_LocalInvocationIndex) % TEAM)
// A team past the end must reach the barriers, so it repeats the last task, but stores nothing.
#define is_active (group_index() * TEAMS + team < args.tasks)
#define task min(group_index() * TEAMS + team, args.tasks - 1)
