#version 460
#extension GL_GOOGLE_include_directive : require
// Applies a round's rotations from jacobi.comp, in place: to the tiles of A off its diagonal from
// both sides, and to the vectors in V and U from the right. A workgroup takes a tile, and a thread
// 4 x 4 elements of it. Tiles without rotations are skipped, so sweeps after the last cost little.
#include "linalg/matrices.glsl"
#include "linalg/pairs.glsl"
#define VECTORS args.operands[4]  // V for each matrix, and then U unless HERMITIAN
#define SPREAD (SIDE / 4)

shared scalar factors[2 * SIDE * (SIDE + 1)];
#define FACTOR(which, i, j) factors[((which) * SIDE + (i)) * (SIDE + 1) + (j)]
#define FOR_OWN(statement)                                                                  \
    UNROLL_TILE for (int own = 0; own < 16; own++) {                                        \
        int i = member / SPREAD + own / 4 * SPREAD, j = member % SPREAD + own % 4 * SPREAD; \
        statement;                                                                          \
    }

void multiply(out scalar sums[16]) {
    FOR_OWN(sums[own] = ZERO)
    barrier();
    for (int k = 0; k < SIDE; k++) {
        [[unroll]] for (int own = 0; own < 16; own++)
            sums[own] += times(FACTOR(0, member / SPREAD + own / 4 * SPREAD, k),
                               FACTOR(1, k, member % SPREAD + own % 4 * SPREAD));
    }
    barrier();
}

void main() {
    const int KINDS = 3 - HERMITIAN;
    int q = task % PAIRS, p = task / PAIRS % PAIRS, kind = task / PAIRS / PAIRS % KINDS;
    int batch = task / PAIRS / PAIRS / KINDS;
    if (kind == 0 && (HERMITIAN != 0 ? p >= q : p == q)) return;
    if (AT(MOVED, batch, 0, q) == ZERO && (kind != 0 || AT(MOVED, batch, 0, p) == ZERO)) return;

    Matrices target = A, rotation = RIGHT;
    if (kind != 0) target = VECTORS;
    if (kind == 2) rotation = LEFT;
    int matrix = kind == 0 ? batch : batch * (KINDS - 1) + kind - 1;
    ivec2 rows = players(2 * PAIRS, ROUND, p), columns = players(2 * PAIRS, ROUND, q);
#define IS_INSIDE HAS(A, place(rows, i), place(columns, j))
#define TARGET AT(target, matrix, place(rows, i), place(columns, j))
    scalar x[16];
    FOR_OWN(x[own] = ZERO; if (IS_INSIDE) x[own] = TARGET)
    FOR_OWN(FACTOR(1, i, j) = AT(rotation, batch * PAIRS + q, i, j))
    FOR_OWN(FACTOR(0, i, j) = x[own])
    multiply(x);
    if (kind == 0) {
        FOR_OWN(FACTOR(0, j, i) = conj(AT(LEFT, batch * PAIRS + p, i, j)))
        FOR_OWN(FACTOR(1, i, j) = x[own])
        multiply(x);
    }
    FOR_OWN(if (IS_INSIDE) TARGET = x[own])
    if (HERMITIAN != 0 && kind == 0)
        FOR_OWN(if (IS_INSIDE) AT(A, batch, place(columns, j), place(rows, i)) = conj(x[own]))
}
