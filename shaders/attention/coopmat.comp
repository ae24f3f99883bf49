#version 460
#extension GL_GOOGLE_include_directive : require
// Attention on subgroup-scope cooperative matrices. A workgroup owns TILE_ROWS rows, and walks the
// keys and values in blocks through shared memory. Each subgroup keeps ROW_FRAGMENTS fragments of
// those rows in registers: their queries, a block's scores, and the output's accumulators.
// Defines: MMA_*; those of quads.glsl; STAGES (blocks in shared memory). NVIDIA's driver keeps
// these arrays in registers only if their loops are written out, so the counts are literals:
//   ROW_, SCORE_, VALUE_FRAGMENTS   in a subgroup's rows, a block's scores and a value
//   KEY_, BLOCK_ITERATIONS          of MMA_K, in a key and in a block
//   Q_, K_, V_LOADS                 a thread's vectors of the tile's queries, and of a block
#include "attention/work.glsl"
#include "attention/softmax.glsl"

// ---- Shared memory ----

// An odd pitch, in vectors, puts the lines of a fragment in different banks.
#define VECTORS(operand) \
    ((operand == V ? VALUE_FRAGMENTS * MMA_N : KEY_ITERATIONS * MMA_K) / VECTOR)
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

FRAGMENT_A(IN_T) queries[ROW_FRAGMENTS][KEY_ITERATIONS];

void multiply_keys(int stage, const int j) {
    FRAGMENT_C(f32) products[ROW_FRAGMENTS];
    FRAGMENT_B(IN_T) keys;
    EACH_FRAGMENT(products[i] = ZERO_ACC)
    REPEAT(KEY_ITERATIONS, d, {
        coopMatLoad(keys, storage, slot(K, stage, j * MMA_N, d * MMA_K), PITCH(K), COLUMN_MAJOR);
        EACH_FRAGMENT(products[i] = coopMatMulAdd(queries[i][d], keys, products[i]))
    })
    EACH_FRAGMENT(hold(products[i]); EACH_HELD(HELD_ACC, SCORE = held[h][e]))
}

void add_values(int stage, const int iteration) {
    FRAGMENT_A(IN_T) weights[ROW_FRAGMENTS];
    FRAGMENT_B(IN_T) values;
    EACH_FRAGMENT(hold_weights(i, iteration, 1); weights[i] = as_operand())
    REPEAT(VALUE_FRAGMENTS, j, {
        coopMatLoad(values, storage, slot(V, stage, iteration * MMA_K, j * MMA_N), PITCH(V),
                    ROW_MAJOR);
        EACH_FRAGMENT(acc[i][j] = coopMatMulAdd(weights[i], values, acc[i][j]))
    })
}

// ---- The walk ----

void load_queries() {
    PREFETCH(Q, work.first_row)
    STASH(Q, 0)
    barrier();
    EACH_FRAGMENT(REPEAT(KEY_ITERATIONS, d, {
        int at = slot(Q, 0, FIRST_ROW(i), d * MMA_K);
        coopMatLoad(queries[i][d], storage, at, PITCH(Q), ROW_MAJOR);
    }))
    barrier();
}

void main() {
    locate_work();
    PREFETCH(K, work.first_key)
    PREFETCH(V, work.first_key)
    load_queries();
    begin_rows();

    STASH(K, 0)
    STASH(V, 0)
    int stage = 0;
    [[dont_unroll]] for (int key = work.first_key; key < work.end_key; key += TILE_KEYS) {
        barrier();
        PREFETCH(K, key + TILE_KEYS)
        PREFETCH(V, key + TILE_KEYS)
        REPEAT(SCORE_FRAGMENTS, j, multiply_keys(stage, j))
        finish_scores(key);
        EACH_FRAGMENT(update_maxima(i))
        REPEAT(BLOCK_ITERATIONS, iteration, add_values(stage, iteration))
        if (STAGES == 1) barrier();
        else stage ^= 1;
        STASH(K, stage)
        STASH(V, stage)
    }
    EACH_FRAGMENT(store_rows(i))
}
