#version 460
#extension GL_GOOGLE_include_directive : require
// Attention on subgroup-scope cooperative matrices. A workgroup owns TILE_ROWS rows, and walks the
// keys and values in blocks through shared memory. Each subgroup keeps ROW_FRAGMENTS fragments of
// those rows in registers: their queries, a block's scores, and the sums of values.
// Defines: MMA_*; IN_QUADS; STAGES (blocks in shared memory); the fragments in a subgroup's rows
// (ROW_FRAGMENTS), in a block's scores (SCORE_FRAGMENTS) and in a value (VALUE_FRAGMENTS); the steps
// of MMA_K in a key (KEY_STEPS) and in a block (BLOCK_STEPS).
#include "attention/work.glsl"
#include "common/matrices.glsl"
#include "common/repeat.glsl"
#include "attention/quads.glsl"

#define EACH(i, count) UNROLL_TILE for (int i = 0; i < count; i++)
#define EACH_ROW EACH(i, ROW_FRAGMENTS) EACH(h, HELD_ROWS)
#define FIRST_ROW(i) ((int(gl_SubgroupID) * ROW_FRAGMENTS + (i)) * MMA_M)
#define OWN_ROW (work.first_row + FIRST_ROW(i) + HELD_ROW(h))

// ---- Shared memory ----

// An odd pitch, in vectors, puts the lines of a fragment in different banks.
#define VECTORS(operand) ((operand == V ? VALUE_FRAGMENTS * MMA_N : KEY_STEPS * MMA_K) / VECTOR)
#define PITCH(operand) (VECTORS(operand) | 1)
#define LINES(operand) (operand == Q ? TILE_ROWS : TILE_KEYS)
#define LOADS(operand) CEIL_DIV(LINES(operand) * VECTORS(operand), THREADS)
const int STAGE_SIZE = TILE_KEYS * (PITCH(K) + PITCH(V));
shared uvec4 storage[MAX(STAGES * STAGE_SIZE, TILE_ROWS * PITCH(Q))];

int slot(const int operand, int stage, int line, int column) {
    return stage * STAGE_SIZE + (operand == V ? TILE_KEYS * PITCH(K) : 0) + line * PITCH(operand) +
           column / VECTOR;
}

uvec4 in_flight[3][MAX(LOADS(Q), MAX(LOADS(K), LOADS(V)))];

#define EACH_LOAD(operand, statement)                                                           \
    EACH(load, LOADS(operand)) {                                                                \
        uint id = load * THREADS + gl_LocalInvocationIndex;                                     \
        int line = int(id / VECTORS(operand)), column = int(id % VECTORS(operand)) * VECTOR;    \
        if (LINES(operand) * VECTORS(operand) % THREADS == 0 || line < LINES(operand)) statement; \
    }
#define PREFETCH(operand, first) \
    EACH_LOAD(operand, in_flight[operand][load] = fetch(operand, (first) + line, column))
#define STASH(operand, stage) \
    EACH_LOAD(operand, storage[slot(operand, stage, line, column)] = in_flight[operand][load])

// ---- A block ----

const FRAGMENT_C(f32) NO_SUMS = FRAGMENT_C(f32)(0);
FRAGMENT_A(IN_T) queries[ROW_FRAGMENTS][KEY_STEPS];
FRAGMENT_C(f32) sums[ROW_FRAGMENTS][VALUE_FRAGMENTS];
float scores[ROW_FRAGMENTS][HELD_ROWS][TILE_KEYS / 4];
// A total covers only this thread's keys until the end.
float best[ROW_FRAGMENTS][HELD_ROWS], total[ROW_FRAGMENTS][HELD_ROWS];

void multiply_keys(int stage, int j) {
    FRAGMENT_C(f32) products[ROW_FRAGMENTS];
    FRAGMENT_B(IN_T) keys;
    EACH(i, ROW_FRAGMENTS) products[i] = NO_SUMS;
    REPEAT(KEY_STEPS, d, {
        coopMatLoad(keys, storage, slot(K, stage, j * MMA_N, d * MMA_K), PITCH(K), COLUMN_MAJOR);
        EACH(i, ROW_FRAGMENTS) products[i] = coopMatMulAdd(queries[i][d], keys, products[i]);
    })
    EACH(i, ROW_FRAGMENTS) {
        HeldSums held = hold(products[i]);
        EACH(h, HELD_ROWS) EACH(e, MMA_N / 4) scores[i][h][j * MMA_N / 4 + e] = held[h][e];
    }
}

void score_block(int stage, int first_key) {
    REPEAT(SCORE_FRAGMENTS, j, multiply_keys(stage, j))
    EACH_ROW {
        index mask_row = mask_offset(OWN_ROW);
        EACH(e, TILE_KEYS / 4)
            scores[i][h][e] = score_of(scores[i][h][e], mask_row, first_key + HELD_COLUMN(e));
    }
    if (first_key + TILE_KEYS > min(key_limit(work.first_row), work.end_key)) EACH_ROW {
        int limit = min(key_limit(OWN_ROW), work.end_key) - first_key;
        EACH(e, TILE_KEYS / 4) scores[i][h][e] = HELD_COLUMN(e) < limit ? scores[i][h][e] : HIDDEN;
    }
}

// Rescales what has been summed to the best scores so far.
void raise_bests(int i) {
    float factors[HELD_ROWS];
    EACH(h, HELD_ROWS) {
        float rival = scores[i][h][0];
        EACH(e, TILE_KEYS / 4) rival = max(rival, scores[i][h][e]);
        OVER_QUAD(max, rival);
        factors[h] = raise_best(best[i][h], rival);
        total[i][h] *= factors[h];
    }
    FRAGMENT_C(f32) factor = along_rows(factors);
    REPEAT(VALUE_FRAGMENTS, j, sums[i][j] = sums[i][j] * factor)
}

void add_values(int stage, int step) {
    FRAGMENT_A(IN_T) weights[ROW_FRAGMENTS];
    FRAGMENT_B(IN_T) values;
    EACH(i, ROW_FRAGMENTS) {
        HeldOperand held;
        EACH(h, HELD_ROWS) EACH(e, MMA_K / 4) {
            held[h][e] = power(scores[i][h][step * MMA_K / 4 + e] - shift_for(best[i][h]));
            total[i][h] += held[h][e];
        }
        weights[i] = as_operand(held);
    }
    REPEAT(VALUE_FRAGMENTS, j, {
        coopMatLoad(values, storage, slot(V, stage, step * MMA_K, j * MMA_N), PITCH(V), ROW_MAJOR);
        EACH(i, ROW_FRAGMENTS) sums[i][j] = coopMatMulAdd(weights[i], values, sums[i][j]);
    })
}

// ---- The walk ----

void load_queries() {
    PREFETCH(Q, work.first_row)
    STASH(Q, 0)
    barrier();
    EACH(i, ROW_FRAGMENTS) REPEAT(KEY_STEPS, d, {
        int at = slot(Q, 0, FIRST_ROW(i), d * MMA_K);
        coopMatLoad(queries[i][d], storage, at, PITCH(Q), ROW_MAJOR);
    })
    barrier();
}

float add(float a, float b) { return a + b; }

void store_fragment(Result results[HELD_ROWS], int i, int j) {
    HeldSums held = hold(sums[i][j]);
    EACH(h, HELD_ROWS) if (OWN_ROW < ROWS) EACH(pair, MMA_N / 8)
        store_pair(results[h], j * MMA_N + HELD_COLUMN(2 * pair), held[h][2 * pair],
                   held[h][2 * pair + 1]);
}

void store_rows(int i) {
    Result results[HELD_ROWS];
    EACH(h, HELD_ROWS) {
        OVER_QUAD(add, total[i][h]);
        results[h] = begin_result(OWN_ROW, best[i][h], total[i][h], HELD_COLUMN(0) == 0);
    }
    REPEAT(VALUE_FRAGMENTS, j, store_fragment(results, i, j))
}

void main() {
    locate_work();
    PREFETCH(K, work.first_key)
    PREFETCH(V, work.first_key)
    load_queries();
    EACH_ROW best[i][h] = HIDDEN, total[i][h] = 0;
    EACH(i, ROW_FRAGMENTS) REPEAT(VALUE_FRAGMENTS, j, sums[i][j] = NO_SUMS)

    int stage = 0;
#if ORDER == 0
    [[dont_unroll]] for (int key = work.first_key; key < work.end_key; key += TILE_KEYS) {
        if (STAGES == 1) barrier();
        STASH(K, stage)
        STASH(V, stage)
        barrier();
        PREFETCH(K, key + TILE_KEYS)
        PREFETCH(V, key + TILE_KEYS)
        score_block(stage, key);
        REPEAT(ROW_FRAGMENTS, i, raise_bests(i))
        REPEAT(BLOCK_STEPS, step, add_values(stage, step))
        stage ^= STAGES - 1;
    }
#elif ORDER == 1
    STASH(K, 0)
    STASH(V, 0)
    [[dont_unroll]] for (int key = work.first_key; key < work.end_key; key += TILE_KEYS) {
        PREFETCH(K, key + TILE_KEYS)
        barrier();
        score_block(stage, key);
        if (STAGES == 1) barrier();
        STASH(K, (stage ^ (STAGES - 1)))
        PREFETCH(V, key + TILE_KEYS)
        REPEAT(ROW_FRAGMENTS, i, raise_bests(i))
        REPEAT(BLOCK_STEPS, step, add_values(stage, step))
        stage ^= STAGES - 1;
        if (STAGES == 1) barrier();
        STASH(V, stage)
    }
#endif
    REPEAT(ROW_FRAGMENTS, i, store_rows(i))
}
