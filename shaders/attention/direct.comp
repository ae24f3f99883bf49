#version 460
#extension GL_GOOGLE_include_directive : require
// Attention straight from memory, for a new token against a cache, and for whatever no other
// kernel takes. A workgroup owns one row. Each team of TEAM adjacent threads shares out the columns
// of its own keys, and keeps a softmax of its own; the teams meet only at the end.
#include "attention/work.glsl"

const int TEAM = 8, TEAMS = THREADS / TEAM, OWN_KEYS = TILE_KEYS / TEAMS, STRETCH = TEAM * VECTOR;
const int KEY_VECTORS = CEIL_DIV(KEY_SIZE, STRETCH), VALUE_VECTORS = CEIL_DIV(VALUE_SIZE, STRETCH);
#define MEMBER int(gl_LocalInvocationIndex % TEAM)
#define OWN_TEAM int(gl_LocalInvocationIndex / TEAM)

shared acc_t exchange[MAX(OWN_KEYS, VECTOR)][THREADS];
shared acc_t team_max[TEAMS], team_total[TEAMS];

acc_t query[KEY_VECTORS][VECTOR], acc[VALUE_VECTORS][VECTOR];
acc_t row_max = HIDDEN, total = 0;

void take_block(int first) {
    // The values are asked for with the keys, so that a block waits for memory once.
    uvec4 keys[OWN_KEYS][KEY_VECTORS], values[OWN_KEYS][VALUE_VECTORS];
    EACH(n, OWN_KEYS) {
        EACH(i, KEY_VECTORS)
            keys[n][i] = fetch(K, first + n * TEAMS, i * STRETCH + MEMBER * VECTOR);
        EACH(i, VALUE_VECTORS)
            values[n][i] = fetch(V, first + n * TEAMS, i * STRETCH + MEMBER * VECTOR);
    }
    EACH(n, OWN_KEYS) {
        acc_t part = 0;
        EACH(i, KEY_VECTORS) EACH(e, VECTOR) part += query[i][e] * LANE(IN_T, keys[n][i], e);
        exchange[n][gl_LocalInvocationIndex] = part;
    }
    barrier();
    acc_t scores[OWN_KEYS], new_max = HIDDEN;
    EACH(n, OWN_KEYS) {
        acc_t product = 0;
        EACH(member, TEAM) product += exchange[n][OWN_TEAM * TEAM + member];
        acc_t score = score_of(product, mask_offset(work.first_row), first + n * TEAMS);
        scores[n] = first + n * TEAMS < work.end_key ? score : HIDDEN;
        new_max = max(new_max, scores[n]);
    }
    barrier();
    acc_t factor = update_max(row_max, new_max);
    total *= factor;
    EACH(i, VALUE_VECTORS) EACH(e, VECTOR) acc[i][e] *= factor;
    EACH(n, OWN_KEYS) {
        acc_t weight = power(scores[n] - shift_for(row_max));
        total += weight;
        EACH(i, VALUE_VECTORS) EACH(e, VECTOR) acc[i][e] += weight * LANE(IN_T, values[n][i], e);
    }
}

void join_teams() {
    if (MEMBER == 0) team_max[OWN_TEAM] = row_max;
    barrier();
    acc_t new_max = HIDDEN;
    EACH(team, TEAMS) new_max = max(new_max, team_max[team]);
    acc_t factor = update_max(row_max, new_max);
    if (MEMBER == 0) team_total[OWN_TEAM] = total * factor;
    int thread = int(gl_LocalInvocationIndex);
    EACH(i, VALUE_VECTORS) {
        if (i > 0) barrier();
        EACH(e, VECTOR) exchange[e][thread] = acc[i][e] * factor;
        barrier();
        // After a `continue`, SPIR-V would not promise that the threads meet for the next barrier.
        if (thread < STRETCH) {
            acc_t sum = 0, all_total = 0;
            EACH(team, TEAMS) {
                sum += exchange[OWN_TEAM][team * TEAM + MEMBER];
                all_total += team_total[team];
            }
            store_one(begin_result(work.first_row, row_max, all_total, thread == 0 && i == 0),
                      i * STRETCH + MEMBER * VECTOR + OWN_TEAM, sum);
        }
    }
}

void main() {
    locate_work();
    EACH(i, KEY_VECTORS) {
        uvec4 bytes = fetch(Q, work.first_row, i * STRETCH + MEMBER * VECTOR);
        EACH(e, VECTOR) query[i][e] = LANE(IN_T, bytes, e);
    }
    EACH(i, VALUE_VECTORS) EACH(e, VECTOR) acc[i][e] = 0;
    [[dont_unroll]] for (int key = work.first_key; key < work.end_key; key += TILE_KEYS)
        take_block(key + OWN_TEAM);
    join_teams();
}
