#version 460
#extension GL_GOOGLE_include_directive : require
// Joins the splits of each row's keys, in a fixed order. A workgroup owns a row, and a thread asks
// for AT_ONCE splits of its column together, so that it seldom waits for memory.
#include "attention/work.glsl"

void main() {
    locate_matrix(group_index() / ROWS);
    int row = group_index() % ROWS, end = end_of_tile(row / TILE_ROWS * TILE_ROWS);
    int splits = end == 0 ? 0 : CEIL_DIV(end, share_of(end, args.splits));
    address parts = advance(args.partial, partial_offset(row, 0), SIZE(ACC_T));
#define PART(n, column) LOAD(ACC_T, parts, min(first + n, splits - 1) * PARTIAL_SIZE + (column))
    for (int column = int(gl_LocalInvocationIndex); column < VALUE_SIZE; column += THREADS) {
        acc_t row_max = HIDDEN, sum = 0, total = 0;
        [[dont_unroll]] for (int first = 0; first < splits; first += AT_ONCE) {
            acc_t maxima[AT_ONCE], sums[AT_ONCE], totals[AT_ONCE], new_max = HIDDEN;
            EACH(n, AT_ONCE) {
                sums[n] = PART(n, column);
                maxima[n] = PART(n, VALUE_SIZE);
                totals[n] = PART(n, VALUE_SIZE + 1);
            }
            EACH(n, AT_ONCE) new_max = max(new_max, maxima[n]);
            acc_t factor = update_max(row_max, new_max);
            sum *= factor;
            total *= factor;
            EACH(n, AT_ONCE) if (first + n < splits) {
                acc_t weight = power(maxima[n] - shift_for(row_max));
                sum += weight * sums[n];
                total += weight * totals[n];
            }
        }
        store_one(begin_result(row, row_max, total, false), column, sum);
    }
}
