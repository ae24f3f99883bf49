#version 460
#extension GL_GOOGLE_include_directive : require
// Attention on Hopper's warpgroups. The native functions are in warpgroup.cl.
//
// A workgroup owns TILE_ROWS rows, of which each subgroup keeps 16 in its registers. All threads
// copy blocks of keys and values into a ring of STAGES in shared memory, without waiting for them.
// While one workgroup multiplies, another on the same compute unit takes its softmax.
// Defines: those of coopmat.comp; RESIDENT (the workgroups on a compute unit).
#include "attention/work.glsl"
#include "attention/softmax.glsl"

// Starts to copy a vector of keys or values, or zeros if there are no `bytes`.
void native_copy(const int operand, const int block, const uint line, const uint vector,
                 const address from, const int bytes) {}
void native_end_copies() {}
// Waits until this thread's copies of the oldest block are done.
void native_await_copies() {}
void native_finish_copies() {}  // No copy may outlive its workgroup.
bool native_any(const bool x) { return x; }  // over the subgroup
uint native_narrow(const float low, const float high) { return 0; }
// The first two only start their products, and the other two wait for them.
void native_multiply_keys(inout FRAGMENT_C(f32) products[SCORE_FRAGMENTS],
                          const uvec4 queries[KEY_ITERATIONS], const int block) {}
void native_add_values(inout FRAGMENT_C(f32) acc[VALUE_FRAGMENTS],
                       const uvec4 weights[BLOCK_ITERATIONS], const int block) {}
void native_await_products(inout FRAGMENT_C(f32) products[SCORE_FRAGMENTS]) {}
void native_await_acc(inout FRAGMENT_C(f32) acc[VALUE_FRAGMENTS]) {}

// Lines are filled up to a multiple of 128 bytes.
void copy_operand(const int operand, const int width, int block) {
    uint vectors = ROUND_UP(width, 64) / VECTOR, vector = gl_LocalInvocationIndex % vectors;
    [[unroll]] for (uint first = 0; first < TILE_KEYS; first += THREADS / vectors) {
        uint line = first + gl_LocalInvocationIndex / vectors;
        int key = work.first_key + block * TILE_KEYS + int(line), column = int(vector) * VECTOR;
        bool inside = block >= 0 && key < work.end_key && (width % 64 == 0 || column < width);
        index offset = work.offsets[operand] + key * args.strides[operand][LINE] + column;
        native_copy(operand, block, line, vector,
                    advance(args.starts[operand], inside ? offset : 0, 2), inside ? 16 : 0);
    }
}

void copy_block(int block) {
    copy_operand(K, KEY_SIZE, block);
    copy_operand(V, VALUE_SIZE, block);
    native_end_copies();
}

// A row's maximum is only a reference, and need not rise while its weights fit 16 bits. In most
// blocks a product then becomes its exponent in one instruction. That rounds otherwise than the
// score itself does, which matters only for large ones.
bool is_plain_block(int first_key, float factor) {
#ifdef MASK_T
    return false;
#else
    const float LARGEST_EXPONENT = 7, LARGEST_SCORE = 256;
    bool plain = factor > 0 && !is_at_edge(first_key);
    EACH_ROW({
        float new_max = HIDDEN;
        EACH_SCORE(new_max = max(new_max, SCORE))
        bool fits = new_max * factor - row_max[i][h] < LARGEST_EXPONENT;
        bool is_small = abs(row_max[i][h]) < LARGEST_SCORE;
        plain = plain && fits && is_small;
    })
    return !native_any(!plain);
#endif
}

void main() {
    locate_work();
    const int AHEAD = STAGES - 2, i = 0;
    copy_operand(V, VALUE_SIZE, -1);
    [[unroll]] for (int block = 0; block < AHEAD; block++) copy_block(block);

    uvec4 queries[KEY_ITERATIONS], weights[BLOCK_ITERATIONS];
    REPEAT(KEY_ITERATIONS, d, EACH_HELD(2, {
        int column = d * MMA_K + HELD_COLUMN(2 * e);
        address at = advance(args.starts[Q], row_offset(Q, OWN_ROW) + column, 2);
        queries[d][2 * e + h] = d * MMA_K + 8 * e < KEY_SIZE ? load_bytes(at, 4).x : 0;
    }))
    REPEAT(BLOCK_ITERATIONS, iteration, weights[iteration] = uvec4(0))
    begin_rows();

    // A block's keys are multiplied beside the values of the block before, or at first zeros.
    // Even no keys make one block: a way around the loop makes NVIDIA's compiler wait for each
    // product as soon as it has started it.
    int block = 0;
    [[dont_unroll]] do {
        int key = work.first_key + block * TILE_KEYS;
        native_await_copies();
        barrier();
        FRAGMENT_C(f32) products[SCORE_FRAGMENTS];
        native_multiply_keys(products, queries, block);
        native_add_values(acc[i], weights, block - 1);
        copy_block(block + AHEAD);
        native_await_products(products);
        REPEAT(SCORE_FRAGMENTS, j, hold(products[j]); EACH_HELD(HELD_ACC, SCORE = held[h][e]))
        float factor = DECODE(f32, args.scale) * SCORE_UNIT;
        bool is_plain = is_plain_block(key, factor);
        native_await_acc(acc[i]);
        if (!is_plain) {
            finish_scores(key);
            update_maxima(i);
            factor = 1;
        }
        REPEAT(BLOCK_ITERATIONS, iteration, hold_weights(i, iteration, factor); EACH_HELD(2, {
            weights[iteration][2 * e + h] = native_narrow(held[h][2 * e], held[h][2 * e + 1]);
        }))
    } while (work.first_key + ++block * TILE_KEYS < work.end_key);
    native_finish_copies();
    native_add_values(acc[i], weights, block - 1);
    native_await_acc(acc[i]);
    store_rows(i);
}
