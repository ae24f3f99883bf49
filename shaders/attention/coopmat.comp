#version 460
#extension GL_GOOGLE_include_directive : require
// Attention on subgroup-scope cooperative matrices. A workgroup owns TILE_ROWS rows, and walks the
// keys and values in blocks through shared memory. Each subgroup keeps ROW_FRAGMENTS fragments of
// those rows in registers: their queries, a block's scores, and the sums of values.
// Defines: MMA_*; those of quads.glsl; STAGES (blocks in shared memory). NVIDIA's driver keeps
// these arrays in registers only if their loops are written out, so the counts are literals:
//   ROW_, SCORE_, VALUE_FRAGMENTS   in a subgroup's rows, a block's scores and a value
//   KEY_, BLOCK_STEPS               of MMA_K, in a key and in a block
//   Q_, K_, V_LOADS                 a thread's vectors of the tile's queries, and of a block
#include "attention/work.glsl"
#include "common/matrices.glsl"
#include "common/repeat.glsl"
#include "attention/quads.glsl"

#define EACH_FRAGMENT(statement) REPEAT(ROW_FRAGMENTS, i, statement)
#define EACH_ROW(statement) EACH_FRAGMENT(REPEAT(HELD_ROWS, h, statement))
#define EACH_SCORE(statement) REPEAT(SCORE_FRAGMENTS, j, REPEAT(HELD_SUMS, e, statement))
#define SCORE scores[i][h][j * HELD_SUMS + e]
#define OWN_COLUMN (j * MMA_N + HELD_COLUMN(e))
#define FIRST_ROW(i) ((int(gl_SubgroupID) * ROW_FRAGMENTS + (i)) * MMA_M)
#define OWN_ROW (work.first_row + FIRST_ROW(i) + HELD_ROW(h))

// ---- Shared memory ----

// An odd pitch, in vectors, puts the lines of a fragment in different banks.
#define VECTORS(operand) ((operand == V ? VALUE_FRAGMENTS * MMA_N : KEY_STEPS * MMA_K) / VECTOR)
#define PITCH(operand) (VECTORS(operand) | 1)
#define LINES(operand) (operand == Q ? TILE_ROWS : TILE_KEYS)
const int STAGE_SIZE = TILE_KEYS * (PITCH(K) + PITCH(V));
shared uvec4 storage[MAX(STAGES * STAGE_SIZE, TILE_ROWS * PITCH(Q))];

int slot(const int operand, int stage, int line, int column) {
    return stage * STAGE_SIZE + (operand == V ? TILE_KEYS * PITCH(K) : 0) + line * PITCH(operand) +
           column / VECTOR;
}

uvec4 Q_in_flight[Q_LOADS], K_in_flight[K_LOADS], V_in_flight[V_LOADS];

#define NUMBER (load * THREADS + gl_LocalInvocationIndex)
#define LINE_OF(operand) int(NUMBER / VECTORS(operand))
#define COLUMN_OF(operand) (int(NUMBER % VECTORS(operand)) * VECTOR)
#define IN_FLIGHT(operand) operand##_in_flight[load]
#define EACH_LOAD(operand, statement)                                                  \
    REPEAT(operand##_LOADS, load,                                                      \
           if (operand##_LOADS * THREADS == LINES(operand) * VECTORS(operand) ||       \
               LINE_OF(operand) < LINES(operand)) statement)
#define PREFETCH(operand, first) \
    EACH_LOAD(operand, IN_FLIGHT(operand) =  \
              fetch(operand, first + LINE_OF(operand), COLUMN_OF(operand)))
#define STASH(operand, stage) \
    EACH_LOAD(operand, storage[slot(operand, stage, LINE_OF(operand), COLUMN_OF(operand))] = \
              IN_FLIGHT(operand))

// ---- A block ----

const FRAGMENT_C(f32) NO_SUMS = FRAGMENT_C(f32)(0);
FRAGMENT_A(IN_T) queries[ROW_FRAGMENTS][KEY_STEPS];
FRAGMENT_C(f32) sums[ROW_FRAGMENTS][VALUE_FRAGMENTS];
float scores[ROW_FRAGMENTS][HELD_ROWS][TILE_KEYS / 4];
// A total covers only this thread's keys until the end.
float best[ROW_FRAGMENTS][HELD_ROWS], total[ROW_FRAGMENTS][HELD_ROWS];

void multiply_keys(int stage, const int j) {
    FRAGMENT_C(f32) products[ROW_FRAGMENTS];
    FRAGMENT_B(IN_T) keys;
    EACH_FRAGMENT(products[i] = NO_SUMS)
    REPEAT(KEY_STEPS, d, {
        coopMatLoad(keys, storage, slot(K, stage, j * MMA_N, d * MMA_K), PITCH(K), COLUMN_MAJOR);
        EACH_FRAGMENT(products[i] = coopMatMulAdd(queries[i][d], keys, products[i]))
    })
    EACH_FRAGMENT(hold(products[i]); EACH_HELD(HELD_SUMS, SCORE = held[h][e]))
}

void score_block(int stage, int first_key) {
    REPEAT(SCORE_FRAGMENTS, j, multiply_keys(stage, j))
    EACH_ROW({
        index mask_row = mask_offset(OWN_ROW);
        EACH_SCORE(SCORE = score_of(SCORE, mask_row, first_key + OWN_COLUMN))
    })
    if (first_key + TILE_KEYS > min(key_limit(work.first_row), work.end_key)) EACH_ROW({
        int limit = min(key_limit(OWN_ROW), work.end_key) - first_key;
        EACH_SCORE(SCORE = OWN_COLUMN < limit ? SCORE : HIDDEN)
    })
}

// Rescales what has been summed to the best scores so far.
void raise_bests(const int i) {
    REPEAT(HELD_ROWS, h, {
        float rival = best[i][h];
        EACH_SCORE(rival = max(rival, SCORE))
        OVER_QUAD(max, rival);
        float factor = raise_best(best[i][h], rival);
        total[i][h] *= factor;
        REPEAT(HELD_SUMS, e, held[h][e] = factor)
    })
    FRAGMENT_C(f32) factors = as_sums();
    REPEAT(VALUE_FRAGMENTS, j, sums[i][j] = sums[i][j] * factors)
}

void add_values(int stage, const int step) {
    FRAGMENT_A(IN_T) weights[ROW_FRAGMENTS];
    FRAGMENT_B(IN_T) values;
    EACH_FRAGMENT({
        EACH_HELD(HELD_WEIGHTS, {
            held[h][e] = power(scores[i][h][step * HELD_WEIGHTS + e] - shift_for(best[i][h]));
            total[i][h] += held[h][e];
        })
        weights[i] = as_operand();
    })
    REPEAT(VALUE_FRAGMENTS, j, {
        coopMatLoad(values, storage, slot(V, stage, step * MMA_K, j * MMA_N), PITCH(V), ROW_MAJOR);
        EACH_FRAGMENT(sums[i][j] = coopMatMulAdd(weights[i], values, sums[i][j]))
    })
}

// ---- The walk ----

void load_queries() {
    PREFETCH(Q, work.first_row)
    STASH(Q, 0)
    barrier();
    EACH_FRAGMENT(REPEAT(KEY_STEPS, d, {
        int at = slot(Q, 0, FIRST_ROW(i), d * MMA_K);
        coopMatLoad(queries[i][d], storage, at, PITCH(Q), ROW_MAJOR);
    }))
    barrier();
}

float add(float a, float b) { return a + b; }

void store_rows(const int i) {
    Result results[HELD_ROWS];
    REPEAT(HELD_ROWS, h, {
        OVER_QUAD(add, total[i][h]);
        results[h] = begin_result(OWN_ROW, best[i][h], total[i][h], HELD_COLUMN(0) == 0);
    })
    REPEAT(VALUE_FRAGMENTS, j, {
        hold(sums[i][j]);
        EACH_HELD(HELD_SUMS, if (e % 2 == 0 && OWN_ROW < ROWS)
                  store_pair(results[h], OWN_COLUMN, held[h][e], held[h][e | 1]))
    })
}

void main() {
    locate_work();
    PREFETCH(K, work.first_key)
    PREFETCH(V, work.first_key)
    load_queries();
    EACH_ROW(best[i][h] = HIDDEN; total[i][h] = 0)
    EACH_FRAGMENT(REPEAT(VALUE_FRAGMENTS, j, sums[i][j] = NO_SUMS))

    STASH(K, 0)
    STASH(V, 0)
    int stage = 0;
    [[dont_unroll]] for (int key = work.first_key; key < work.end_key; key += TILE_KEYS) {
        barrier();
        PREFETCH(K, key + TILE_KEYS)
        PREFETCH(V, key + TILE_KEYS)
        score_block(stage, key);
        EACH_FRAGMENT(raise_bests(i))
        REPEAT(BLOCK_STEPS, step, add_values(stage, step))
        if (STAGES == 1) barrier();
        else stage ^= 1;
        STASH(K, stage)
        STASH(V, stage)
    }
    EACH_FRAGMENT(store_rows(i))
}
