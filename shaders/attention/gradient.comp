#version 460
#extension GL_GOOGLE_include_directive : require
// The backward pass of attention, as in FlashAttention, but in two launches without atomics. With
// the softmax's weights P, the scores' gradient is dS = P * (dY V' - mean), where mean is Y . dY.
// First a workgroup owns a tile of queries, walks the keys, and sums dQ = dS K. Then, BY_KEYS, it
// owns a tile of keys, walks the queries, and sums dK = dS' Q and dV = P' dY.
// OUT is dY. `partial` has a vec4 for each row: the mean, which is given, and the softmax's shift
// and reciprocal total, which the first launch writes. Keys and values have one size.
#define OWN_ARGUMENTS address gradients[2];  // dQ; or dK and dV: row-major float32
#include "attention/blocks.glsl"

const int OWN_SCORED = BY_KEYS != 0 ? K : Q, OWN_WEIGHTED = BY_KEYS != 0 ? V : OUT;
const int WALKED_SCORED = BY_KEYS != 0 ? Q : K, WALKED_WEIGHTED = BY_KEYS != 0 ? OUT : V;

DECLARE_TILE(scored)
DECLARE_TILE(weighted)
float dweights[ROW_FRAGMENTS][HELD_ROWS][TILE_KEYS / 4];
#define HELD(values) values[i][h][iteration * HELD_WEIGHTS + e]

void multiply_scored(const int j) { MULTIPLY_LINES(scores, scored, K, 0, j) }
void multiply_weighted(const int j) { MULTIPLY_LINES(dweights, weighted, V, 0, j) }

address statistics_of(int row) {
    return advance(args.partial, index(work.matrix) * ROWS + min(row, ROWS - 1), 16);
}

#define STORE_TILE(gradient, accumulators, lines, factor)                                        \
    EACH_FRAGMENT(REPEAT(VALUE_FRAGMENTS, j, {                                                   \
        hold(accumulators[i][j]);                                                                \
        EACH_HELD(HELD_ACC, if (e % 2 == 0 && OWN_ROW < lines) {                                 \
            address line = advance(gradient, index(work.matrix) * lines + OWN_ROW, 4 * KEY_SIZE); \
            store_pair(Result(line, factor), OWN_COLUMN, held[h][e], held[h][e | 1]);            \
        })                                                                                       \
    }))
#define SCALE DECODE(f32, args.scale)

#if BY_KEYS
FRAGMENT_C(f32) dvalues[ROW_FRAGMENTS][VALUE_FRAGMENTS];
shared vec4 statistics[TILE_KEYS];

// Gives the first row that sees one of its keys, and the end.
ivec2 begin_tile() {
    locate_matrix(group_index() / args.tiles);
    work.first_row = group_index() % args.tiles * TILE_ROWS;
    work.end_key = work.key_count;
    EACH_FRAGMENT(REPEAT(VALUE_FRAGMENTS, j, dvalues[i][j] = ZERO_ACC))
    if (work.first_row >= work.key_count) return ivec2(0);
    return ivec2(CAUSAL * max(work.first_row - work.key_count + args.queries, 0) * HEADS, ROWS);
}

void add_to_values(const int iteration) {
    ADD_LINES(dvalues, EACH_HELD(HELD_WEIGHTS, held[h][e] = HELD(scores)), V, 0, iteration)
}

void add_to_keys(const int iteration) {
    ADD_LINES(acc, EACH_HELD(HELD_WEIGHTS, held[h][e] = HELD(dweights)), K, 0, iteration)
}

void add_block(int first_row) {
    EACH_SCORE({
        int row = first_row + OWN_COLUMN;
        int limit = row < ROWS ? key_limit(row) : 0;
        vec4 own = statistics[OWN_COLUMN];
        EACH_ROW({
            float weight = power(score_of(SCORE, mask_offset(row), OWN_ROW) - own.y) * own.z;
            SCORE = OWN_ROW < limit ? weight : 0;
            dweights[i][h][j * HELD_ACC + e] = SCORE * (dweights[i][h][j * HELD_ACC + e] - own.x);
        })
    })
    REPEAT(BLOCK_ITERATIONS, iteration, add_to_values(iteration); add_to_keys(iteration))
}

void end_tile() {
    STORE_TILE(args.gradients[0], acc, args.keys, SCALE)
    STORE_TILE(args.gradients[1], dvalues, args.keys, 1)
}
#else
float means[ROW_FRAGMENTS][HELD_ROWS];

ivec2 begin_tile() {
    locate_work();
    EACH_ROW(means[i][h] = LOAD(f32, statistics_of(OWN_ROW), 0))
    return ivec2(0, work.end_key);
}

void hold_score_gradients(const int i, const int iteration) {
    hold_weights(i, iteration, 1);
    EACH_HELD(HELD_WEIGHTS, held[h][e] *= HELD(dweights) - means[i][h])
}

void add_to_queries(const int iteration) {
    ADD_LINES(acc, hold_score_gradients(i, iteration), K, 0, iteration)
}

void add_block(int first_key) {
    finish_scores(first_key);
    EACH_FRAGMENT(update_maxima(i))
    REPEAT(BLOCK_ITERATIONS, iteration, add_to_queries(iteration))
}

void end_tile() {
    EACH_ROW({
        OVER_QUAD(add, total[i][h]);
        total[i][h] = total[i][h] == 0 ? 0 : 1 / total[i][h];
        if (HELD_COLUMN(0) == 0 && OWN_ROW < ROWS) {
            STORE(f32, statistics_of(OWN_ROW), 1, shift_for(row_max[i][h]));
            STORE(f32, statistics_of(OWN_ROW), 2, total[i][h]);
        }
    })
    STORE_TILE(args.gradients[0], acc, ROWS, SCALE * total[i][h])
}
#endif

void main() {
    ivec2 walk = begin_tile();
    PREFETCH(K, WALKED_SCORED, walk.x)
    PREFETCH(V, WALKED_WEIGHTED, walk.x)
    LOAD_TILE(scored, OWN_SCORED)
    LOAD_TILE(weighted, OWN_WEIGHTED)
    begin_rows();
    [[dont_unroll]] for (int first = walk.x; first < walk.y; first += TILE_KEYS) {
        STASH(K, 0)
        STASH(V, 0)
#if BY_KEYS
        int thread = int(gl_LocalInvocationIndex);
        if (thread < TILE_KEYS)
            statistics[thread] = uintBitsToFloat(load_bytes(statistics_of(first + thread), 16));
#endif
        barrier();
        PREFETCH(K, WALKED_SCORED, first + TILE_KEYS)
        PREFETCH(V, WALKED_WEIGHTED, first + TILE_KEYS)
        REPEAT(SCORE_FRAGMENTS, j, multiply_scored(j); multiply_weighted(j))
        add_block(first);
        barrier();
    }
    end_tile();
}
