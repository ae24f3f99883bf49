#version 460
#extension GL_GOOGLE_include_directive : require
// One level of a tree that sums each run of a matrix's rows into its first row, in a fixed order.
// A thread has one element. Defines: VALUE_T; BOUND_T, of each row's run's start and end; RADIX.
#include "core/prelude.glsl"

struct Arguments {
    address values, starts, ends;
    index count, columns, spacing;
};
#include "core/arguments.glsl"

void main() {
    index at = index(group_index()) * THREADS + int(gl_LocalInvocationIndex);
    if (at >= args.count) return;
    index row = at / args.columns, rank = row - index(LOAD(BOUND_T, args.starts, row));
    index terms = min((index(LOAD(BOUND_T, args.ends, row)) - row - 1) / args.spacing + 1, RADIX);
    if (rank % args.spacing != 0 || rank / args.spacing % RADIX != 0 || terms == 1) return;
    VALUE(VALUE_T) sum = 0;
    for (index k = 0; k < terms; k++)
        sum += LOAD(VALUE_T, args.values, at + k * args.spacing * args.columns);
    STORE(VALUE_T, args.values, at, sum);
}
