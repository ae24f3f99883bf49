#version 460
#extension GL_GOOGLE_include_directive : require
// Rewrites one operand, passed as A, into the panels of packing.glsl, passed as C. A workgroup
// takes TILE_N values of K of one panel of TILE_M rows through shared memory. `n` is the padded
// K. With SCALED, the extra holds each row's largest magnitude, and B counts its tiny elements.
// Defines: PACKS_B (the operand is B); UNIT_BYTES (of a vector of packed elements); TO_ROWS (C is
// instead a padded matrix whose rows run along K, with the planes of each TILE_N values in turn).
#include "matmul/product.glsl"
#include "core/matrices.glsl"
#include "matmul/operands.glsl"
#include "matmul/packing.glsl"
#include "matmul/scaling.glsl"

#if PACKS_B
#define FRAGMENT FRAGMENT_B(PACKED_T)
#define ROWS MMA_N
#else
#define FRAGMENT FRAGMENT_A(PACKED_T)
#define ROWS MMA_M
#endif
#define ORDER(along_k) ((along_k) != (PACKS_B != 0) ? ROW_MAJOR : COLUMN_MAJOR)

const int UNIT = UNIT_BYTES / SIZE(PACKED_T), FRAGMENTS = TILE_M / ROWS;
const int LINES = ALONG_K(A) ? TILE_M : TILE_N, LINE_UNITS = TILE_M * TILE_N / LINES / UNIT;
const int PITCH = LINE_UNITS | 1, PLANE_SIZE = LINES * PITCH;

shared vector_t storage[PLANES * PLANE_SIZE];
#if TO_ROWS
const int ROW_UNITS = PLANES * TILE_N / UNIT, ROW_PITCH = ROW_UNITS | 1;
shared vector_t rows[TILE_M * ROW_PITCH];
#endif

void stash(Tile tile, int line, int unit) {
    ivec2 along = ALONG_K(A) ? ivec2(0, 1) : ivec2(1, 0);
    ivec2 at = ivec2(tile.row, tile.column) + line * along.yx + unit * UNIT * along;
    uvec4 planes[2] = {uvec4(0), uvec4(0)};
#if SCALED
    [[unroll]] for (int first = 0; first < UNIT; first += VECTOR, at += VECTOR * along) {
        uvec4 bytes = fetch(A, tile, at.x, at.y, true);
        [[unroll]] for (int e = 0; e < VECTOR; e++) {
            int row = at.x + e * along.x;
            float largest = LOAD(f32, args.extras[0].start, tile.extras[0] + min(row, args.m - 1));
            precise float value = scale(LANE(f32, bytes, e), exponent_to_add(largest));
            if (abs(value) < TINY && bytes[e] << 1 != 0u && row < args.m)
                atomicAdd(Bytes4(advance(tile.b, row, 4)).value, 1u, gl_ScopeQueueFamily, 0, 0);
            float high = CONVERT(f16, value);
            set_lane(planes[0], 2, first + e, ENCODE(f16, high));
            set_lane(planes[1], 2, first + e, ENCODE(f16, value - high));
        }
    }
#else
    planes[0] = fetch(A, tile, at.x, at.y, true);
#endif
    [[unroll]] for (int plane = 0; plane < PLANES; plane++)
        storage[plane * PLANE_SIZE + line * PITCH + unit] = vector_t(planes[plane]);
}

void main() {
    Tile tile = locate_tile(group_index());
    UNROLL_TILE for (uint first = 0; first < LINES * LINE_UNITS; first += THREADS) {
        uint id = first + gl_LocalInvocationIndex;
        if (LINES * LINE_UNITS % THREADS == 0 || id < LINES * LINE_UNITS)
            stash(tile, int(id / LINE_UNITS), int(id % LINE_UNITS));
    }
    barrier();

    address start = advance(tile.c, index(tile.row) * args.n + tile.column * TILE_M,
                            PLANES * SIZE(PACKED_T));
    int count = min(TILE_N, args.n - tile.column) / MMA_K * PLANES * FRAGMENTS;
    // On a CPU, opencl/stand_in.cl needs all subgroups in lockstep, so some repeat the last
    // fragment.
    int end = IS_CPU != 0 ? ROUND_UP(count, THREADS / SUBGROUP_SIZE) : count;
    for (int turn = int(gl_SubgroupID); turn < end; turn += THREADS / SUBGROUP_SIZE) {
        int id = IS_CPU != 0 ? min(turn, count - 1) : turn;
        int row = id % FRAGMENTS * ROWS, plane = id / FRAGMENTS % PLANES;
        int k = id / (FRAGMENTS * PLANES) * MMA_K;
        int slot = ALONG_K(A) ? row * PITCH + k / UNIT : k * PITCH + row / UNIT;
        FRAGMENT fragment;
        coopMatLoad(fragment, storage, plane * PLANE_SIZE + slot, PITCH, ORDER(ALONG_K(A)));
#if TO_ROWS
        coopMatStore(fragment, rows, row * ROW_PITCH + (plane * TILE_N + k) / UNIT, ROW_PITCH,
                     ORDER(true));
#else
        address at = advance(start, id, FRAGMENT_BYTES(ROWS));
        WRITE_FRAGMENT(fragment, ROWS, ORDER(true), at)
#endif
    }
#if TO_ROWS
    barrier();
    for (uint id = gl_LocalInvocationIndex; id < TILE_M * ROW_UNITS; id += THREADS) {
        int row = int(id / ROW_UNITS), unit = int(id % ROW_UNITS);
        int k = PLANES * tile.column + unit * UNIT, length = PLANES * args.n;
        vector_t words = rows[row * ROW_PITCH + unit];
        if (k < length)
            store_bytes(advance(tile.c, index(tile.row + row) * length + k, SIZE(OUT_T)),
                        UNIT_BYTES,
                        uvec4(words.xy, words[VECTOR_WORDS - 2], words[VECTOR_WORDS - 1]));
    }
#endif
}
