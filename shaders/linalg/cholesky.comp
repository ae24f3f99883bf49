#version 460
#extension GL_GOOGLE_include_directive : require
// Replaces the lower triangle of A by its Cholesky factor. A thread keeps every PARTS-th element of
// one row in registers. A step shares one finished column, and takes it out of the later ones.
// A pivot that is not positive leaves -1 on the diagonal.
#include "linalg/matrices.glsl"
#define WIDTH SIDE
#include "linalg/tile.glsl"
#define PARTS (TEAM / SIDE)
#define ITEMS (SIDE / PARTS)
#define COLUMN(item) ((item) * PARTS + member / SIDE)

void main() {
    load_tile(task);
    int i = member % SIDE;
    scalar x[ITEMS];
    [[unroll]] for (int item = 0; item < ITEMS; item++) x[item] = TILE(i, COLUMN(item));
    [[unroll]] for (int item = 0; item < ITEMS; item++) {
        for (int j = item * PARTS; j < min((item + 1) * PARTS, A.rows); j++) {
            if (j == COLUMN(item)) TILE(i, j) = x[item];
            barrier();
            // The square roots wait until the end, where no step depends on them.
            scalar factor = over_real(TILE(i, j), real_part(TILE(j, j)));
            [[unroll]] for (int later = item; later < ITEMS; later++)
                x[later] -= times(factor, conj(TILE(COLUMN(later), j)));
        }
    }
    [[unroll]] for (int item = 0; item < ITEMS; item++) {
        int j = COLUMN(item);
        real pivot = real_part(TILE(j, j)), root = pivot <= 0 ? real(-1) : math_sqrt(pivot);
        x[item] = i == j ? from_real(root) : over_real(TILE(i, j), root);
    }
    barrier();
    [[unroll]] for (int item = 0; item < ITEMS; item++) TILE(i, COLUMN(item)) = x[item];
    store_tile();
}
