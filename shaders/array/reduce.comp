#version 460
#extension GL_GOOGLE_include_directive : require
// Reduces an expression over the dimensions from KEPT_RANK on. Each output's terms are cut into
// `splits` stretches, and a team of `team` threads folds one, and then combines it as a tree.
// Adjacent threads read adjacent memory: they share a team if ALONG_ROWS, and else do not.
// Defines: COMBINE (an operation); STARTS_AT_ZERO (else a term may be combined twice);
// FINDS_POSITION (COMBINE is then a comparison); OUTPUT_T; POSITION_T, FIRST_PASS, LAST_PASS.
#include "common/prelude.glsl"

struct Arguments {
    address values, positions;  // out: (outputs, splits)
    address earlier_positions;  // what the pass before found
    address operands[OPERANDS];
    index shape[RANK];
    index strides[OPERANDS][RANK];
    index outputs, terms, stretch;  // the last two count groups of LANES terms
    int splits, team;
};
#include "common/arguments.glsl"
#include "array/expression.glsl"

struct Partial {
    VALUE(RESULT_T) value;
#if FINDS_POSITION
    index position;
#endif
};

#define OPERATION JOIN(op_, COMBINE)
#if FINDS_POSITION
#define TERM(value, position) Partial(value, position)
Partial combine(Partial a, Partial b) {
    bool tie = a.value == b.value || (is_nan(a.value) && is_nan(b.value));
    bool keep = tie ? a.position < b.position : is_nan(a.value) || OPERATION(a.value, b.value);
    return keep ? a : b;
}
#else
#define TERM(value, position) Partial(value)
Partial combine(Partial a, Partial b) {
    return Partial(OPERATION(a.value, b.value));
}
#endif

shared Partial partials[THREADS];

Partial read_terms(Offsets offsets, index position) {
    locate(offsets, position, KEPT_RANK, RANK - 1);
    VALUE(RESULT_T) terms[LANES];
    evaluate(offsets, LANES, 0, terms);
    Partial total = TERM(terms[0], position * LANES);
    [[unroll]] for (int lane = 1; lane < LANES; lane++)
        total = combine(total, TERM(terms[lane], position * LANES + lane));
    return total;
}

void write_result(index result, int split, Partial total) {
    index at = result * args.splits + split;
#if FINDS_POSITION
    index term = result * args.terms * LANES + total.position;
    if (FIRST_PASS != 0) STORE(POSITION_T, args.positions, at, total.position);
    else STORE(POSITION_T, args.positions, at, LOAD(POSITION_T, args.earlier_positions, term));
    if (LAST_PASS != 0) return;
#endif
    STORE(OUTPUT_T, args.values, at, total.value);
}

void main() {
    int thread = int(gl_LocalInvocationIndex), teams = THREADS / args.team;
    int member = ALONG_ROWS != 0 ? thread % args.team : thread / teams;
    int team = ALONG_ROWS != 0 ? thread / args.team : thread % teams;
    int split = group_index() % args.splits;
    index result = index(group_index() / args.splits) * teams + team;

    // A team past the end repeats the last output, because every thread must reach the barriers.
    Offsets offsets = no_offsets();
    locate(offsets, min(result, args.outputs - 1), 0, KEPT_RANK - 1);
    index start = split * args.stretch, end = min(start + args.stretch, args.terms);
#if STARTS_AT_ZERO
    Partial total = Partial(VALUE(RESULT_T)(0));
#else
    Partial total = read_terms(offsets, start);
#endif
    for (index position = start + member; position < end; position += args.team)
        total = combine(total, read_terms(offsets, position));

    for (int half_team = args.team / 2; half_team > 0; half_team /= 2) {
        if (member >= half_team && member < 2 * half_team) partials[thread] = total;
        barrier();
        if (member < half_team)
            total = combine(total, partials[thread + half_team * (ALONG_ROWS != 0 ? 1 : teams)]);
    }
    if (member == 0 && result < args.outputs) write_result(result, split, total);
}
