// Networks that each thread evaluates by itself: shaders/mlp/thread.glsl and coopvec.comp.
#include "ops/layout.h"
#include "ops/mlp_internal.h"
#include "ops/tiers.h"

enum { SUBGROUPS = 4 };

const cm_view *cm_network_memory(const cm_network *network) {
    return &network->weights;
}

bool cm_network_has_vectors(const cm_network *network) {
    return network->for_vectors &&
           cm_allowed_tiers(network->weights.device) >> CM_TIER_COOPVEC & 1;
}

void cm_define_thread_layers(cm_launch *launch, const cm_network *network) {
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
    cm_define_text(launch, "THREAD_ORDER",
                   network->trains_vectors ? "TRAINING_OPTIMAL" : "INFERENCING_OPTIMAL");
    cm_define_thread_layers(launch, network);
    return CM_OK;
}

cm_status cm_network_run_vectors(const cm_network *network, const cm_ids *ids, int first_slot,
                                 const cm_view *left, const cm_view *x, const cm_view *y) {
    int threads = (int)cm_debug_option("v_subgroups", SUBGROUPS) * cm_device_describe(x->device)->subgroup_size; // TRIAL
    int64_t rows = x->shape.dims[0], span = CM_MAX(cm_view_span(x), cm_view_span(y));
    cm_launch launch;
    cm_launch_begin(&launch, x->device, "mlp/coopvec.comp", "mlp", CM_TIER_COOPVEC, threads);
    CM_TRY(cm_define_network_thread(&launch, network));
    cm_define_network_input(&launch, network, x);
    cm_define(&launch, "OUTPUTS", (int)cm_last_layer(network)->outputs);
    cm_define(&launch, "STAGED", (int)cm_debug_option("v_staged", 0)); // TRIAL
    int turns = (int)cm_debug_option("v_turns", 1); // TRIAL
    cm_define(&launch, "TURNS", turns);
    bool wide;
    CM_TRY(cm_choose_index(&launch, CM_MAX(span, ids ? cm_view_span(ids->values) : 0), &wide));
    if (ids) {
        cm_pass_ids(&launch, wide, ids);
        cm_pass_output(&launch, left->buffer, 0);
        cm_pass_u32(&launch, (uint32_t)first_slot);
        cm_pass_u32(&launch, (uint32_t)network->members);
    }
    cm_pass_input(&launch, x->buffer, cm_view_byte_offset(x));
    cm_pass_output(&launch, y->buffer, 0);
    cm_pass_input(&launch, network->weights.buffer, 0);
    cm_pass_index(&launch, wide, rows);
    cm_pass_index(&launch, wide, x->strides[0]);
    cm_pass_index(&launch, wide, x->strides[1]);
    // Rows that are not finite take plain arithmetic, so that is the bound.
    return cm_launch_run(&launch, CM_CEIL_DIV(rows, (int64_t)threads * turns), cm_network_cost(network, rows, false));
}
