// What the fused network kernels share: their arguments, and moving rows in and out.
// Defines: X_T (the input's dtype), NET_T; INPUTS, OUTPUTS; WIDTH (room for the widest layer);
// X_ALIGNED; SOFTMAX_LAYER (its id, or -1; its logits stay float32); and the list LAYERS of
// LAYER(id, repeats, inputs, outputs, activation, bias).
//
// A layer's weights are padded with zeros to blocks of 16 outputs x 16 inputs, stored one after
// another, inputs fastest. Its float32 biases are padded alike.
#include "common/prelude.glsl"
#include "common/math.glsl"

struct Arguments {
    address x, y, weights, biases;
    index rows, row_stride, column_stride;
};
#include "common/arguments.glsl"

const int BLOCK = 16;

int weight_offset(int inputs, int output_index, int input_index) {
    int block = output_index / BLOCK * CEIL_DIV(inputs, BLOCK) + input_index / BLOCK;
    return (block * BLOCK + output_index % BLOCK) * BLOCK + input_index % BLOCK;
}

float activate(const int layer, float x) {
#define LAYER(id, repeats, inputs, outputs, name, bias) if (layer == id) return ACTIVATE(name, x);
    LAYERS
#undef LAYER
    return x;
}

// Rows move in chunks: 16 bytes of the network's dtype.
const int CHUNK = 16 / SIZE(NET_T);

// The kernel defines these. `row` counts within the rows that it holds in shared memory.
void put_chunk(int row, int chunk, uvec4 bytes);
uvec4 get_chunk(int row, int chunk);
float get_logit(int row, int column);
void run_layer(const int layer, const int inputs, const int outputs, const bool has_bias,
               address weights, address biases);

// Zero past the last input.
uvec4 load_chunk(index row, int column) {
    if (column >= INPUTS) return uvec4(0);
    index offset = min(row, args.rows - 1) * args.row_stride;
#if X_ALIGNED
    uvec4 bytes = load_bytes(advance(args.x, offset + column, SIZE(X_T)), 16);
    return INPUTS % CHUNK == 0 ? bytes : keep_bytes(bytes, (INPUTS - column) * SIZE(X_T));
#else
    uvec4 bytes = uvec4(0);
    [[unroll]] for (int e = 0; e < MIN(CHUNK, INPUTS); e++)
        if (column + e < INPUTS)
            set_lane(bytes, SIZE(NET_T), e,
                     ENCODE(NET_T, LOAD(X_T, args.x, offset + (column + e) * args.column_stride)));
    return bytes;
#endif
}

void store_chunk(index row, int column, uvec4 bytes) {
    const int size = SIZE(NET_T);
    if (row >= args.rows) return;
    address at = advance(args.y, row * OUTPUTS + column, size);
    if (OUTPUTS % CHUNK == 0) store_bytes(at, 16, bytes);
    else [[unroll]] for (int e = 0; e < MIN(CHUNK, OUTPUTS); e++)
        if (column + e < OUTPUTS)
            store_bytes(advance(at, e, size), size, uvec4(get_lane(bytes, size, e), 0, 0));
}

void store_softmax(index first_row, int row) {
#define FOR_EACH_CHUNK for (int chunk = 0; chunk * CHUNK < OUTPUTS; chunk++)
#define FOR_EACH_LOGIT \
    [[unroll]] for (int e = 0; e < CHUNK; e++) if (chunk * CHUNK + e < OUTPUTS)
#define LOGIT get_logit(row, chunk * CHUNK + e)
    float largest = -INFINITY, total = 0;
    FOR_EACH_CHUNK FOR_EACH_LOGIT largest = max(largest, LOGIT);
    FOR_EACH_CHUNK FOR_EACH_LOGIT total += activate_exp(LOGIT - largest);
    FOR_EACH_CHUNK {
        uvec4 bytes = uvec4(0);
        FOR_EACH_LOGIT
            set_lane(bytes, SIZE(NET_T), e, ENCODE(NET_T, activate_exp(LOGIT - largest) / total));
        store_chunk(first_row + row, chunk * CHUNK, bytes);
    }
}

// Takes ROWS rows through the network on TEAM threads, of which this is `member`.
void run_network(index first_row, uint member) {
    const uint IN_CHUNKS = ROUND_UP(INPUTS, BLOCK) / CHUNK, OUT_CHUNKS = CEIL_DIV(OUTPUTS, CHUNK);
#define FOR_EACH_OF(count)                                             \
    UNROLL_TILE for (uint first = 0; first < (count); first += TEAM)   \
        if (id = first + member, (count) % TEAM == 0 || id < (count))
    uint id;
    FOR_EACH_OF(ROWS * IN_CHUNKS) {
        int row = int(id / IN_CHUNKS), chunk = int(id % IN_CHUNKS);
        put_chunk(row, chunk, load_chunk(first_row + row, chunk * CHUNK));
    }
    TEAM_BARRIER();

    address weights = args.weights, biases = args.biases;
#define LAYER(id, repeats, inputs, outputs, name, bias)                                       \
    [[dont_unroll]] for (int repeat = 0; repeat < repeats; repeat++) {                        \
        run_layer(id, inputs, outputs, bias != 0, weights, biases);                           \
        TEAM_BARRIER();                                                                       \
        weights = advance(weights, ROUND_UP(inputs, BLOCK) * ROUND_UP(outputs, BLOCK),        \
                          SIZE(NET_T));                                                       \
        biases = advance(biases, ROUND_UP(outputs, BLOCK), 4);                                \
    }
    LAYERS

#if SOFTMAX_LAYER >= 0
    FOR_EACH_OF(ROWS) store_softmax(first_row, int(id));
#else
    FOR_EACH_OF(ROWS * OUT_CHUNKS) {
        int row = int(id / OUT_CHUNKS), chunk = int(id % OUT_CHUNKS);
        store_chunk(first_row + row, chunk * CHUNK, get_chunk(row, chunk));
    }
#endif
}
