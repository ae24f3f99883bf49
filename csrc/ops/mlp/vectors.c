// Where a network's parameters lie for cooperative vectors.
#include "ops/core/tiers.h"
#include "ops/expression/elementwise.h"
#include "ops/mlp/internal.h"

// Lays out a layer's weights and then its bias from `*end` on, which moves past them.
static cm_status lay_out_layer(const cm_device *device, cm_packed_layer *layer, int *end,
                               int32_t *out_places) {
    int rows = (int)layer->outputs, count = rows * (int)layer->inputs, length;
    CM_TRY(cm_find_vector_layout(device, rows, (int)layer->inputs, out_places, &length));
    layer->vector_weights = CM_ROUND_UP(*end, CM_VECTOR_ALIGNMENT);
    layer->vector_biases = CM_ROUND_UP(layer->vector_weights + 2 * length, CM_VECTOR_ALIGNMENT);
    *end = layer->vector_biases + (layer->has_bias ? 2 * (int)cm_padded(rows) : 0);
    for (int i = 0; i < count; i++) out_places[i] += layer->vector_weights / 2;
    for (int i = 0; i < rows && layer->has_bias; i++)
        out_places[count + i] = layer->vector_biases / 2 + i;
    return CM_OK;
}

static cm_status lay_out_copy(cm_network *network, cm_device *device, int32_t *places) {
    int end = (int)network->member_size;
    for (cm_packed_layer *layer = network->layers; layer <= cm_last_layer(network); layer++)
        CM_TRY(lay_out_layer(device, layer, &end, places + layer->first_parameter));
    cm_shape shape = {1, {network->parameter_count}};
    CM_TRY(cm_upload(device, CM_INT32, &shape, places, &network->vector_places));
    network->member_size = end;
    network->for_vectors = true;
    return CM_OK;
}

cm_status cm_lay_out_vectors(cm_network *network, cm_device *device) {
    if (!network->for_matrices || network->count > CM_MOST_THREAD_LAYERS ||
        !(cm_working_tiers(device) >> CM_TIER_COOPVEC & 1))
        return CM_OK;
    int32_t *places = cm_calloc((size_t)network->parameter_count, sizeof *places);
    if (!places) return cm_no_host_memory();
    cm_status status = lay_out_copy(network, device, places);
    cm_free(places);
    if (status != CM_FAILED) return status;
    cm_post_message("warning", "a network cannot use the coopvec tier: %s", cm_error());
    return CM_OK;
}
