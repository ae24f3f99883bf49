#version 460
#extension GL_GOOGLE_include_directive : require
// Reduces TERM_NODES over the dimensions from KEPT_RANK on, and stores what NODES make of that.
// Each output's terms are cut into `splits` stretches. A team of `team` threads, a power of two,
// reduces one, and then combines it as a tree. Adjacent threads read adjacent memory: along a row
// they share a team and their lanes are terms, while across rows their lanes are outputs.
// Defines: COMBINE; TERM_T; UNROLL; POSITION_T where COMBINE is a comparison that finds a position.
#define OWN_ARGUMENTS                                                       \
    index outputs, terms, stretch;                                          \
    index split_stride; /* in the result */                                 \
    int splits, team;                                                       \
    address best; /* null, or where the terms at those positions go */
#include "expression/loop.glsl"
#include "expression/lanes.glsl"
#include "expression/identities.glsl"

const bool ALONG_ROWS = LANE_DIM >= KEPT_RANK;

#ifdef POSITION_T
struct Partial {
    VALUE(TERM_T) term;
    VALUE(POSITION_T) value;
};
#define NOTHING Partial(IDENTITY(COMBINE, TERM_T), IDENTITY(op_less, POSITION_T))
Partial combine(Partial a, Partial b) {
    bool tie = a.term == b.term || (is_nan(a.term) && is_nan(b.term));
    bool keep = tie ? a.value < b.value : is_nan(a.term) || COMBINE(a.term, b.term);
    return keep ? a : b;
}
#else
struct Partial {
    VALUE(TERM_T) value;
};
#define NOTHING Partial(IDENTITY(COMBINE, TERM_T))
Partial combine(Partial a, Partial b) {
    return Partial(COMBINE(a.value, b.value));
}
#endif

shared Partial partials[THREADS];
Partial totals[LANES];

#define REDUCE(n, T, function, a) Partial term = Partial(node##a);
#define FIND(n, T, function, a, b) Partial term = Partial(node##a, node##b);
#define GIVEN(n, T) VALUE(T) node##n = totals[lane].value;

// Past the end it still loads, the last terms again, so that loads need not wait for a branch.
void add_terms(Place row, index position, index end) {
    Place place = locate(row, min(position, end - 1), KEPT_RANK, RANK - 1);
    int lanes = position < end ? place.lanes : 0;
    FOR_EACH_LANE(LANES) {
        TERM_NODES
        Partial combined = combine(totals[lane], term);
        totals[lane] = lane < lanes ? combined : totals[lane];
    }
}

Partial combine_team(Partial total, int member, int spacing) {
    int thread = int(gl_LocalInvocationIndex);
    for (int half_team = args.team / 2; half_team > 0; half_team /= 2) {
        if (member >= half_team && member < 2 * half_team) partials[thread] = total;
        barrier();
        if (member < half_team) total = combine(total, partials[thread + half_team * spacing]);
    }
    return total;
}

void finish(Place place) {
    uvec4 bytes = uvec4(0);
    FOR_EACH_LANE(OUT_LANES) {
        NODES
        set_lane(bytes, SIZE(OUT_T), lane, ENCODE(OUT_T, NODE(RESULT_NODE)));
#ifdef POSITION_T
        if (args.best != address(0) && lane < place.lanes)
            STORE(TERM_T, args.best, place.offsets[OUT] + lane * args.strides[OUT][LANE_DIM],
                  totals[lane].term);
#endif
    }
    store_lanes(place, bytes);
}

void main() {
    int thread = int(gl_LocalInvocationIndex), teams = THREADS >> findMSB(args.team);
    int member = ALONG_ROWS ? thread & args.team - 1 : thread >> findMSB(teams);
    int team = ALONG_ROWS ? thread >> findMSB(args.team) : thread & teams - 1;
    int split = group_index() % args.splits;
    index result = index(group_index() / args.splits) * teams + team;

    // A team past the end repeats the last output, because every thread must reach the barriers.
    Place row = locate(origin(), min(result, args.outputs - 1), 0, KEPT_RANK - 1);
    index start = split * args.stretch, end = min(start + args.stretch, args.terms);
    [[unroll]] for (int lane = 0; lane < LANES; lane++) totals[lane] = NOTHING;
    [[dont_unroll]] for (index at = start + member; at < end; at += UNROLL * args.team)
        [[unroll]] for (int iteration = 0; iteration < UNROLL; iteration++)
            add_terms(row, at + iteration * args.team, end);

    [[unroll]] for (int lane = OUT_LANES; lane < LANES; lane++)
        totals[0] = combine(totals[0], totals[lane]);
    [[unroll]] for (int lane = 0; lane < OUT_LANES; lane++) {
        if (lane > 0) barrier();
        totals[lane] = combine_team(totals[lane], member, ALONG_ROWS ? 1 : teams);
    }
    row.offsets[OUT] += split * args.split_stride;
    if (member == 0 && result < args.outputs) finish(row);
}
