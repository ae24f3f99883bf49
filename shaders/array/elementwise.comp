#version 460
#extension GL_GOOGLE_include_directive : require
// result = STEPS, with broadcasting. A thread owns LANES adjacent elements of the result.
// Defines: TILED (an input runs across the result's rows: a workgroup then owns a tile of the last
// two dimensions, so that both are moved in whole lines of memory).
#define OWN_ARGUMENTS index count;
#include "array/loop.glsl"
#include "array/lanes.glsl"

const int TILE_ROWS = 32, TILE_COLUMNS = THREADS / TILE_ROWS;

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
#else
    index position = index(group_index()) * THREADS + thread;
    if (position >= args.count) return;
    Place place = locate(origin(), position, 0, RANK - 1);
#endif

    uvec4 bytes = uvec4(0);
    FOR_EACH_LANE(LANES) {
        STEPS
        set_lane(bytes, SIZE(OUT_T), lane, ENCODE(OUT_T, NODE(RESULT_NODE)));
    }
    store_lanes(place, bytes);
}
