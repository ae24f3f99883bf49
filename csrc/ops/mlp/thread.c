// Networks that each thread evaluates by itself: shaders/mlp/thread.glsl.
#include <math.h>

#include "ops/core/tiers.h"
#include "ops/matmul/calibrate.h"
#include "ops/mlp/internal.h"

enum {
    CHUNK = 16,                  // bytes in a unit of shared memory
    WIDEST_IN_REGISTERS = 96,    // a wider one spills
    MOST_IN_REGISTERS = 1 << 15, // weights, whose products are all written out
    OPERAND_FRAGMENTS = 2,       // of rows, which share each load of weights
    MOST_TURNS = 4,              // members of a family that a subgroup runs in turn
    MOST_KEPT = 32,              // inputs and outputs, which stay in registers between turns
};

const cm_view *cm_network_memory(const cm_network *network) {
    return &network->weights;
}

bool cm_network_has_vectors(const cm_network *network) {
    return network->for_vectors && cm_allowed_tiers(network->weights.device) >> CM_TIER_COOPVEC & 1;
}

// Written out for each register, any other activation would take too long to compile.
static bool stays_in_registers(const cm_network *network) {
    bool stays = network->order->in_quads && cm_network_width(network) <= WIDEST_IN_REGISTERS &&
                 network->weight_count <= MOST_IN_REGISTERS;
    for (const cm_packed_layer *layer = network->layers; layer < cm_last_layer(network); layer++)
        stays &= layer->activation <= CM_LEAKY_RELU || layer->activation == CM_HARDSWISH;
    return stays;
}

// 0 if the matrix units cannot run it.
static int staged_pitch(const cm_network *network) {
    const cm_device *device = network->weights.device;
    const cm_device_info *info = cm_device_describe(device);
    unsigned tiers = cm_allowed_tiers(device) & (1U << CM_TIER_COOPMAT | 1U << CM_TIER_COOPVEC);
    // The stand-in cannot tell which threads make a call, unless a test vouches that all do.
    if (!network->for_matrices || tiers != 1U << CM_TIER_COOPMAT || !info->shuffles ||
        info->subgroup_size > 32 || cm_debug_option("stand_in", 0) == 1)
        return 0;
    const cm_matrix_shape *shape = cm_find_matrix_shape(device, CM_FLOAT16, CM_FLOAT32);
    int64_t floats = stays_in_registers(network) ? CM_WEIGHT_BLOCK : cm_network_width(network);
    // An odd pitch puts the rows of a fragment in different banks.
    int pitch = (int)cm_padded(floats) * 4 / CHUNK | 1;
    bool fits = (shape->n == 8 || shape->n == 16) && (shape->k == 8 || shape->k == 16) &&
                info->subgroup_size % shape->m == 0 &&
                info->subgroup_size * pitch * CHUNK <= info->max_shared_memory;
    return fits ? pitch : 0;
}

// Those of shaders/mlp/thread_matrices.glsl.
static void define_matrices(cm_launch *launch, const cm_network *network, int pitch) {
    const cm_matrix_shape *shape = cm_find_matrix_shape(launch->device, CM_FLOAT16, CM_FLOAT32);
    int rows = cm_device_describe(launch->device)->subgroup_size;
    cm_define_network_fragments(launch, network, shape);
    cm_define(launch, "THREAD_IN_REGISTERS", stays_in_registers(network));
    cm_define(launch, "THREAD_FRAGMENTS", CM_MIN(rows / shape->m, OPERAND_FRAGMENTS));
    cm_define(launch, "THREAD_STEPS", (int)cm_padded(cm_network_width(network)) / shape->k);
    cm_define(launch, "THREAD_PITCH", pitch);
    cm_define(launch, "THREAD_MATRIX_COPY", 2 * (int)network->weight_count);
    int64_t kept = network->layers[0].inputs + cm_last_layer(network)->outputs;
    cm_define(launch, "THREAD_TURNS", CM_MIN(network->members, kept <= MOST_KEPT ? MOST_TURNS : 1));
}

static void define_layers(cm_launch *launch, const cm_network *network) {
    cm_define_text(launch, "THREAD_LAYERS", "");
    for (int i = 0; i < network->count; i++) {
        const cm_packed_layer *layer = &network->layers[i];
        cm_activation inner =
            layer->activation == CM_SOFTMAX ? CM_NO_ACTIVATION : layer->activation;
        int64_t weights = layer->weight_offset * cm_dtypes[network->weights.dtype].size;
        int64_t biases = 4 * (network->biases.offset + layer->bias_offset);
        cm_define_entry(launch, "LAYER", "iiiisiiiii", i, i + 1, (int)layer->inputs,
                        (int)layer->outputs, cm_activation_names[inner], layer->has_bias,
                        (int)weights, (int)biases, layer->vector_weights, layer->vector_biases);
    }
}

cm_status cm_define_network_thread(cm_launch *launch, const cm_network *network, int *out_pitch) {
    if (network->count > CM_MOST_THREAD_LAYERS || network->member_size > INT32_MAX)
        return cm_fail(CM_BAD_VALUE, "a network inside a kernel has at most %d layers and 2 GiB",
                       CM_MOST_THREAD_LAYERS);
    cm_define_text(launch, "THREAD_T", cm_dtypes[network->weights.dtype].tag);
    cm_define(launch, "THREAD_INPUTS", (int)network->layers[0].inputs);
    cm_define(launch, "THREAD_OUTPUTS", (int)cm_last_layer(network)->outputs);
    cm_define(launch, "THREAD_WIDTH", (int)cm_network_width(network));
    cm_define(launch, "THREAD_DEPTH", network->count);
    cm_define(launch, "THREAD_IN_BLOCKS", network->fused);
    cm_define(launch, "THREAD_SOFTMAX", cm_last_layer(network)->activation == CM_SOFTMAX);
    cm_define(launch, "THREAD_MEMBER_SIZE", (int)network->member_size);
    cm_define(launch, "THREAD_VECTORS", cm_network_has_vectors(network));
    int pitch = staged_pitch(network);
    bool pay = true; // One kernel serves any number of rows.
    if (pitch > 0) CM_TRY(cm_matrices_pay(launch->device, INFINITY, 0, &pay));
    if (!pay) pitch = 0;
    if (out_pitch) *out_pitch = pitch;
    cm_define(launch, "THREAD_MATRICES", pitch > 0);
    if (pitch > 0) define_matrices(launch, network, pitch);
    define_layers(launch, network);
    return CM_OK;
}
