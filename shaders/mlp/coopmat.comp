#version 460
#extension GL_GOOGLE_include_directive : require
// A whole float16 network on subgroup-scope cooperative matrices, with float32 accumulators. Each
// subgroup takes ROWS rows through every layer by itself. It holds a layer's input as fragments, so
// the output can overwrite it in shared memory, and each fragment of weights is used for all the
// rows.
#define TEAM SUBGROUP_SIZE
#define TEAM_BARRIER subgroup_barrier
void subgroup_barrier();
#include "mlp/staged.glsl"
#include "mlp/fragments.glsl"

const int SUBGROUPS = THREADS / SUBGROUP_SIZE, FRAGMENTS_M = ROWS / MMA_M;
// An odd pitch puts the rows of a fragment in different banks.
const int PITCH = MAX(WIDTH, SOFTMAX_LAYER < 0 ? 0 : 2 * ROUND_UP(OUTPUTS, BLOCK)) / CHUNK | 1;

shared uvec4 activations[SUBGROUPS * ROWS * PITCH];

int slot(int row, int chunk) {
    return (int(gl_SubgroupID) * ROWS + row) * PITCH + chunk;
}

void put_chunk(int row, int chunk, uvec4 bytes) {
    activations[slot(row, chunk)] = bytes;
}

uvec4 get_chunk(int row, int chunk) {
    return activations[slot(row, chunk)];
}

float get_logit(int row, int column) {
    return uintBitsToFloat(activations[slot(row, column / 4)][column % 4]);
}

#if NARROWS
void put_fragment(int row, int chunk, FRAGMENT_C(f32) acc) {
    coopMatStore(as_matrix(narrowed(acc)), activations, slot(row, chunk), PITCH, ROW_MAJOR);
}
#else
// Without float16 accumulators, the threads narrow a chunk each.
const int FRAGMENT_CHUNKS = MMA_M * MMA_N / CHUNK, ACROSS = MMA_N / CHUNK;
shared vec4 scratch[SUBGROUPS * 2 * FRAGMENT_CHUNKS];

void put_fragment(int row, int chunk, FRAGMENT_C(f32) acc) {
    int own = int(gl_SubgroupID) * 2 * FRAGMENT_CHUNKS;
    coopMatStore(acc, scratch, own, MMA_N / 4, ROW_MAJOR);
    subgroup_barrier();
    for (int id = int(gl_SubgroupInvocationID); id < FRAGMENT_CHUNKS; id += SUBGROUP_SIZE) {
        uvec4 bytes = uvec4(0);
        [[unroll]] for (int e = 0; e < CHUNK; e++)
            set_lane(bytes, 2, e, ENCODE(f16, scratch[own + 2 * id + e / 4][e % 4]));
        put_chunk(row + id / ACROSS, chunk + id % ACROSS, bytes);
    }
    subgroup_barrier();
}
#endif

// Computed padding is not zero: think of sigmoid, or of an infinite input times a zero weight.
void clear_padding(const int outputs) {
    subgroup_barrier();
    for (int row = int(gl_SubgroupInvocationID); row < ROWS; row += SUBGROUP_SIZE)
        for (int chunk = outputs / CHUNK; chunk < ROUND_UP(outputs, BLOCK) / CHUNK; chunk++)
            put_chunk(row, chunk, keep_bytes(get_chunk(row, chunk), 2 * (outputs - chunk * CHUNK)));
}

void run_layer(const int layer, const int inputs, const int outputs, const bool has_bias,
               address weights, address biases) {
#define FOR_EACH_FRAGMENT UNROLL_TILE for (int i = 0; i < FRAGMENTS_M; i++)
#define FOR_EACH_K UNROLL_TILE for (int k = 0; k < WIDTH; k += MMA_K) if (k < inputs)
    FRAGMENT_A(f16) x[FRAGMENTS_M][WIDTH / MMA_K];
    FOR_EACH_K FOR_EACH_FRAGMENT
        coopMatLoad(x[i][k / MMA_K], activations, slot(i * MMA_M, k / CHUNK), PITCH, ROW_MAJOR);
    subgroup_barrier();

    [[dont_unroll]] for (int column = 0; column < outputs; column += MMA_N) {
        FRAGMENT_C(f32) bias = FRAGMENT_C(f32)(0), acc[FRAGMENTS_M];
        if (has_bias) bias = load_biases(biases, column);
        FOR_EACH_FRAGMENT acc[i] = bias;
        // NVIDIA's GPUs have the registers to ask for all of them at once.
        FRAGMENT_B(f16) w[WIDTH / MMA_K];
#define LOAD_WEIGHTS w[k / MMA_K] = load_weights(weights, inputs, column & -MMA_N, k)
        if (SAME_LAYOUTS != 0) FOR_EACH_K LOAD_WEIGHTS;
        FOR_EACH_K {
            if (SAME_LAYOUTS == 0) LOAD_WEIGHTS;
            FOR_EACH_FRAGMENT acc[i] = coopMatMulAdd(x[i][k / MMA_K], w[k / MMA_K], acc[i]);
        }
        FOR_EACH_FRAGMENT {
            FOR_EACH_ELEMENT(bias, acc[i][e] = activate(layer, acc[i][e]))
            if (layer == SOFTMAX_LAYER)
                coopMatStore(acc[i], activations, slot(i * MMA_M, column / 4), PITCH, ROW_MAJOR);
            else
                put_fragment(i * MMA_M, column / CHUNK, acc[i]);
        }
    }
    if (outputs % BLOCK != 0 && layer != SOFTMAX_LAYER) clear_padding(outputs);
}

void main() {
    run_network(int(gl_SubgroupID), gl_SubgroupInvocationID);
}
