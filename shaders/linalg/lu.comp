#version 460
#extension GL_GOOGLE_include_directive : require
// LU of a panel with partial pivoting, in place. PIVOTS gets the row that each step exchanged.
// It takes Crout's order, in which a step writes only one column and one row. Threads share out
// the rows.
// Defines: WIDTH.
#include "linalg/matrices.glsl"
#include "linalg/panel.glsl"
#define PIVOTS args.operands[1]

#if SIDE
#define U(i, j) TILE(i, j)
#else
shared scalar upper[WIDTH * WIDTH];
#define U(i, j) upper[(i) * WIDTH + (j)]
#endif
shared real sizes[THREADS];
shared int rows[THREADS];
shared scalar pivot_rows[TEAMS * WIDTH];
#define PIVOT_ROW(j) pivot_rows[team * WIDTH + (j)]

// The row with the team's largest size, and the first of equal ones.
int best_row(real size, int row) {
    int seat = int(gl_LocalInvocationIndex);
    sizes[seat] = size, rows[seat] = row;
    barrier();
    [[unroll]] for (int count = TEAM; count > 1; count = CEIL_DIV(count, 16)) {
        int left = CEIL_DIV(count, 16);
        if (member < left) {
            UNROLL_TILE for (int k = 1; k < count / left; k++) {
                real other = sizes[seat + k * left];
                int other_row = rows[seat + k * left];
                if (other > size || other == size && other_row < row) size = other, row = other_row;
            }
            sizes[seat] = size, rows[seat] = row;
        }
        barrier();
    }
    return rows[team * TEAM];
}

void main() {
    open_panel();
    for (int j = 0; j < min(A.rows, A.columns); j++) {
        real size = -1;
        int row = j;
        for (int i = j + member; i < A.rows; i += TEAM) {
            scalar x = PANEL(i, j);
            for (int first = 0; first < j; first += 8) {
                scalar l[8];  // Loaded together, so that their latencies overlap.
                [[unroll]] for (int k = 0; k < 8; k++) l[k] = PANEL(i, min(first + k, j - 1));
                [[unroll]] for (int k = 0; k < 8; k++)
                    if (first + k < j) x -= times(l[k], U(first + k, j));
            }
            PANEL(i, j) = x;
            if (magnitude(x) > size) size = magnitude(x), row = i;
        }
        synchronise();
        row = best_row(size, row);
        if (member == 0 && is_active) AT(PIVOTS, task, 0, j) = from_real(row);
        for (int c = member; c < A.columns; c += TEAM) {
            scalar chosen = PANEL(row, c), displaced = PANEL(j, c);
            PANEL(row, c) = displaced;
            PIVOT_ROW(c) = chosen;
        }
        synchronise();
        for (int c = member; c < A.columns; c += TEAM) {
            scalar x = PIVOT_ROW(c);
            for (int k = 0; k < (c > j ? j : 0); k++) x -= times(PIVOT_ROW(k), U(k, c));
            U(j, c) = x;
            PANEL(j, c) = x;
        }
        scalar pivot = PIVOT_ROW(j);
        if (pivot != ZERO)
            for (int i = j + 1 + member; i < A.rows; i += TEAM) PANEL(i, j) = over(PANEL(i, j), pivot);
        synchronise();
    }
    close_panel();
}
