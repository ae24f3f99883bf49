#version 460
#extension GL_GOOGLE_include_directive : require
// Combines each term with all before it in the last dimension. A row is cut into `splits`, and a
// team of TEAM threads takes one in `rounds`, each thread ITEMS adjacent groups of lanes at a time.
// No workgroup may wait for another, so a long row takes three passes: WRITES_TOTALS stores only
// each split's total, those are scanned, and the last pass starts from them.
// Defines: COMBINE; TERM_T; ALONG_ROWS (adjacent threads share a team).
#define OWN_ARGUMENTS            \
    index rows;                  \
    int rounds, splits, groups;  \
    address totals;
#include "expression/loop.glsl"
#include "expression/lanes.glsl"
#include "expression/team.glsl"

#define term_t VALUE(TERM_T)

void main() {
    const int TEAMS = THREADS / TEAM;
    int thread = int(gl_LocalInvocationIndex);
    int member = ALONG_ROWS != 0 ? thread % TEAM : thread / TEAMS;
    int team = ALONG_ROWS != 0 ? thread / TEAM : thread % TEAMS, seat = team * TEAM + member;
    // The first pass runs backwards, so that the last one starts on what is still in the cache.
    int group = WRITES_TOTALS != 0 ? args.groups - 1 - group_index() : group_index();
    int split = group % args.splits;
    // A team past the end repeats the last row, because every thread must reach the barriers.
    index wanted = index(group / args.splits) * TEAMS + team, number = min(wanted, args.rows - 1);
    Place row = locate(origin(), number, 0, RANK - 2);

    term_t carry = IDENTITY(COMBINE, TERM_T);
    if (WRITES_TOTALS == 0 && split > 0)
        carry = LOAD(TERM_T, args.totals, number * args.splits + split - 1);
    index end = args.shape[RANK - 1];
    [[dont_unroll]] for (int round = 0; round < args.rounds; round++) {
        index first = ((index(split) * args.rounds + round) * TEAM + member) * ITEMS;
        // Terms past the end come after all that are stored, so their values do not matter.
        term_t running[ITEMS * LANES], total = IDENTITY(COMBINE, TERM_T), before;
        UNROLL_TILE for (int item = 0; item < ITEMS; item++) {
            Place place = locate(row, min(first + item, end - 1), RANK - 1, RANK - 1);
            FOR_EACH_LANE(LANES) {
                NODES
                total = COMBINE(total, term_t(NODE(RESULT_NODE)));
                running[item * LANES + lane] = total;
            }
        }
        TEAM_SCAN(TERM_T, COMBINE, seat, total, before)
        before = COMBINE(carry, before);
        carry = COMBINE(carry, total);
#if !WRITES_TOTALS
        UNROLL_TILE for (int item = 0; item < ITEMS; item++) {
            uvec4 bytes = uvec4(0);
            [[unroll]] for (int lane = 0; lane < OUT_LANES; lane++)
                set_lane(bytes, SIZE(OUT_T), lane,
                         ENCODE(OUT_T, COMBINE(before, running[item * LANES + lane])));
            if (first + item < end && wanted == number)
                store_lanes(locate(row, first + item, RANK - 1, RANK - 1), bytes);
        }
#endif
    }
    if (WRITES_TOTALS != 0 && member == 0 && wanted == number)
        STORE(TERM_T, args.totals, number * args.splits + split, carry);
}
