#version 460
#extension GL_GOOGLE_include_directive : require
// Adds up the splits of a product in a fixed order, so that it is repeatable, and applies the
// epilogue. A holds the k partial matrices, in rows padded to whole runs. A thread owns a run.
#include "matmul/product.glsl"
#include "matmul/epilogue.glsl"

void main() {
    int id = group_index() * THREADS + int(gl_LocalInvocationIndex);
    if (id >= args.tiles) return;
    Tile tile = locate_tile(id);
    Run run;
    [[unroll]] for (int e = 0; e < RUN; e++) run.at[e] = acc_t(0);
    const int PER_LOAD = 16 / SIZE(IN_T);
    for (int split = 0; split < args.k; split++) {
        index offset = (index(split) * args.m + tile.row) * args.a.row_stride + tile.column;
        [[unroll]] for (int first = 0; first < RUN; first += PER_LOAD) {
            uvec4 bytes = load_bytes(advance(tile.a, offset + first, SIZE(IN_T)), 16);
            [[unroll]] for (int e = 0; e < PER_LOAD; e++) run.at[first + e] += LANE(IN_T, bytes, e);
        }
    }
    store_run(tile, tile.row, tile.column, run);
}
