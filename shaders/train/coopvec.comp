#version 460
#extension GL_GOOGLE_include_directive : require
// A training step on cooperative vectors, with a row for each thread. A workgroup adds outer
// products to float32 sums of its own, in the training-optimal layout, and reorders them at the end.
// Defines: THREAD_LAYERS, as in mlp/thread.glsl; SUMS_AT, a list of where each layer's sums start,
// in bytes, for its weights and for its bias; SUM_COUNT; PARAMETER_COUNT.
#define TEAM SUBGROUP_SIZE
#define TEAM_ROWS SUBGROUP_SIZE
#define TEAM_BARRIER barrier
#define OWN_ARGUMENTS address vector_sums, sum_places;
#include "train/step.glsl"
#include "common/vectors.glsl"

#define SUMS(weights, bias) ivec2(weights, bias),
const ivec2 sums_at[] = {SUMS_AT};
const int PITCH = WIDTH / 8 | 1;

shared uvec4 tile[THREADS * PITCH];
VECTOR(INPUTS) kept0;
#define LAYER(id, next, inputs, outputs, name, bias, w, b, vector_w, vector_b) \
    VECTOR(outputs) kept##next;
THREAD_LAYERS
#undef LAYER

#define AT(row, chunk) (int(gl_SubgroupID) * TEAM_ROWS + row) * PITCH + chunk
#define OWN_ROW tile, 16 * (AT(gl_SubgroupInvocationID, 0))
void put_chunk(int row, int chunk, uvec4 bytes) { tile[AT(row, chunk)] = bytes; }
uvec4 get_chunk(int row, int chunk) { return tile[AT(row, chunk)]; }

// Only the network's two ends pass through shared memory.
void put_kept(int layer) {
    if (layer == 0) coopVecStoreNV(kept0, OWN_ROW);
    else coopVecStoreNV(JOIN(kept, DEPTH), OWN_ROW);
}

void get_kept(int layer) {
    if (layer == 0) coopVecLoadNV(kept0, OWN_ROW);
    else coopVecLoadNV(JOIN(kept, DEPTH), OWN_ROW);
}

#define ZEROS(length) VECTOR(length)(0.0hf)
#define EACH(length) [[unroll]] for (int e = 0; e < length; e++)
// Declares x, a layer's input.
#define INPUT_OF(id, inputs)       \
    VECTOR(inputs) x = kept##id;   \
    if (!keeps_output(id - 1)) EACH(inputs) x[e] = float16_t(activate(id - 1, float(x[e])));

void forward(int layer) {
#define LAYER(id, next, inputs, outputs, name, bias, w, b, vector_w, vector_b)                   \
    if (layer == id) {                                                                           \
        INPUT_OF(id, inputs)                                                                     \
        VECTOR(outputs) y;                                                                       \
        VECTOR_LAYER(y, x, OF_MEMBER(args.weights), vector_w, bias, vector_b, outputs, inputs,   \
                     TRAINING_OPTIMAL);                                                          \
        if (is_relu(id)) y = fma(y, ZEROS(outputs), max(y, ZEROS(outputs)));                     \
        else if (keeps_output(id)) EACH(outputs) y[e] = float16_t(activate(id, float(y[e])));    \
        kept##next = y;                                                                          \
    }
    THREAD_LAYERS
#undef LAYER
}

void wait_for_sums() {
    controlBarrier(gl_ScopeWorkgroup, gl_ScopeQueueFamily, gl_StorageSemanticsBuffer,
                   gl_SemanticsAcquireRelease);
}

address own_sums() {
    return advance(args.vector_sums, group_index(), 4 * SUM_COUNT);
}

// The layout is a flat array too, as long as its padding stays finite.
void begin_tile_sums() {
    if (!first_tile && rescale == 1) return;
    wait_for_sums();
    for (uint at = gl_LocalInvocationIndex; at < SUM_COUNT; at += THREADS)
        VectorSums(own_sums()).values[at] =
            first_tile ? 0 : VectorSums(own_sums()).values[at] * rescale;
    wait_for_sums();
}

void reorder_sums() {
    wait_for_sums();
    for (int at = int(gl_LocalInvocationIndex); at < PARAMETER_COUNT; at += THREADS) {
        float sum = VectorSums(own_sums()).values[LOAD(i32, args.sum_places, at)];
        check(sum);
        STORE(f32, partials_of(0), LOAD(i32, args.sum_places, PARAMETER_COUNT + at), sum);
    }
}

void backward(int layer) {
    if (layer == DEPTH - 1) begin_tile_sums();
#define LAYER(id, next, inputs, outputs, name, bias, w, b, vector_w, vector_b)                   \
    if (layer == id) {                                                                           \
        INPUT_OF(id, inputs)                                                                     \
        ADD_OUTER_PRODUCT(own_sums(), sums_at[id].x, kept##next, x);                             \
        if (bias != 0) ADD_VECTOR(own_sums(), sums_at[id].y, kept##next, outputs);               \
        if (id > 0 || INPUT_GRADIENT != 0) {                                                     \
            VECTOR_PRODUCT(x, kept##next, OF_MEMBER(args.weights), vector_w, inputs, outputs,    \
                           TRAINING_OPTIMAL, true);                                              \
            if (is_relu(id - 1)) x = x - x * step(kept##id, ZEROS(inputs));                      \
            else EACH(inputs) x[e] = float16_t(x[e] * slope(id - 1, float(kept##id[e])));        \
            kept##id = x;                                                                        \
        }                                                                                        \
    }
    THREAD_LAYERS
#undef LAYER
    if (layer == 0 && last_tile) reorder_sums();
    if (layer == 0) barrier();
}

void main() {
    train(int(gl_SubgroupID), gl_SubgroupInvocationID);
}
