#version 460
#extension GL_GOOGLE_include_directive : require
// Attention straight from memory, for a new token against a cache, and for whatever no other
// kernel takes. A workgroup owns a few rows. Each team of TEAM adjacent threads shares out the
// columns of its own keys, and keeps a softmax of its own; the teams meet only at the end.
#include "attention/work.glsl"

const int TEAMS = THREADS / TEAM, OWN_KEYS = TILE_KEYS / TEAMS, STRETCH = TEAM * VECTOR;
const int KEY_VECTORS = CEIL_DIV(KEY_SIZE, STRETCH), VALUE_VECTORS = CEIL_DIV(VALUE_SIZE, STRETCH);
const int SCORES = OWN_KEYS * TILE_ROWS;  // of a team, in a block
#define THREAD int(gl_LocalInvocationIndex)
#define MEMBER int(gl_LocalInvocationIndex % TEAM)
#define OWN_TEAM int(gl_LocalInvocationIndex / TEAM)
#define EACH_ROW EACH(r, TILE_ROWS)
#define EACH_ELEMENT(vectors) EACH(i, vectors) EACH(e, VECTOR)

// The padding spreads a team's reads over the banks.
shared acc_t exchange[MAX(SCORES, VECTOR)][THREADS + 1];
shared acc_t team_scores[TEAMS][SCORES], team_max[TILE_ROWS][TEAMS], team_total[TILE_ROWS][TEAMS];

acc_t query[TILE_ROWS][KEY_VECTORS][VECTOR], acc[TILE_ROWS][VALUE_VECTORS][VECTOR];
acc_t row_max[TILE_ROWS], total[TILE_ROWS];

// Each member adds up the parts of some of its team's products, and makes scores of them.
void finish_scores(int first) {
    for (int own = MEMBER; own < SCORES; own += TEAM) {
        acc_t product = 0;
        EACH(member, TEAM) product += exchange[own][OWN_TEAM * TEAM + member];
        int key = first + own / TILE_ROWS * TEAMS, row = work.first_row + own % TILE_ROWS;
        acc_t score = score_of(product, mask_offset(row), key);
        team_scores[OWN_TEAM][own] = key < min(key_limit(row), work.end_key) ? score : HIDDEN;
    }
}

void take_block(int first) {
    // The values are asked for with the keys, so that a block waits for memory once.
    uvec4 keys[OWN_KEYS][KEY_VECTORS], values[OWN_KEYS][VALUE_VECTORS];
    EACH(n, OWN_KEYS) {
        EACH(i, KEY_VECTORS)
            keys[n][i] = fetch(K, first + n * TEAMS, i * STRETCH + MEMBER * VECTOR);
        EACH(i, VALUE_VECTORS)
            values[n][i] = fetch(V, first + n * TEAMS, i * STRETCH + MEMBER * VECTOR);
    }
    EACH(n, OWN_KEYS) EACH_ROW {
        acc_t part = 0;
        EACH_ELEMENT(KEY_VECTORS) part += query[r][i][e] * LANE(IN_T, keys[n][i], e);
        exchange[n * TILE_ROWS + r][THREAD] = part;
    }
    barrier();
    finish_scores(first);
    barrier();
#define SCORE team_scores[OWN_TEAM][n * TILE_ROWS + r]
    EACH_ROW {
        acc_t new_max = HIDDEN;
        EACH(n, OWN_KEYS) new_max = max(new_max, SCORE);
        acc_t factor = update_max(row_max[r], new_max);
        total[r] *= factor;
        EACH_ELEMENT(VALUE_VECTORS) acc[r][i][e] *= factor;
    }
    EACH(n, OWN_KEYS) EACH_ROW {
        acc_t weight = power(SCORE - shift_for(row_max[r]));
        total[r] += weight;
        EACH_ELEMENT(VALUE_VECTORS) acc[r][i][e] += weight * LANE(IN_T, values[n][i], e);
    }
}

void join_teams(const int r) {
    acc_t new_max = HIDDEN;
    EACH(team, TEAMS) new_max = max(new_max, team_max[r][team]);
    acc_t factor = update_max(row_max[r], new_max);
    if (MEMBER == 0) team_total[r][OWN_TEAM] = total[r] * factor;
    EACH(i, VALUE_VECTORS) {
        if (r + i > 0) barrier();
        EACH(e, VECTOR) exchange[e][THREAD] = acc[r][i][e] * factor;
        barrier();
        // After a `continue`, SPIR-V would not promise that the threads meet for the next barrier.
        if (THREAD < STRETCH && work.first_row + r < ROWS) {
            acc_t sum = 0, all_total = 0;
            EACH(team, TEAMS) {
                sum += exchange[OWN_TEAM][team * TEAM + MEMBER];
                all_total += team_total[r][team];
            }
            store_one(begin_result(work.first_row + r, row_max[r], all_total, THREAD + i == 0),
                      i * STRETCH + MEMBER * VECTOR + OWN_TEAM, sum);
        }
    }
}

void main() {
    if (!locate_work()) return;
    EACH_ROW {
        EACH(i, KEY_VECTORS) {
            uvec4 bytes = fetch(Q, work.first_row + r, i * STRETCH + MEMBER * VECTOR);
            EACH(e, VECTOR) query[r][i][e] = LANE(IN_T, bytes, e);
        }
        EACH_ELEMENT(VALUE_VECTORS) acc[r][i][e] = 0;
        row_max[r] = HIDDEN;
        total[r] = 0;
    }
    [[dont_unroll]] for (int key = work.first_key; key < work.end_key; key += TILE_KEYS)
        take_block(key + OWN_TEAM);
    if (MEMBER == 0) EACH_ROW team_max[r][OWN_TEAM] = row_max[r];
    barrier();
    EACH_ROW join_teams(r);
}
