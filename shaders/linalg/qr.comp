#version 460
#extension GL_GOOGLE_include_directive : require
// Householder QR of a panel that is no wider than tall. The panel becomes the reflectors V, with
// their ones and zeros. R gets the triangle, and T the one with which Q = I - V T V^H.
// A thread takes every so many rows of one column. The columns must be scaled to about 1.
// Defines: WIDTH.
#include "linalg/matrices.glsl"

// The panel has up to WIDTH columns. With a SIDE it has up to so many rows, and
// is copied to shared memory. Otherwise it stays where it is, and the team is the whole workgroup.
#if SIDE
#include "linalg/tile.glsl"
#define PANEL(i, j) TILE(i, j)
#define open_panel() load_tile(task)
#define close_panel() store_tile()
#define synchronise() barrier()
#else
#define A args.operands[0]
#define PANEL(i, j) AT(A, group_index(), i, j)
#define open_panel()
#define close_panel()
#define synchronise() groupMemoryBarrier(), barrier()
#endif
#define R args.operands[1]
#define T args.operands[2]
#define RUN (SIDE != 0 ? 1 : 8)  // rows whose loads overlap

shared scalar partials[THREADS], dots[TEAMS * WIDTH], heads[TEAMS * WIDTH];
shared scalar triangles[TEAMS * WIDTH * (WIDTH + 1)];
#define DOT(c) dots[team * WIDTH + (c)]
#define HEAD(c) heads[team * WIDTH + (c)]
#define TRIANGLE(i, j) triangles[(team * WIDTH + (i)) * (WIDTH + 1) + (j)]

void main() {
    open_panel();
    int width = A.columns, lanes = TEAM / width, c = member % width, lane = member / width;
    int end = lane < lanes ? A.rows : 0;
    for (int j = 0; j < width; j++) {
        // One pass gives column j's norm, and its products with the other columns and reflectors.
        scalar sum = ZERO;
        for (int first = j + 1 + lane; first < end; first += RUN * lanes) {
            [[unroll]] for (int k = 0; k < RUN; k++) {
                int i = min(first + k * lanes, end - 1);
                scalar term = times(conj(PANEL(i, j)), PANEL(i, c));
                sum += first + k * lanes < end ? term : ZERO;
            }
        }
        partials[gl_LocalInvocationIndex] = sum;
        if (lane == 0) HEAD(c) = PANEL(j, c);
        barrier();
        if (lane == 0) {
            for (int k = 1; k < lanes; k++) sum += partials[team * TEAM + k * width + c];
            DOT(c) = sum;
        }
        barrier();

        // The reflector is I - tau v v^H, where v is 1 and then the column's tail times `shrink`.
        scalar alpha = HEAD(j), tau = ZERO, shrink = ZERO;
        real tail = real_part(DOT(j)), beta = real_part(alpha);
        // Squares below this may have underflowed, and are far below the rounding errors.
        const real negligible = EPSILON * EPSILON * EPSILON * EPSILON;
        if (!(tail + squared(alpha - from_real(beta)) < negligible)) {
            beta = -with_sign_of(math_sqrt(tail + squared(alpha)), beta);
            tau = over_real(from_real(beta) - alpha, beta);
            shrink = over(ONE, alpha - from_real(beta));
        }
        scalar along = times(conj(tau), HEAD(c) + times(conj(shrink), DOT(c)));
        scalar factor = times(shrink, along);
        for (int first = j + 1 + lane; first < (c > j ? end : 0); first += RUN * lanes) {
            scalar x[RUN];
            [[unroll]] for (int k = 0; k < RUN; k++) {
                int i = min(first + k * lanes, end - 1);
                x[k] = PANEL(i, c) - times(PANEL(i, j), factor);
            }
            [[unroll]] for (int k = 0; k < RUN; k++)
                if (first + k * lanes < end) PANEL(first + k * lanes, c) = x[k];
        }
        if (lane == 0) {
            scalar t = ZERO;
            for (int k = c; k < j; k++)
                t -= times(TRIANGLE(c, k), conj(HEAD(k)) + times(shrink, conj(DOT(k))));
            TRIANGLE(c, j) = c == j ? tau : times(t, tau);
            if (c >= j) PANEL(j, c) = from_real(real(c == j));
            if (is_active) {
                AT(T, task, c, j) = TRIANGLE(c, j);
                AT(R, task, j, c) = c > j ? HEAD(c) - along : c == j ? from_real(beta) : ZERO;
            }
        }
        synchronise();
        for (int i = j + 1 + member; i < A.rows; i += TEAM)
            PANEL(i, j) = times(PANEL(i, j), shrink);
        synchronise();
    }
    close_panel();
}
