#version 460
#extension GL_GOOGLE_include_directive : require
// Replaces the lower triangle of A by its Cholesky factor, a column at a time. A thread owns a row.
// A pivot that is not positive leaves -1 on the diagonal.
#include "linalg/matrices.glsl"
#define WIDTH SIDE
#include "linalg/tile.glsl"

void main() {
    load_tile(task);
    int i = member;
    real own_root = 0;
    for (int j = 0; j < A.rows; j++) {
        // Every thread finds the pivot for itself, which saves a barrier.
        scalar sum = ZERO;
        real squares = 0;
        for (int first = 0; first < j; first += 8) {
            [[unroll]] for (int item = 0; item < 8; item++) {
                int k = first + item;
                scalar above = k < j ? TILE(j, k) : ZERO, own = k < j ? TILE(i, k) : ZERO;
                sum += times(own, conj(above));
                squares += squared(above);
            }
        }
        real pivot = real_part(TILE(j, j)) - squares;
        real root = pivot <= 0 ? real(-1) : math_sqrt(pivot);
        if (i == j) own_root = root;
        if (i > j) TILE(i, j) = over_real(TILE(i, j) - sum, root);
        barrier();
    }
    TILE(i, i) = from_real(own_root);
    store_tile();
}
