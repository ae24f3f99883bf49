#version 460
#extension GL_GOOGLE_include_directive : require
// result = STEPS, with broadcasting. A thread owns ITEMS groups of LANES adjacent elements.
// Defines: TILED (an input runs across the result's rows: a workgroup then owns a tile of the last
// two dimensions, so that both are moved in whole lines of memory).
#define OWN_ARGUMENTS index count;
#include "array/loop.glsl"
#include "array/lanes.glsl"

const int TILE_ROWS = 32, TILE_COLUMNS = THREADS / TILE_ROWS;

uvec4 compute(Place place) {
    uvec4 bytes = uvec4(0);
    FOR_EACH_LANE(LANES) {
        STEPS
        set_lane(bytes, SIZE(OUT_T), lane, ENCODE(OUT_T, NODE(RESULT_NODE)));
    }
    return bytes;
}

void main() {
    int thread = int(gl_LocalInvocationIndex);
#if TILED
    index rows = args.shape[RANK - 2], columns = args.shape[RANK - 1];
    index across = CEIL_DIV(columns, TILE_COLUMNS), down = CEIL_DIV(rows, TILE_ROWS);
    index band = group_index() / across, matrix = band / down;
    // 32 adjacent threads cover 8 rows of 4 vectors.
    index row = (band - matrix * down) * TILE_ROWS + thread / 4 % TILE_ROWS;
    index column = (group_index() - band * across) * TILE_COLUMNS + thread / 128 * 4 + thread % 4;
    if (row >= rows || column >= columns) return;
    Place place = locate(origin(), matrix, 0, RANK - 3);
    place = locate(locate(place, row, RANK - 2, RANK - 2), column, RANK - 1, RANK - 1);
    store_lanes(place, compute(place));
#else
    index first = index(group_index()) * (ITEMS * THREADS) + thread;
    if (first >= args.count) return;
    // Items past the end repeat the first, so that no load waits for a branch or a store.
    Place places[ITEMS];
    uvec4 results[ITEMS];
    [[unroll]] for (int item = 0; item < ITEMS; item++) {
        index position = first + item * THREADS;
        places[item] = locate(origin(), position < args.count ? position : first, 0, RANK - 1);
        results[item] = compute(places[item]);
    }
    [[unroll]] for (int item = 0; item < ITEMS; item++)
        if (first + item * THREADS < args.count) store_lanes(places[item], results[item]);
#endif
}
