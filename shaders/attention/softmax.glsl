// The softmax of the kernels on matrix units, whose rows stay in their subgroups' registers.
// Defines: those of quads.glsl; ROW_, SCORE_ and VALUE_FRAGMENTS, as in coopmat.comp.
#include "core/matrices.glsl"
#include "core/repeat.glsl"
#include "attention/quads.glsl"

#define EACH_FRAGMENT(statement) REPEAT(ROW_FRAGMENTS, i, statement)
#define EACH_ROW(statement) EACH_FRAGMENT(REPEAT(HELD_ROWS, h, statement))
#define EACH_SCORE(statement) REPEAT(SCORE_FRAGMENTS, j, REPEAT(HELD_SUMS, e, statement))
#define SCORE scores[i][h][j * HELD_SUMS + e]
#define OWN_COLUMN (j * MMA_N + HELD_COLUMN(e))
#define FIRST_ROW(i) ((int(gl_SubgroupID) * ROW_FRAGMENTS + (i)) * MMA_M)
#define OWN_ROW (work.first_row + FIRST_ROW(i) + HELD_ROW(h))

const FRAGMENT_C(f32) NO_SUMS = FRAGMENT_C(f32)(0);
FRAGMENT_C(f32) sums[ROW_FRAGMENTS][VALUE_FRAGMENTS];
float scores[ROW_FRAGMENTS][HELD_ROWS][TILE_KEYS / 4];
// A total covers only this thread's keys until the end.
float best[ROW_FRAGMENTS][HELD_ROWS], total[ROW_FRAGMENTS][HELD_ROWS];

void begin_rows() {
    EACH_ROW(best[i][h] = HIDDEN; total[i][h] = 0)
    EACH_FRAGMENT(REPEAT(VALUE_FRAGMENTS, j, sums[i][j] = NO_SUMS))
}

bool is_at_edge(int first_key) {
    return first_key + TILE_KEYS > min(key_limit(work.first_row), work.end_key);
}

// From the products of queries and keys.
void finish_scores(int first_key) {
    EACH_ROW({
        index mask_row = mask_offset(OWN_ROW);
        EACH_SCORE(SCORE = score_of(SCORE, mask_row, first_key + OWN_COLUMN))
    })
    if (is_at_edge(first_key)) EACH_ROW({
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

// Those of one step of MMA_K keys, whose scores still lack this factor.
void hold_weights(const int i, const int step, float factor) {
    EACH_HELD(HELD_WEIGHTS, {
        float shift = -shift_for(best[i][h]);
        held[h][e] = power(scores[i][h][step * HELD_WEIGHTS + e] * factor + shift);
        total[i][h] += held[h][e];
    })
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
