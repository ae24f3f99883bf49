// The softmax of the kernels on matrix units, whose rows stay in their subgroups' registers.
// Defines: those of quads.glsl; ROW_, SCORE_ and VALUE_FRAGMENTS, as in blocks.glsl.
#include "core/matrices.glsl"
#include "core/repeat.glsl"
#include "attention/quads.glsl"

#define EACH_FRAGMENT(statement) REPEAT(ROW_FRAGMENTS, i, statement)
#define EACH_ROW(statement) EACH_FRAGMENT(REPEAT(HELD_ROWS, h, statement))
#define EACH_SCORE(statement) REPEAT(SCORE_FRAGMENTS, j, REPEAT(HELD_ACC, e, statement))
#define SCORE scores[i][h][j * HELD_ACC + e]
#define OWN_COLUMN (j * MMA_N + HELD_COLUMN(e))
#define FIRST_ROW(i) ((int(gl_SubgroupID) * ROW_FRAGMENTS + (i)) * MMA_M)
#define OWN_ROW (work.first_row + FIRST_ROW(i) + HELD_ROW(h))

const FRAGMENT_C(f32) ZERO_ACC = FRAGMENT_C(f32)(0);
FRAGMENT_C(f32) acc[ROW_FRAGMENTS][VALUE_FRAGMENTS];
float scores[ROW_FRAGMENTS][HELD_ROWS][TILE_KEYS / 4];
// A total covers only this thread's keys until the end.
float row_max[ROW_FRAGMENTS][HELD_ROWS], total[ROW_FRAGMENTS][HELD_ROWS];

void begin_rows() {
    EACH_ROW(row_max[i][h] = HIDDEN; total[i][h] = 0)
    EACH_FRAGMENT(REPEAT(VALUE_FRAGMENTS, j, acc[i][j] = ZERO_ACC))
}

bool is_at_edge(int first_key) {
    return first_key + TILE_KEYS > min(key_limit(work.first_row), work.end_key);
}

// Turns the products of queries and keys into scores.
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

// Updates each row's running maximum, and rescales its accumulators to match.
void update_maxima(const int i) {
    REPEAT(HELD_ROWS, h, {
        float new_max = row_max[i][h];
        EACH_SCORE(new_max = max(new_max, SCORE))
        OVER_QUAD(max, new_max);
        float factor = update_max(row_max[i][h], new_max);
        total[i][h] *= factor;
        REPEAT(HELD_ACC, e, held[h][e] = factor)
    })
    FRAGMENT_C(f32) factors = as_accumulator();
    REPEAT(VALUE_FRAGMENTS, j, acc[i][j] = acc[i][j] * factors)
}

// Computes the softmax weights of one iteration's MMA_K keys, whose scores still lack `factor`.
void hold_weights(const int i, const int iteration, float factor) {
    EACH_HELD(HELD_WEIGHTS, {
        float shift = -shift_for(row_max[i][h]);
        held[h][e] = power(scores[i][h][iteration * HELD_WEIGHTS + e] * factor + shift);
        total[i][h] += held[h][e];
    })
}

float add(float a, float b) { return a + b; }

void store_rows(const int i) {
    Result results[HELD_ROWS];
    REPEAT(HELD_ROWS, h, {
        OVER_QUAD(add, total[i][h]);
        results[h] = begin_result(OWN_ROW, row_max[i][h], total[i][h], HELD_COLUMN(0) == 0);
    })
    REPEAT(VALUE_FRAGMENTS, j, {
        hold(acc[i][j]);
        EACH_HELD(HELD_ACC, if (e % 2 == 0 && OWN_ROW < ROWS)
                  store_pair(results[h], OWN_COLUMN, held[h][e], held[h][e | 1]))
    })
}
