#version 460
#extension GL_GOOGLE_include_directive : require
// Evaluates NODES with any number of reductions along the last dimension, such as a softmax, in one
// pass over memory. A team of TEAM threads holds a row in registers, ITEMS groups of lanes each. A
// node is an array of a thread's elements, or of one if it is the same for the whole row.
#define OWN_ARGUMENTS index rows;
#include "expression/loop.glsl"

const int WIDTH = ITEMS * LANES;
#define NODE(n) JOIN(node, n)[JOIN(width, n) == 1 ? 0 : e]
#define ARRAY(n, T, count) const int width##n = count; VALUE(T) node##n[width##n];
#define FOR_EACH(count) UNROLL_TILE for (int e = 0; e < count; e++)
#define DECLARE(n, T, a, b, c) \
    ARRAY(n, T, MAX(width##a, MAX(width##b, width##c))) FOR_EACH(width##n)
#include "expression/nodes.glsl"
#include "expression/team.glsl"

Place row;
int member;

// Items past the end of the row repeat its last group.
Place item_at(int item) {
    return locate(row, min(index(member + item * TEAM), args.shape[RANK - 1] - 1), RANK - 1,
                  RANK - 1);
}

bool exists(int e) {
    return e / LANES * TEAM * LANES + e % LANES < int(args.lane_length) - member * LANES;
}

#define CONSTANT(n, T, k) ARRAY(n, T, 1) node##n[0] = DECODE(T, args.operands[OPERANDS + k]);
#define POSITION(n, T, i, access)                \
    ARRAY(n, T, access == REPEATED ? 1 : WIDTH)  \
    FOR_EACH(width##n) node##n[e] = CONVERT(T, position_at(item_at(e / LANES), i, e % LANES));
#define READ(n, T, i, access)                                             \
    ARRAY(n, T, access == REPEATED ? 1 : WIDTH)                           \
    FOR_EACH(CEIL_DIV(width##n, LANES)) {                                 \
        uvec4 bytes = load_lanes(item_at(e), i, SIZE(T), access);         \
        [[unroll]] for (int lane = 0; lane < MIN(LANES, width##n); lane++) \
            node##n[e * LANES + lane] = LANE(T, bytes, lane);             \
    }
#define REDUCE(n, T, function, a)                         \
    ARRAY(n, T, 1) {                                      \
        VALUE(T) total = IDENTITY(function, T);           \
        FOR_EACH(WIDTH) {                                 \
            VALUE(T) combined = function(total, NODE(a)); \
            total = exists(e) ? combined : total;         \
        }                                                 \
        TEAM_REDUCE(T, function, thread, total)           \
        node##n[0] = total;                               \
    }

void main() {
    int thread = int(gl_LocalInvocationIndex);
    member = thread % TEAM;
    // A team past the end repeats the last row, because every thread must reach the barriers.
    index number = index(group_index()) * (THREADS / TEAM) + thread / TEAM;
    row = locate(origin(), min(number, args.rows - 1), 0, RANK - 2);
    NODES
    if (number >= args.rows || (OUT_ACCESS == REPEATED && member > 0)) return;

    UNROLL_TILE for (int item = 0; item < (OUT_ACCESS == REPEATED ? 1 : ITEMS); item++) {
        uvec4 bytes = uvec4(0);
        [[unroll]] for (int lane = 0; lane < OUT_LANES; lane++) {
            int e = item * LANES + lane;
            set_lane(bytes, SIZE(OUT_T), lane, ENCODE(OUT_T, NODE(RESULT_NODE)));
        }
        if (exists(item * LANES)) store_lanes(item_at(item), bytes);
    }
}
