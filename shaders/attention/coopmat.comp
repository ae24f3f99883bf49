#version 460
#extension GL_GOOGLE_include_directive : require
// Attention on subgroup-scope cooperative matrices. A workgroup owns TILE_ROWS rows, and walks the
// keys and values in blocks through shared memory. Each subgroup keeps ROW_FRAGMENTS fragments of
// those rows in registers: their queries, a block's scores, and the output's accumulators.
#include "attention/blocks.glsl"

DECLARE_TILE(queries)

void multiply_keys(int stage, const int j) { MULTIPLY_LINES(scores, queries, K, stage, j) }

void add_values(int stage, const int iteration) {
    ADD_LINES(acc, hold_weights(i, iteration, 1), V, stage, iteration)
}

void main() {
    if (!locate_work()) return;
    PREFETCH(K, K, work.first_key)
    PREFETCH(V, V, work.first_key)
    LOAD_TILE(queries, Q)
    begin_rows();

    STASH(K, 0)
    STASH(V, 0)
    int stage = 0;
    [[dont_unroll]] for (int key = work.first_key; key < work.end_key; key += TILE_KEYS) {
        barrier();
        PREFETCH(K, K, key + TILE_KEYS)
        PREFETCH(V, V, key + TILE_KEYS)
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
