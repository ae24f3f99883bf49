// For kernels that keep a tile in shared memory: moving it in, through the layers, and out.
// Defines: SOFTMAX_LAYER (its id, or -1; its logits stay float32). The kernel defines TEAM, the
// threads that share a tile, and TEAM_BARRIER.
#include "core/prelude.glsl"
#include "mlp/network.glsl"

// The kernel defines these. `row` counts within the rows that it holds in shared memory.
void put_chunk(int row, int chunk, uvec4 bytes);
uvec4 get_chunk(int row, int chunk);
float get_logit(int row, int column);
void run_layer(const int layer, const int inputs, const int outputs, const bool has_bias,
               address weights, address biases);

void store_softmax(Tile tile, int row) {
#define FOR_EACH_CHUNK for (int chunk = 0; chunk * CHUNK < OUTPUTS; chunk++)
#define FOR_EACH_LOGIT \
    [[unroll]] for (int e = 0; e < CHUNK; e++) if (chunk * CHUNK + e < OUTPUTS)
#define LOGIT get_logit(row, chunk * CHUNK + e)
    float largest = -INFINITY, total = 0;
    FOR_EACH_CHUNK FOR_EACH_LOGIT largest = max(largest, LOGIT);
    FOR_EACH_CHUNK FOR_EACH_LOGIT total += activate_exp(LOGIT - largest);
    suspect = suspect || isnan(total);
    FOR_EACH_CHUNK {
        uvec4 bytes = uvec4(0);
        FOR_EACH_LOGIT
            set_lane(bytes, SIZE(NET_T), e, ENCODE(NET_T, activate_exp(LOGIT - largest) / total));
        store_chunk(tile, row, chunk, bytes);
    }
}

// Each team takes one tile. This thread is its `member`.
void run_network(int team, uint member) {
    index first = index(group_index()) * (THREADS / TEAM), count = tile_count();
    if (first >= count) return;
    // A team past the end runs too: on lavapipe, one that returns early stops the others.
    Tile tile = find_tile(min(first + team, max(count - 1, 0)));
    if (first + team >= count) tile.start = tile.end;

    const uint IN_CHUNKS = ROUND_UP(INPUTS, BLOCK) / CHUNK, OUT_CHUNKS = CEIL_DIV(OUTPUTS, CHUNK);
    uint id;
    FOR_EACH_OF(ROWS * IN_CHUNKS) {
        int row = int(id / IN_CHUNKS), chunk = int(id % IN_CHUNKS);
        put_chunk(row, chunk, load_run(row_at(tile.start + row, tile.end), chunk * CHUNK, CHUNK));
    }
    TEAM_BARRIER();

#define LAYER(id, repeats, inputs, outputs, name, bias)                       \
    [[dont_unroll]] for (int repeat = 0; repeat < repeats; repeat++) {        \
        run_layer(id, inputs, outputs, bias != 0, tile.weights, tile.biases); \
        TEAM_BARRIER();                                                       \
        next_layer(tile, inputs, outputs);                                    \
    }
    LAYERS

#if SOFTMAX_LAYER >= 0
    FOR_EACH_OF(ROWS) store_softmax(tile, int(id));
#else
    FOR_EACH_OF(ROWS * OUT_CHUNKS) {
        int row = int(id / OUT_CHUNKS), chunk = int(id % OUT_CHUNKS);
        uvec4 bytes = get_chunk(row, chunk);
        store_chunk(tile, row, chunk, bytes);
        if (any_inf_or_nan(keep_bytes(bytes, 2 * (OUTPUTS - chunk * CHUNK))) && !ends_in_exp())
            suspect = true;
    }
#endif
    end_tile(tile);
}
