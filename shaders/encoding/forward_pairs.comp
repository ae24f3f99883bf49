#version 460
#extension GL_GOOGLE_include_directive : require
// Encodes rows with a single grid. Two threads share four features as in pairs.glsl, and each stores
// two of them. Defines: OUT_T.
#define OWN_ARGUMENTS address features;
#include "encoding/rows.glsl"
#include "encoding/pairs.glsl"

#define FOR_PART(part) const Part GRID = part;
ENCODING_PARTS

shared vec2 sums[2][THREADS];

void main() {
    index row;
    int task;
    address x;
    bool works = find_task(row, task, x);
    int thread = int(gl_LocalInvocationIndex), side = task & 1;
    if (works) {
        vec4 point = load_point(GRID, x, 0);
        UNROLL_TILE for (int pair = 0; pair < 2; pair++)
            sums[pair][thread] = side_of_cell(args.encoding, GRID, point,
                                              2 * (task - side + pair), side, IN_FLOAT32);
    }
    barrier();
    vec2 sum = sums[side][thread] + sums[side][thread ^ 1];
    uvec4 bytes = uvec4(0);
    [[unroll]] for (int k = 0; k < 2; k++) set_lane(bytes, SIZE(OUT_T), k, ENCODE(OUT_T, sum[k]));
    address at = advance(args.features, row * ENCODING_WIDTH + 2 * task, SIZE(OUT_T));
    if (works) store_bytes(at, 2 * SIZE(OUT_T), bytes);
}
