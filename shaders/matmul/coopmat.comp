#version 460
#extension GL_GOOGLE_include_directive : require
// The product on subgroup-scope cooperative matrices, fed through shared memory.
#include "matmul/product.glsl"
#include "core/matrices.glsl"
#include "matmul/operands.glsl"
#define ITERATION_K MMA_K
#include "matmul/pipeline.glsl"

// An odd pitch, in vectors, puts the lines of a fragment in different banks.
#define PITCH(operand) (LINE_VECTORS(operand) | 1)
const int A_SIZE = LINES(A) * PITCH(A), STAGE_SIZE = A_SIZE + LINES(B) * PITCH(B);
#define STORAGE_SIZE (STAGES * STAGE_SIZE)
#include "matmul/fragments.glsl"

int slot(const int operand, int stage, int line, int vector) {
    return stage * STAGE_SIZE + (operand == A ? 0 : A_SIZE) + line * PITCH(operand) + vector;
}

int fragment_slot(const int operand, int stage, int row, int k) {
    return ALONG_K(operand) ? slot(operand, stage, row, k / VECTOR)
                            : slot(operand, stage, k, row / VECTOR);
}

void stash(const int operand, int stage, int line, int vector, uvec4 bytes) {
    storage[slot(operand, stage, line, vector)] = vector_t(bytes);
}

FRAGMENT_A(IN_T) a[FRAGMENTS_M], next_a[FRAGMENTS_M];
FRAGMENT_B(IN_T) b[FRAGMENTS_N], next_b[FRAGMENTS_N];

void read_operands(int stage, int k) {
    UNROLL_TILE for (int i = 0; i < FRAGMENTS_M; i++)
        coopMatLoad(next_a[i], storage, fragment_slot(A, stage, own_row() + i * MMA_M, k), PITCH(A),
                    ALONG_K(A) ? ROW_MAJOR : COLUMN_MAJOR);
    UNROLL_TILE for (int j = 0; j < FRAGMENTS_N; j++)
        coopMatLoad(next_b[j], storage, fragment_slot(B, stage, own_column() + j * MMA_N, k),
                    PITCH(B), ALONG_K(B) ? COLUMN_MAJOR : ROW_MAJOR);
}

void begin_iteration() {
    a = next_a;
    b = next_b;
}

void multiply_operands(const int half_index) {
    UNROLL_TILE for (int j = 0; j < FRAGMENTS_N; j++) if (2 * j / FRAGMENTS_N == half_index)
        UNROLL_TILE for (int i = 0; i < FRAGMENTS_M; i++)
            acc[i][j] = coopMatMulAdd(a[i], b[j], acc[i][j]);
}

void main() {
    Tile tile = locate_tile(group_index());
    FOR_EACH_ACC acc[i][j] = FRAGMENT_C(ACC_T)(0);
    walk(tile);
    store_acc(tile);
}
