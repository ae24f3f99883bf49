#version 460
#extension GL_GOOGLE_include_directive : require
// Attention in plain float32 arithmetic. A workgroup owns TILE_ROWS rows and walks the keys in
// blocks. A thread has 4 rows; of those, 4 scores of a block, and 4 of each TILE_KEYS columns of
// the result. Both products are sums of outer products, whose factors pass through shared memory
// DEPTH at a time.
#include "attention/work.glsl"

const int DEPTH = 16, ACROSS = TILE_KEYS / 4, DOWN = TILE_ROWS / 4;
const int STRIPS = CEIL_DIV(VALUE_SIZE, TILE_KEYS);
#define OWN_DOWN int(gl_LocalInvocationIndex / ACROSS)
#define OWN_ACROSS int(gl_LocalInvocationIndex % ACROSS)
#define SHARE_OUT(id, count) \
    UNROLL_TILE for (int id = int(gl_LocalInvocationIndex); id < count; id += THREADS)

// The padding spreads a transposing write over the banks.
shared vec4 left[TILE_KEYS][DOWN + 1];   // columns of q, or a block's weights
shared vec4 right[DEPTH][ACROSS + 1];    // columns of k, or rows of v
shared vec4 by_thread[DOWN][ACROSS + 1];  // for the maximum and the total of each row

// In these, a component is a row and a matrix's column is a key or a column of the result.
mat4 acc[STRIPS];
vec4 row_max = vec4(HIDDEN), total = vec4(0);

void multiply(inout mat4 product, int first) {
    EACH(d, DEPTH) product += outerProduct(left[first + d][OWN_DOWN], right[d][OWN_ACROSS]);
}

mat4 products_of_block(int first_key) {
    const int VECTORS = DEPTH / VECTOR;
    mat4 products = mat4(0);
    [[dont_unroll]] for (int first = 0; first < KEY_SIZE; first += DEPTH) {
        SHARE_OUT(id, TILE_ROWS * VECTORS) {
            int row = id / VECTORS, column = id % VECTORS * VECTOR;
            uvec4 bytes = fetch(Q, work.first_row + row, first + column);
            EACH(e, VECTOR) left[column + e][row / 4][row % 4] = LANE(IN_T, bytes, e);
        }
        SHARE_OUT(id, TILE_KEYS * VECTORS) {
            int key = id / VECTORS, column = id % VECTORS * VECTOR;
            uvec4 bytes = fetch(K, first_key + key, first + column);
            EACH(e, VECTOR) right[column + e][key / 4][key % 4] = LANE(IN_T, bytes, e);
        }
        barrier();
        multiply(products, 0);
        barrier();
    }
    return products;
}

// Leaves the block's weights in `left`.
void weigh_block(int first_key, mat4 scores) {
    EACH(r, 4) {
        int row = work.first_row + 4 * OWN_DOWN + r, limit = min(key_limit(row), work.end_key);
        EACH(n, 4) {
            int key = first_key + 4 * OWN_ACROSS + n;
            scores[n][r] = key < limit ? score_of(scores[n][r], mask_offset(row), key) : HIDDEN;
        }
    }
    by_thread[OWN_DOWN][OWN_ACROSS] = max(max(scores[0], scores[1]), max(scores[2], scores[3]));
    barrier();
    vec4 new_max = row_max, factor;
    EACH(i, ACROSS) new_max = max(new_max, by_thread[OWN_DOWN][i]);
    EACH(r, 4) {
        factor[r] = update_max(row_max[r], new_max[r]);
        EACH(n, 4) scores[n][r] = power(scores[n][r] - shift_for(row_max[r]));
    }
    total = total * factor + scores * vec4(1);
    EACH(n, 4) {
        left[4 * OWN_ACROSS + n][OWN_DOWN] = scores[n];
        EACH(strip, STRIPS) acc[strip][n] *= factor;
    }
}

void add_values(int first_key, int strip) {
    const int VECTORS = TILE_KEYS / VECTOR;
    [[dont_unroll]] for (int first = 0; first < TILE_KEYS && first_key + first < work.end_key;
                         first += DEPTH) {
        SHARE_OUT(id, DEPTH * VECTORS) {
            int key = id / VECTORS, column = id % VECTORS * VECTOR;
            uvec4 bytes = fetch(V, first_key + first + key, strip * TILE_KEYS + column);
            EACH(e, VECTOR) right[key][column / 4 + e / 4][e % 4] = LANE(IN_T, bytes, e);
        }
        barrier();
        multiply(acc[strip], first);
        barrier();
    }
}

void main() {
    if (!locate_work()) return;
    EACH(strip, STRIPS) acc[strip] = mat4(0);
    [[dont_unroll]] for (int key = work.first_key; key < work.end_key; key += TILE_KEYS) {
        weigh_block(key, products_of_block(key));
        EACH(strip, STRIPS) add_values(key, strip);
    }

    by_thread[OWN_DOWN][OWN_ACROSS] = total;
    barrier();
    total = vec4(0);
    EACH(i, ACROSS) total += by_thread[OWN_DOWN][i];
    EACH(r, 4) {
        int row = work.first_row + 4 * OWN_DOWN + r;
        Result result = begin_result(row, row_max[r], total[r], OWN_ACROSS == 0);
        if (row < ROWS) EACH(strip, STRIPS) EACH(pair, 2)
            store_pair(result, strip * TILE_KEYS + 4 * OWN_ACROSS + 2 * pair,
                       acc[strip][2 * pair][r], acc[strip][2 * pair + 1][r]);
    }
}
