#version 460
#extension GL_GOOGLE_include_directive : require
// The product straight from memory, for shapes in which an element is hardly reused: matrix times
// vector, a few rows, and many small matrices. A team of TEAM threads owns one tiny TILE_M x TILE_N
// tile and shares out K. Adjacent threads read adjacent parts of B.
// Defines: TEAM; WHOLE_ITERATIONS (B is quantised, and K has no ragged end).
#include "matmul/product.glsl"
#include "matmul/operands.glsl"
#include "matmul/epilogue.glsl"

const int TEAMS = THREADS / TEAM;
acc_t acc[TILE_M][TILE_N];

acc_t element(uvec4 bytes, const int e) {
#if HAS_FLOAT16
    // This spares the shift that takes a lane out of its word.
    if (JOIN(id_, IN_T) == id_f16) return acc_t(unpackFloat2x16(bytes[e / 2 % 4])[e % 2]);
#endif
    return acc_t(LANE(IN_T, bytes, e));
}

// Fills `block` with `count` rows of VECTOR values along K.
#define READ_BLOCK(block, operand, first_row, count)                                 \
    acc_t block[count][VECTOR];                                                      \
    [[unroll]] for (int r = 0; r < count; r += ALONG_K(operand) ? 1 : VECTOR)        \
        [[unroll]] for (int d = 0; d < VECTOR; d += ALONG_K(operand) ? VECTOR : 1) { \
            uvec4 bytes = fetch(operand, tile, first_row + r, k + d, ragged);        \
            [[unroll]] for (int e = 0; e < VECTOR; e++)                              \
                if (ALONG_K(operand)) block[r][e] = element(bytes, e);               \
                else block[min(r + e, count - 1)][d] = element(bytes, e);            \
        }

#ifdef FORMAT
const int ITERATION_K = 2 * CODES;

void accumulate_run(Tile tile, uvec2 place, const bool ragged) {
    Codes codes[TILE_N];
    float parts[TILE_M][TILE_N], totals[TILE_M];
    [[unroll]] for (int j = 0; j < TILE_N; j++) {
        codes[j] = decode(fetch_codes(tile, tile.column + j, place, ragged), place);
        [[unroll]] for (int i = 0; i < TILE_M; i++) parts[i][j] = totals[i] = 0;
    }
    UNROLL_TILE for (int n = 0; n < CODES; n += VECTOR) {
        int k = int(place.x + place.y) + n;
        if (REGISTERS <= 128 && ragged && k >= tile.k_end) break;  // This keeps the loads apart.
        READ_BLOCK(a, A, tile.row, TILE_M)
        [[unroll]] for (int d = 0; d < VECTOR; d++) {
            [[unroll]] for (int i = 0; i < TILE_M; i++) totals[i] += a[i][d];
            [[unroll]] for (int j = 0; j < TILE_N; j++) {
                float centred = centred_code(codes[j], n + d);
                [[unroll]] for (int i = 0; i < TILE_M; i++) parts[i][j] += a[i][d] * centred;
            }
        }
    }
    [[unroll]] for (int i = 0; i < TILE_M; i++) [[unroll]] for (int j = 0; j < TILE_N; j++) {
        acc[i][j] += parts[i][j] * codes[j].scaling.scale;
#if HAS_OFFSET
        acc[i][j] += totals[i] * codes[j].scaling.offset;
#endif
    }
}

void accumulate(Tile tile, int first, const bool ragged) {
#if REGISTERS <= 128 || IS_CPU
    [[dont_unroll]]
#else
    [[unroll]]
#endif
    for (int run = 0; run < ITERATION_K; run += CODES)
        accumulate_run(tile, uvec2(first & -ITERATION_K, run), ragged);
}
#else
const int ITERATION_K = VECTOR;

void accumulate(Tile tile, int k, const bool ragged) {
    READ_BLOCK(a, A, tile.row, TILE_M)
    READ_BLOCK(b, B, tile.column, TILE_N)
    [[unroll]] for (int i = 0; i < TILE_M; i++)
        [[unroll]] for (int j = 0; j < TILE_N; j++)
            [[unroll]] for (int d = 0; d < VECTOR; d++) acc[i][j] += a[i][d] * b[j][d];
}
#endif

#if TEAM > 1
shared acc_t partials[TILE_M * TILE_N][THREADS];
#endif

void main() {
    int thread = int(gl_LocalInvocationIndex);
    int member = ALONG_K(B) ? thread % TEAM : thread / TEAMS;
    int id = group_index() * TEAMS + (ALONG_K(B) ? thread / TEAM : thread % TEAMS);
    // A team past the end repeats the last tile, because every thread must reach the barriers.
    Tile tile = locate_tile(min(id, args.tiles - 1));

    [[unroll]] for (int i = 0; i < TILE_M; i++)
        [[unroll]] for (int j = 0; j < TILE_N; j++) acc[i][j] = acc_t(0);
    int k = tile.k_start + member * ITERATION_K;
#if WHOLE_ITERATIONS
    // Code for a ragged end would slow this loop by a fifth on NVIDIA's Vulkan driver.
    [[dont_unroll]] for (; k < tile.k_end; k += TEAM * ITERATION_K) accumulate(tile, k, false);
#else
#if TEAM == THREADS && REGISTERS > 128
    // Rows are long here, and two iterations at once keep more loads in flight.
    for (; k + (TEAM + 1) * ITERATION_K <= tile.k_end; k += 2 * TEAM * ITERATION_K) {
        accumulate(tile, k, false);
        accumulate(tile, k + TEAM * ITERATION_K, false);
    }
#endif
    for (; k + ITERATION_K <= tile.k_end; k += TEAM * ITERATION_K) accumulate(tile, k, false);
    if (k < tile.k_end) accumulate(tile, k, true);
#endif

#if TEAM > 1
    for (int half_team = TEAM / 2; half_team > 0; half_team /= 2) {
        if (member >= half_team && member < 2 * half_team)
            [[unroll]] for (int e = 0; e < TILE_M * TILE_N; e++)
                partials[e][thread] = acc[e / TILE_N][e % TILE_N];
        barrier();
        if (member < half_team)
            [[unroll]] for (int e = 0; e < TILE_M * TILE_N; e++)
                acc[e / TILE_N][e % TILE_N] +=
                    partials[e][thread + half_team * (ALONG_K(B) ? 1 : TEAMS)];
    }
#endif
    if (member > 0 || id >= args.tiles) return;
    [[unroll]] for (int i = 0; i < TILE_M; i++)
        [[unroll]] for (int j = 0; j < TILE_N; j += RUN) {
            Run run;
            [[unroll]] for (int e = 0; e < RUN; e++) run.at[e] = acc[i][j + e];
            store_run(tile, tile.row + i, tile.column + j, run);
        }
}
