// What the fused network kernels share: their arguments, and moving rows in and out.
// Defines: those of rows.glsl; OUTPUTS; WIDTH (room for the widest layer); SOFTMAX_LAYER (its id,
// or -1; its logits stay float32); and the list LAYERS of
// LAYER(id, repeats, inputs, outputs, activation, bias).
#include "common/prelude.glsl"
#include "common/math.glsl"

struct Arguments {
    address x, y, weights, biases;
    index rows, row_stride, column_stride;
};
#include "common/arguments.glsl"
#include "mlp/rows.glsl"

float activate(const int layer, float x) {
#define LAYER(id, repeats, inputs, outputs, name, bias) if (layer == id) return ACTIVATE(name, x);
    LAYERS
#undef LAYER
    return x;
}

// The kernel defines these. `row` counts within the rows that it holds in shared memory.
void put_chunk(int row, int chunk, uvec4 bytes);
uvec4 get_chunk(int row, int chunk);
float get_logit(int row, int column);
void run_layer(const int layer, const int inputs, const int outputs, const bool has_bias,
               address weights, address biases);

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
