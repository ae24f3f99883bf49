#version 460
#extension GL_GOOGLE_include_directive : require
// Replaces B by the solution of A X = B, for the lower triangle of A. A team takes COLUMNS columns,
// and each of its threads holds one row of them.
// Defines: COLUMNS.
#include "linalg/matrices.glsl"
#define WIDTH SIDE
#include "linalg/tile.glsl"
#define B args.operands[1]
#define has_unit_diagonal (args.numbers[0] != 0)

// Two rows take turns, so that a step needs one barrier.
shared scalar solved[TEAMS * 2 * COLUMNS];
#define SOLVED(j, c) solved[(team * 2 + (j) % 2) * COLUMNS + (c)]

void main() {
    int parts = CEIL_DIV(B.columns, COLUMNS), batch = task / parts;
    int i = member, first = task % parts * COLUMNS;
    scalar x[COLUMNS];
    [[unroll]] for (int c = 0; c < COLUMNS; c++) {
        x[c] = ZERO;
        if (HAS(B, i, first + c)) x[c] = AT(B, batch, i, first + c);
    }
    load_tile(batch);
    scalar pivot = has_unit_diagonal ? ONE : TILE(i, i), inverse = over(ONE, pivot);
    for (int j = 0; j < A.rows - 1; j++) {
        if (i == j)
            [[unroll]] for (int c = 0; c < COLUMNS; c++) SOLVED(j, c) = times(x[c], inverse);
        scalar factor = TILE(i, j);
        barrier();
        if (i > j) [[unroll]] for (int c = 0; c < COLUMNS; c++) x[c] -= times(factor, SOLVED(j, c));
    }
    [[unroll]] for (int c = 0; c < COLUMNS; c++)
        if (is_active && HAS(B, i, first + c)) AT(B, batch, i, first + c) = over(x[c], pivot);
}
