#version 460
#extension GL_GOOGLE_include_directive : require
// Exchanges rows of A as a panel's PIVOTS say. A workgroup takes COLUMNS columns, and has a thread
// for each of the 2 * SIDE rows that can change. That traces its row back through the exchanges.
// Defines: COLUMNS.
#include "linalg/matrices.glsl"
#define A args.operands[0]
#define PIVOTS args.operands[1]

shared int pivots[SIDE];

void main() {
    int parts = CEIL_DIV(A.columns, COLUMNS), batch = task / parts, first = task % parts * COLUMNS;
    int count = PIVOTS.columns, step = member % SIDE;
    if (member < count) pivots[member] = int(real_part(AT(PIVOTS, batch, 0, member)));
    barrier();
    int row = member < SIDE || step >= count ? step : pivots[step], source = row;
    for (int j = count - 1; j >= 0; j--)
        source = source == j ? pivots[j] : source == pivots[j] ? j : source;
    // Threads that have the same row store the same values.
    bool moves = step < count && source != row;
    scalar x[COLUMNS];
    [[unroll]] for (int c = 0; c < COLUMNS; c++)
        if (moves && first + c < A.columns) x[c] = AT(A, batch, source, first + c);
    groupMemoryBarrier(), barrier();
    [[unroll]] for (int c = 0; c < COLUMNS; c++)
        if (moves && first + c < A.columns) AT(A, batch, row, first + c) = x[c];
}
