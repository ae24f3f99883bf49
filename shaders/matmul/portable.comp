#version 460
#extension GL_GOOGLE_include_directive : require
// The product in plain arithmetic, for any dtype. A workgroup owns a TILE_M x TILE_N tile of C, and
// each thread PART_M x PART_N of its accumulators, in 4 x 4 blocks spread over the tile. Shared
// memory holds the operands as ACC_T, K-major, so that four rows or columns are one read.
#include "matmul/product.glsl"
#include "matmul/operands.glsl"
#include "matmul/epilogue.glsl"
#define ITERATION_K 1
#include "matmul/pipeline.glsl"

const int THREADS_M = TILE_M / PART_M, THREADS_N = TILE_N / PART_N;
// The padding spreads a transposing write over the banks.
#define PITCH(operand) (EXTENT(operand) + (ALONG_K(operand) ? RUN : 0))
const int STAGE_SIZE = TILE_K * (PITCH(A) + PITCH(B));

shared acc_t slices[STAGES * STAGE_SIZE];
acc_t acc[PART_M][PART_N];

int slot(const int operand, int stage, int k, int row) {
    return stage * STAGE_SIZE + (operand == A ? 0 : TILE_K * PITCH(A)) + k * PITCH(operand) + row;
}

// Threads go in blocks of 4 x 8, so that a subgroup reads few distinct values.
int own_row(int i) {
    uint thread = gl_LocalInvocationIndex;
    uint place = thread / 32 / (THREADS_N / 8) * 4 + thread / 8 % 4;
    return (int(place) + i / RUN * THREADS_M) * RUN + i % RUN;
}

int own_column(int j) {
    uint thread = gl_LocalInvocationIndex;
    uint place = thread / 32 % (THREADS_N / 8) * 8 + thread % 8;
    return (int(place) + j / RUN * THREADS_N) * RUN + j % RUN;
}

void stash(const int operand, int stage, int line, int vector, uvec4 bytes) {
    [[unroll]] for (int i = 0; i < VECTOR; i++) {
        int along = vector * VECTOR + i;
        int at = ALONG_K(operand) ? slot(operand, stage, along, line)
                                  : slot(operand, stage, line, along);
        slices[at] = acc_t(LANE(IN_T, bytes, i));
    }
}

acc_t a[PART_M], b[PART_N], next_a[PART_M], next_b[PART_N];

void read_operands(int stage, int k) {
    [[unroll]] for (int i = 0; i < PART_M; i++) next_a[i] = slices[slot(A, stage, k, own_row(i))];
    [[unroll]] for (int j = 0; j < PART_N; j++)
        next_b[j] = slices[slot(B, stage, k, own_column(j))];
}

void begin_iteration() {
    a = next_a;
    b = next_b;
}

void multiply_operands(const int half_index) {
    [[unroll]] for (int i = 0; i < PART_M; i++) if (2 * i / PART_M == half_index)
        [[unroll]] for (int j = 0; j < PART_N; j++) acc[i][j] += a[i] * b[j];
}

void main() {
    Tile tile = locate_tile(group_index());
    [[unroll]] for (int i = 0; i < PART_M; i++)
        [[unroll]] for (int j = 0; j < PART_N; j++) acc[i][j] = acc_t(0);
    walk(tile);

    // The loop stays rolled and picks its accumulators by comparison, so that the epilogue is
    // compiled once for a row while the accumulators stay in registers.
    [[dont_unroll]] for (int row = 0; row < PART_M; row++)
        [[unroll]] for (int j = 0; j < PART_N; j += RUN) {
            Run run;
            [[unroll]] for (int e = 0; e < RUN; e++) {
                run.at[e] = acc[0][j + e];
                // With a branch, LLVM would index the accumulators, and so keep them in memory.
                [[unroll]] for (int i = 1; i < PART_M; i++) {
                    acc_t own = acc[i][j + e], earlier = run.at[e];
                    run.at[e] = i == row ? own : earlier;
                }
            }
            store_run(tile, tile.row + own_row(row), tile.column + own_column(j), run);
        }
}
