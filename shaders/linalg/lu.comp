#version 460
#extension GL_GOOGLE_include_directive : require
// LU of a panel with partial pivoting, in place. PIVOTS gets the row that each step exchanged.
// It takes Crout's order, in which a step writes only one column and one row. Each row in memory
// belongs to one thread, which alone reads and writes it, so no step needs a memory barrier.
// Defines: WIDTH.
#define COHERENT
#include "linalg/matrices.glsl"
#include "linalg/panel.glsl"
#define PIVOTS args.operands[1]
#define RUN (SIDE != 0 ? 1 : 64 / SCALAR_SIZE)  // columns whose loads overlap

#if SIDE
#define U(i, j) TILE(i, j)
#define ALONG_ROW(i) for (int c = member; c < WIDTH; c += TEAM)
#else
shared scalar upper[WIDTH * WIDTH];
#define U(i, j) upper[(i) * WIDTH + (j)]
#define ALONG_ROW(i) if (member == (i) % TEAM) UNROLL_TILE for (int c = 0; c < WIDTH; c++)
#endif
shared real sizes[THREADS];
shared int rows[THREADS];
shared scalar pivot_rows[TEAMS * WIDTH], displaced[TEAMS * WIDTH];
#define PIVOT_ROW(j) pivot_rows[team * WIDTH + (j)]
#define DISPLACED(j) displaced[team * WIDTH + (j)]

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
    int steps = min(A.rows, A.columns), last_column = A.columns - 1;
    scalar pivot = ONE;
    for (int j = 0; j < steps; j++) {
        real size = -1;
        int row = j;
        for (int i = member + (member < j ? TEAM : 0); i < A.rows; i += TEAM) {
            scalar x = PANEL(i, j), last = PANEL(i, max(j - 1, 0));
            for (int first = 0; first < j - 1; first += RUN) {
                scalar l[RUN];
                [[unroll]] for (int k = 0; k < RUN; k++)
                    if (first + k < j - 1) l[k] = PANEL(i, first + k);
                [[unroll]] for (int k = 0; k < RUN; k++)
                    if (first + k < j - 1) x -= times(l[k], U(first + k, j));
            }
            // The last column is divided by its pivot only now, which saves a pass.
            if (j > 0) {
                PANEL(i, j - 1) = last = over(last, pivot);
                x -= times(last, U(j - 1, j));
            }
            PANEL(i, j) = x;
            if (magnitude(x) > size) size = magnitude(x), row = i;
        }
        row = best_row(size, row);
        if (member == 0 && is_active) AT(PIVOTS, task, 0, j) = from_real(row);
        // No load depends on a branch, so that all of a row's can be under way at once.
        ALONG_ROW(row) PIVOT_ROW(c) = PANEL(row, min(c, last_column));
        ALONG_ROW(j) DISPLACED(c) = PANEL(j, min(c, last_column));
        barrier();
        ALONG_ROW(row) if (c <= last_column) PANEL(row, c) = DISPLACED(c);
        for (int c = member; c < A.columns; c += TEAM) {
            scalar x = PIVOT_ROW(c);
            UNROLL_TILE for (int k = 0; k < (SIDE != 0 ? SIDE : WIDTH); k++)
                if (k < j && c > j) x -= times(PIVOT_ROW(k), U(k, c));
            U(j, c) = x;
        }
        pivot = PIVOT_ROW(j) == ZERO ? ONE : PIVOT_ROW(j);
        barrier();
    }
    for (int i = member + (member < steps ? TEAM : 0); i < A.rows; i += TEAM)
        PANEL(i, steps - 1) = over(PANEL(i, steps - 1), pivot);
#if !SIDE
    if (member < steps)
        for (int c = 0; c < A.columns; c++) PANEL(member, c) = U(member, c);
#endif
    close_panel();
}
