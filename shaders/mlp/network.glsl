// What the fused network kernels share: their arguments, and moving rows in and out.
// Defines: those of rows.glsl; OUTPUTS; WIDTH (room for the widest layer); SOFTMAX_LAYER (its id,
// or -1; its logits stay float32); and the list LAYERS of
// LAYER(id, repeats, inputs, outputs, activation, bias).
#include "common/prelude.glsl"
#include "common/math.glsl"
#include "mlp/vector_activations.glsl"

struct Arguments {
#if GROUPED
    address order, tiles, first_tiles;  // the last from this family's first network on
    int first_slot, members, member_size;
#endif
    address x, y, weights, biases;
    index rows, row_stride, column_stride;
};
#include "common/arguments.glsl"
#include "mlp/rows.glsl"
#include "mlp/results.glsl"

float activate(const int layer, float x) {
#define LAYER(id, repeats, inputs, outputs, name, bias) if (layer == id) return ACTIVATE(name, x);
    LAYERS
#undef LAYER
    return x;
}

bool is_relu(const int layer) {
#define LAYER(id, repeats, inputs, outputs, name, bias) if (layer == id) return WHOLE_##name == WHOLE_relu;
    LAYERS
#undef LAYER
    return false;
}

// The kernel defines these. `row` counts within the rows that it holds in shared memory.
void put_chunk(int row, int chunk, uvec4 bytes);
uvec4 get_chunk(int row, int chunk);
float get_logit(int row, int column);
void run_layer(const int layer, const int inputs, const int outputs, const bool has_bias,
               address weights, address biases);
// Before the first layer and after the last, for a kernel that keeps the rows elsewhere between.
void begin_layers();
void end_layers();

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

// Takes a tile of ROWS rows through the network on each of the workgroup's teams of TEAM threads.
void run_network(int team, uint member) {
    index tile = index(group_index()) * (THREADS / TEAM) + team, first_row = tile * ROWS;
    address weights = args.weights, biases = args.biases;
#if GROUPED
    // A team past the end runs too: on lavapipe, one that returns early stops the others.
    int first = LOAD(i32, args.first_tiles, 0), end = LOAD(i32, args.first_tiles, args.members);
    if (group_index() * (THREADS / TEAM) >= end - first) return;
    uvec4 words = load_bytes(advance(args.tiles, clamp(first + int(tile), 0, max(end - 1, 0)), 8), 8);
    END_PLACE = int(words.x + (words.y >> 16));
    first_row = first + tile < end ? int(words.x) : END_PLACE;
    int chosen = int(words.y & 0xFFFF) - args.first_slot;
    weights = advance(weights, chosen, args.member_size);
    biases = advance(biases, chosen, args.member_size);
#endif
    const uint IN_CHUNKS = ROUND_UP(INPUTS, BLOCK) / CHUNK, OUT_CHUNKS = CEIL_DIV(OUTPUTS, CHUNK);
    uint id;
    FOR_EACH_OF(ROWS * IN_CHUNKS) {
        int row = int(id / IN_CHUNKS), chunk = int(id % IN_CHUNKS);
        put_chunk(row, chunk, load_chunk(first_row + row, chunk * CHUNK));
    }
    TEAM_BARRIER();

    begin_layers();
#define LAYER(id, repeats, inputs, outputs, name, bias)                                       \
    [[dont_unroll]] for (int repeat = 0; repeat < repeats; repeat++) {                        \
        run_layer(id, inputs, outputs, bias != 0, weights, biases);                           \
        weights = advance(weights, ROUND_UP(inputs, BLOCK) * ROUND_UP(outputs, BLOCK),        \
                          SIZE(NET_T));                                                       \
        biases = advance(biases, ROUND_UP(outputs, BLOCK), 4);                                \
    }
    LAYERS
    end_layers();

#if SOFTMAX_LAYER >= 0
    FOR_EACH_OF(ROWS) store_softmax(first_row, int(id));
#else
    FOR_EACH_OF(ROWS * OUT_CHUNKS) {
        int row = int(id / OUT_CHUNKS), chunk = int(id % OUT_CHUNKS);
        store_chunk(first_row + row, chunk * CHUNK, get_chunk(row, chunk));
    }
#endif
}
