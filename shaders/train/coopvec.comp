#version 460
#extension GL_GOOGLE_include_directive : require
// A training step on cooperative vectors, with a row for each thread. A workgroup adds a tile's
// outer products to float16 sums of its own, which are laid out like the vectors' copy of the
// parameters. After each tile it moves them to its float32 partial sums.
// Defines: THREAD_LAYERS, as in mlp/thread.glsl; SUMS_START and SUMS_SIZE (that copy's, in bytes);
// PARAMETER_COUNT.
#define TEAM SUBGROUP_SIZE
#define TEAM_ROWS SUBGROUP_SIZE
#define TEAM_BARRIER barrier
#define OWN_ARGUMENTS address vector_sums, vector_places, partial_places;
#include "train/step.glsl"
#include "core/vectors.glsl"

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
        if (is_relu(id)) y = max(y, y * 0.0hf);                                                  \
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
    return advance(args.vector_sums, group_index(), SUMS_SIZE);
}

// All zeros are a zero matrix in any layout.
void clear_sums() {
    for (uint at = gl_LocalInvocationIndex; at < SUMS_SIZE / 2; at += THREADS)
        VectorSums(own_sums()).values[at] = 0.0hf;
    wait_for_sums();
}

void move_sums() {
    wait_for_sums();
    for (int at = int(gl_LocalInvocationIndex); at < PARAMETER_COUNT; at += THREADS) {
        int from = LOAD(i32, args.vector_places, at) - SUMS_START / 2;
        Bytes4 partial = Bytes4(advance(partials_of(0), LOAD(i32, args.partial_places, at), 4));
        float sum = float(VectorSums(own_sums()).values[from]);
        if (!first_tile) sum += uintBitsToFloat(partial.value) * rescale;
        partial.value = floatBitsToUint(sum);
        if (last_tile) check(sum);
    }
    wait_for_sums();
}

void backward(int layer) {
    if (layer == DEPTH - 1) clear_sums();
#define LAYER(id, next, inputs, outputs, name, bias, w, b, vector_w, vector_b)                   \
    if (layer == id) {                                                                           \
        INPUT_OF(id, inputs)                                                                     \
        ADD_OUTER_PRODUCT(own_sums(), vector_w - SUMS_START, kept##next, x);                     \
        if (bias != 0) ADD_VECTOR(own_sums(), vector_b - SUMS_START, kept##next);                \
        if (id > 0 || INPUT_GRADIENT != 0) {                                                     \
            VECTOR_PRODUCT(x, kept##next, OF_MEMBER(args.weights), vector_w, inputs, outputs,    \
                           TRAINING_OPTIMAL, true);                                              \
            if (is_relu(id - 1)) x = x - x * step(kept##id, kept##id * 0.0hf);                   \
            else EACH(inputs) x[e] = float16_t(x[e] * slope(id - 1, float(kept##id[e])));        \
            kept##id = x;                                                                        \
        }                                                                                        \
    }
    THREAD_LAYERS
#undef LAYER
    if (layer == 0) move_sums();
}

void main() {
    train(int(gl_SubgroupID), gl_SubgroupInvocationID);
}
