#version 460
#extension GL_GOOGLE_include_directive : require
// The product straight from memory, for shapes in which an element is hardly reused: matrix times
// vector, a few rows, and many small matrices. A team of TEAM threads owns one tiny TILE_M x TILE_N
// tile and shares out K. Adjacent threads read adjacent parts of B.
#include "matmul/product.glsl"
#include "matmul/operands.glsl"
#include "matmul/epilogue.glsl"

const int TEAMS = THREADS / TEAM;
sum_t sums[TILE_M][TILE_N];

sum_t element(uvec4 bytes, const int e) {
#if HAS_FLOAT16
    // This spares the shift that takes a lane out of its word.
    if (JOIN(id_, IN_T) == id_f16) return sum_t(unpackFloat2x16(bytes[e / 2 % 4])[e % 2]);
#endif
    return sum_t(LANE(IN_T, bytes, e));
}

// Fills `block` with `count` rows of VECTOR values along K.
#define READ_BLOCK(block, operand, first_row, count)                                          \
    sum_t block[count][VECTOR];                                                               \
    [[unroll]] for (int r = 0; r < count; r += ALONG_K(operand) ? 1 : VECTOR)                 \
        [[unroll]] for (int d = 0; d < VECTOR; d += ALONG_K(operand) ? VECTOR : 1) {          \
            uvec4 bytes = fetch(operand, tile, first_row + r, k + d, ragged);                 \
            [[unroll]] for (int e = 0; e < VECTOR; e++)                                       \
                if (ALONG_K(operand)) block[r][e] = element(bytes, e);                        \
                else block[min(r + e, count - 1)][d] = element(bytes, e);                     \
        }

#if BITS
const int STEP = 128 / BITS;

void accumulate(Tile tile, int first, const bool ragged) {
    Codes codes[TILE_N];
    float parts[TILE_M][TILE_N];
    [[unroll]] for (int j = 0; j < TILE_N; j++) {
        codes[j] = load_codes(tile, tile.column + j, first, STEP);
        [[unroll]] for (int i = 0; i < TILE_M; i++) parts[i][j] = 0;
    }
    UNROLL_TILE for (int n = 0; n < STEP; n += VECTOR) {
        int k = first + n;
        READ_BLOCK(a, A, tile.row, TILE_M)
        [[unroll]] for (int j = 0; j < TILE_N; j++) [[unroll]] for (int d = 0; d < VECTOR; d++) {
            float steps = steps_of(codes[j], n + d);
            [[unroll]] for (int i = 0; i < TILE_M; i++) parts[i][j] += a[i][d] * steps;
        }
    }
    [[unroll]] for (int i = 0; i < TILE_M; i++)
        [[unroll]] for (int j = 0; j < TILE_N; j++) sums[i][j] += parts[i][j] * scale_of(codes[j]);
}
#else
const int STEP = VECTOR;

void accumulate(Tile tile, int k, const bool ragged) {
    READ_BLOCK(a, A, tile.row, TILE_M)
    READ_BLOCK(b, B, tile.column, TILE_N)
    [[unroll]] for (int i = 0; i < TILE_M; i++)
        [[unroll]] for (int j = 0; j < TILE_N; j++)
            [[unroll]] for (int d = 0; d < VECTOR; d++) sums[i][j] += a[i][d] * b[j][d];
}
#endif

#if TEAM > 1
shared sum_t partials[TILE_M * TILE_N][THREADS];
#endif

void main() {
    int thread = int(gl_LocalInvocationIndex);
    int member = ALONG_K(B) ? thread % TEAM : thread / TEAMS;
    int id = group_index() * TEAMS + (ALONG_K(B) ? thread / TEAM : thread % TEAMS);
    // A team past the end repeats the last tile, because every thread must reach the barriers.
    Tile tile = locate_tile(min(id, args.tiles - 1));

    [[unroll]] for (int i = 0; i < TILE_M; i++)
        [[unroll]] for (int j = 0; j < TILE_N; j++) sums[i][j] = sum_t(0);
    int k = tile.k_start + member * STEP;
#if TEAM == THREADS
    // Rows are long here, and two steps at once keep more loads in flight.
    for (; k + (TEAM + 1) * STEP <= tile.k_end; k += 2 * TEAM * STEP) {
        accumulate(tile, k, false);
        accumulate(tile, k + TEAM * STEP, false);
    }
#endif
    for (; k + STEP <= tile.k_end; k += TEAM * STEP) accumulate(tile, k, false);
    if (k < tile.k_end) accumulate(tile, k, true);

#if TEAM > 1
    for (int half_team = TEAM / 2; half_team > 0; half_team /= 2) {
        if (member >= half_team && member < 2 * half_team)
            [[unroll]] for (int e = 0; e < TILE_M * TILE_N; e++)
                partials[e][thread] = sums[e / TILE_N][e % TILE_N];
        barrier();
        if (member < half_team)
            [[unroll]] for (int e = 0; e < TILE_M * TILE_N; e++)
                sums[e / TILE_N][e % TILE_N] +=
                    partials[e][thread + half_team * (ALONG_K(B) ? 1 : TEAMS)];
    }
#endif
    if (member > 0 || id >= args.tiles) return;
    [[unroll]] for (int i = 0; i < TILE_M; i++)
        [[unroll]] for (int j = 0; j < TILE_N; j += RUN) {
            Run run;
            [[unroll]] for (int e = 0; e < RUN; e++) run.at[e] = sums[i][j + e];
            store_run(tile, tile.row + i, tile.column + j, run);
        }
}
