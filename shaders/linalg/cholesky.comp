#version 460
#extension GL_GOOGLE_include_directive : require
// L gets the first columns of a Cholesky factor, from those of the matrix in A. Each team factors
// the square at the top, and with it BELOW of the other rows, so that no team waits for another.
// A thread keeps every PARTS-th element of one row in registers. A step shares one finished column,
// and takes it out of the later ones. A pivot that is not positive leaves -1 on the diagonal.
// Defines: BELOW.
#include "linalg/matrices.glsl"
#define A args.operands[0]
#define L args.operands[1]
#define slices args.numbers[0]
#define ROWS (SIDE + BELOW)
#define PARTS (TEAM / ROWS)
#define ITEMS (SIDE / PARTS)
#define COLUMN(item) ((item) * PARTS + member / ROWS)

// Two columns take turns, so that a step needs one barrier.
shared scalar finished[TEAMS * 2 * ROWS];
shared real pivots[TEAMS * SIDE];
#define FINISHED(i, j) finished[(team * 2 + (j) % 2) * ROWS + (i)]

void main() {
    int batch = task / slices, slice = task % slices;
    int i = member % ROWS, row = i < SIDE ? i : i + slice * BELOW;
    scalar x[ITEMS];
    [[unroll]] for (int item = 0; item < ITEMS; item++) {
        x[item] = ZERO;
        if (HAS(A, row, COLUMN(item))) x[item] = AT(A, batch, row, COLUMN(item));
    }
    [[unroll]] for (int item = 0; item < ITEMS; item++) {
        for (int j = item * PARTS; j < min((item + 1) * PARTS, A.columns); j++) {
            if (j == COLUMN(item)) {
                FINISHED(i, j) = x[item];
                if (i == j) pivots[team * SIDE + j] = real_part(x[item]);
            }
            barrier();
            // The square roots wait until the end, where no step depends on them.
            scalar factor = over_real(FINISHED(i, j), pivots[team * SIDE + j]);
            [[unroll]] for (int later = 0; later < ITEMS; later++)
                if (later > item || later == item && COLUMN(later) > j)
                    x[later] -= times(factor, conj(FINISHED(COLUMN(later), j)));
        }
    }
    if (!is_active || i < SIDE && slice > 0) return;
    [[unroll]] for (int item = 0; item < ITEMS; item++) {
        int j = COLUMN(item);
        if (!HAS(A, row, j)) continue;
        real pivot = pivots[team * SIDE + j], root = pivot <= 0 ? real(-1) : math_sqrt(pivot);
        AT(L, batch, row, j) = row == j ? from_real(root) : over_real(x[item], root);
    }
}
