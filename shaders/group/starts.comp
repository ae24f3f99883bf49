#version 460
#extension GL_GOOGLE_include_directive : require
// From each network's count of rows to where its rows and its tiles start. One workgroup does it,
// and a thread takes ITEMS neighbours at a time. The counts become the same starts, as cursors.
// Defines: ITEMS.
#include "common/prelude.glsl"
#include "array/operations.glsl"

struct Arguments {
    address counts, starts, first_tiles;
    int count, tile_rows;
};
#include "common/arguments.glsl"
#define TEAM THREADS
#include "array/team.glsl"

#define FOR_EACH_ITEM [[unroll]] for (int item = 0; item < ITEMS; item++)

void main() {
    int thread = int(gl_LocalInvocationIndex);
    ivec2 carried = ivec2(0);  // rows and tiles, like the others
    // There is one more start than there are networks, and its count is 0.
    for (int first = 0; first <= args.count; first += THREADS * ITEMS) {
        int own = first + thread * ITEMS;
        ivec2 sizes[ITEMS], total = ivec2(0), before;
        FOR_EACH_ITEM {
            uint rows = Bytes4(advance(args.counts, min(own + item, args.count), 4)).value;
            if (own + item >= args.count) rows = 0;
            total += sizes[item] = ivec2(rows, CEIL_DIV(rows, args.tile_rows));
        }
        TEAM_SCAN(i32, op_add, thread, total.x, before.x)
        barrier();
        TEAM_SCAN(i32, op_add, thread, total.y, before.y)
        barrier();
        before += carried;
        carried += total;
        FOR_EACH_ITEM {
            if (own + item > args.count) break;
            STORE(i32, args.counts, own + item, before.x);
            STORE(i32, args.starts, own + item, before.x);
            STORE(i32, args.first_tiles, own + item, before.y);
            before += sizes[item];
        }
    }
}
