#version 460
#extension GL_GOOGLE_include_directive : require
// Joins the splits of each row's keys, in a fixed order. A workgroup owns a row.
#include "attention/work.glsl"

void main() {
    locate_matrix(group_index() / ROWS);
    int row = group_index() % ROWS;
    address parts = advance(args.partial, partial_offset(row, 0), SIZE(ACC_T));
#define PART(split, column) LOAD(ACC_T, parts, (split) * PARTIAL_SIZE + (column))
    acc_t row_max = HIDDEN;
    for (int split = 0; split < args.splits; split++)
        row_max = max(row_max, PART(split, VALUE_SIZE));
    for (int column = int(gl_LocalInvocationIndex); column < VALUE_SIZE; column += THREADS) {
        acc_t sum = 0, total = 0;
        for (int split = 0; split < args.splits; split++) {
            acc_t weight = power(PART(split, VALUE_SIZE) - shift_for(row_max));
            sum += weight * PART(split, column);
            total += weight * PART(split, VALUE_SIZE + 1);
        }
        store_one(begin_result(row, row_max, total, false), column, sum);
    }
}
