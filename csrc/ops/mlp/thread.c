// Networks that each thread evaluates by itself: shaders/mlp/thread.glsl.
#include "ops/core/tiers.h"
#include "ops/mlp/internal.h"

const cm_view *cm_network_memory(const cm_network *network) {
    return &network->weights;
}

bool cm_network_has_vectors(const cm_network *network) {
    return network->for_vectors && cm_allowed_tiers(network->weights.device) >> CM_TIER_COOPVEC & 1;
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

cm_status cm_define_network_thread(cm_launch *launch, const cm_network *network) {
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
    define_layers(launch, network);
    return CM_OK;
}
