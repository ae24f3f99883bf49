#version 460
#extension GL_GOOGLE_include_directive : require
// The product on subgroup-scope cooperative matrices. A workgroup owns a TILE_M x TILE_N tile of C,
// and each subgroup a PART_M x PART_N block of it. Where a fragment keeps its elements is unknown,
// so the sums pass through shared memory on their way to the epilogue.
#include "matmul/product.glsl"
#include "common/matrices.glsl"
#include "matmul/operands.glsl"
#include "matmul/epilogue.glsl"
#include "matmul/pipeline.glsl"

#if VECTOR_BYTES == 16
#define vector_t uvec4
#else
#define vector_t uvec2
#endif
const int VECTOR_WORDS = VECTOR_BYTES / 4;
const int FRAGMENTS_M = PART_M / MMA_M, FRAGMENTS_N = PART_N / MMA_N;

// An odd pitch, in vectors, puts the lines of a fragment in different banks.
#define PITCH(operand) (LINE_VECTORS(operand) | 1)
const int A_SIZE = LINES(A) * PITCH(A), STAGE_SIZE = A_SIZE + LINES(B) * PITCH(B);

// Each subgroup passes on MMA_M x STRIP sums at a time.
const int STRIP = PART_N % 32 == 0 ? MAX(32, MMA_N) : MMA_N;
const int STRIP_PITCH = (STRIP + RUN) / VECTOR_WORDS, STRIP_SIZE = MMA_M * STRIP_PITCH;

shared vector_t storage[MAX(STAGES * STAGE_SIZE, THREADS / SUBGROUP_SIZE * STRIP_SIZE)];
FRAGMENT_C(SUM_T) sums[FRAGMENTS_M][FRAGMENTS_N];

int own_row() { return int(gl_SubgroupID % (TILE_M / PART_M)) * PART_M; }
int own_column() { return int(gl_SubgroupID / (TILE_M / PART_M)) * PART_N; }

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

void multiply(int stage) {
    UNROLL_TILE for (int k = 0; k < TILE_K; k += MMA_K) {
        FRAGMENT_A(IN_T) a[FRAGMENTS_M];
        UNROLL_TILE for (int i = 0; i < FRAGMENTS_M; i++)
            coopMatLoad(a[i], storage, fragment_slot(A, stage, own_row() + i * MMA_M, k), PITCH(A),
                        ALONG_K(A) ? ROW_MAJOR : COLUMN_MAJOR);
        UNROLL_TILE for (int j = 0; j < FRAGMENTS_N; j++) {
            FRAGMENT_B(IN_T) b;
            coopMatLoad(b, storage, fragment_slot(B, stage, own_column() + j * MMA_N, k), PITCH(B),
                        ALONG_K(B) ? COLUMN_MAJOR : ROW_MAJOR);
            UNROLL_TILE for (int i = 0; i < FRAGMENTS_M; i++)
                sums[i][j] = coopMatMulAdd(a[i], b, sums[i][j]);
        }
    }
}

void store_strip(Tile tile, int start, int first_row, int first_column) {
    const uint ACROSS = STRIP / RUN, RUNS = MMA_M * ACROSS;
    UNROLL_TILE for (uint first = 0; first < RUNS; first += SUBGROUP_SIZE) {
        uint id = first + gl_SubgroupInvocationID;
        if (RUNS % SUBGROUP_SIZE != 0 && id >= RUNS) break;
        int row = int(id / ACROSS), column = int(id % ACROSS) * RUN;
        Run run;
        [[unroll]] for (int e = 0; e < RUN; e++) {
            int at = start + row * STRIP_PITCH + column / VECTOR_WORDS + e / VECTOR_WORDS;
            vector_t words = storage[at];
            run.at[e] = DECODE(SUM_T, uvec2(words[e % VECTOR_WORDS], 0));
        }
        store_run(tile, first_row + row, first_column + column, run);
    }
}

void main() {
    Tile tile = locate_tile(group_index());
    UNROLL_TILE for (int i = 0; i < FRAGMENTS_M; i++)
        UNROLL_TILE for (int j = 0; j < FRAGMENTS_N; j++) sums[i][j] = FRAGMENT_C(SUM_T)(0);
    walk(tile);

    // The loop stays rolled and picks its fragments by comparison, so that the epilogue is compiled
    // once while the sums stay in registers.
    const int STRIPS_N = PART_N / STRIP, PER_STRIP = STRIP / MMA_N;
    int start = int(gl_SubgroupID) * STRIP_SIZE;
    [[dont_unroll]] for (int strip = 0; strip < FRAGMENTS_M * STRIPS_N; strip++) {
        UNROLL_TILE for (int i = 0; i < FRAGMENTS_M; i++)
            UNROLL_TILE for (int j = 0; j < FRAGMENTS_N; j++)
                if (strip == i * STRIPS_N + j / PER_STRIP)
                    coopMatStore(sums[i][j], storage, start + j % PER_STRIP * MMA_N / VECTOR_WORDS,
                                 STRIP_PITCH, ROW_MAJOR);
        subgroup_barrier();
        store_strip(tile, start, tile.row + own_row() + strip / STRIPS_N * MMA_M,
                    tile.column + own_column() + strip % STRIPS_N * STRIP);
        subgroup_barrier();
    }
}
