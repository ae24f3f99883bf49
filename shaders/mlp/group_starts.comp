#version 460
#extension GL_GOOGLE_include_directive : require
// From each network's count of rows to where its rows and its tiles start. One workgroup does it,
// and a thread takes four neighbours at a time. The counts become the same starts, as cursors.
// All three arrays are padded to whole fours past the last network, the counts with zeros.
#include "core/prelude.glsl"
#include "expression/operations.glsl"

struct Arguments {
    address counts, starts, first_tiles;
    int count, tile_rows;
};
#include "core/arguments.glsl"
#define TEAM THREADS
#include "expression/team.glsl"

ivec4 before_each(ivec4 sizes) {
    return ivec4(0, sizes.x, sizes.x + sizes.y, sizes.x + sizes.y + sizes.z);
}

void main() {
    int thread = int(gl_LocalInvocationIndex), fours = args.count / 4 + 1;
    ivec2 carried = ivec2(0);  // rows and tiles, like the others
    for (int first = 0; first < fours; first += THREADS) {
        int own = min(first + thread, fours - 1);
        bool takes_part = own == first + thread;
        ivec4 rows = takes_part ? ivec4(Bytes16(advance(args.counts, own, 16)).value) : ivec4(0);
        ivec4 tiles = ivec4(CEIL_DIV(uvec4(rows), args.tile_rows));
        ivec2 total = ivec2(before_each(rows).w + rows.w, before_each(tiles).w + tiles.w), before;
        TEAM_SCAN(i32, op_add, thread, total.x, before.x)
        barrier();
        TEAM_SCAN(i32, op_add, thread, total.y, before.y)
        barrier();
        before += carried;
        carried += total;
        if (takes_part) {
            store_bytes(advance(args.counts, own, 16), 16, before.x + before_each(rows));
            store_bytes(advance(args.starts, own, 16), 16, before.x + before_each(rows));
            store_bytes(advance(args.first_tiles, own, 16), 16, before.y + before_each(tiles));
        }
    }
}
