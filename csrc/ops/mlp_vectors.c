// Where a network's parameters and their gradients lie for cooperative vectors.
#include <stdlib.h>

#include "ops/elementwise.h"
#include "ops/mlp_internal.h"
#include "ops/tiers.h"

// Lays out a layer's weights and then its bias from `*end` on, which moves past them. The places
// are in elements, and the rest in bytes.
static cm_status lay_out_layer(const cm_device *device, const cm_packed_layer *layer,
                               cm_dtype dtype, bool training, int *end, int *out_weights,
                               int *out_biases, int32_t *out_places) {
    cm_vector_matrix matrix = {dtype, (int)layer->outputs, (int)layer->inputs, training};
    int element = cm_dtypes[dtype].size, count = matrix.rows * matrix.columns, size;
    CM_TRY(cm_find_vector_layout(device, &matrix, out_places, &size));
    *out_weights = CM_ROUND_UP(*end, CM_VECTOR_ALIGNMENT);
    *out_biases = CM_ROUND_UP(*out_weights + size, CM_VECTOR_ALIGNMENT);
    *end = *out_biases + (layer->has_bias ? (int)cm_padded(layer->outputs) * element : 0);
    for (int i = 0; i < count; i++) out_places[i] += *out_weights / element;
    for (int i = 0; i < matrix.rows && layer->has_bias; i++)
        out_places[count + i] = *out_biases / element + i;
    return CM_OK;
}

// As locate() in shaders/mlp/places.glsl finds it.
static int32_t partial_place(const cm_packed_layer *layer, int64_t own) {
    const int64_t side = CM_WEIGHT_BLOCK, pitch = cm_padded(layer->inputs);
    int64_t past = own - layer->outputs * layer->inputs;
    int64_t row = past < 0 ? own / layer->inputs : past;
    int64_t column = past < 0 ? own % layer->inputs : pitch;
    return (int32_t)(layer->partial_offset + (row - row % side) * (pitch + side) +
                     (column - column % side + row % side) * side + column % side);
}

// `places` has room for two vectors as long as the parameters.
static cm_status lay_out_sums(cm_network *network, cm_device *device, int32_t *places) {
    int end = 0;
    for (cm_packed_layer *layer = network->layers; layer <= cm_last_layer(network); layer++) {
        int32_t *own = places + layer->first_parameter;
        CM_TRY(lay_out_layer(device, layer, CM_FLOAT32, true, &end, &layer->vector_sums,
                             &layer->vector_bias_sums, own));
        for (int64_t i = 0; i < layer->outputs * (layer->inputs + layer->has_bias); i++)
            own[network->parameter_count + i] = partial_place(layer, i);
    }
    network->sum_count = CM_ROUND_UP(end, CM_VECTOR_ALIGNMENT) / 4;
    cm_shape shape = {2, {2, network->parameter_count}};
    return cm_upload(device, CM_INT32, &shape, places, &network->sum_places);
}

static cm_status lay_out_copy(cm_network *network, cm_device *device, int32_t *places) {
    // The matrix kernels measured faster at every size, so only the tests ask for this.
    bool trains = cm_device_describe(device)->trains_vectors && cm_debug_option("vector_training", 0);
    int end = (int)network->member_size;
    for (cm_packed_layer *layer = network->layers; layer <= cm_last_layer(network); layer++)
        CM_TRY(lay_out_layer(device, layer, CM_FLOAT16, trains, &end, &layer->vector_weights,
                             &layer->vector_biases, places + layer->first_parameter));
    cm_shape shape = {1, {network->parameter_count}};
    CM_TRY(cm_upload(device, CM_INT32, &shape, places, &network->vector_places));
    if (trains) CM_TRY(lay_out_sums(network, device, places));
    network->member_size = end;
    network->for_vectors = true;
    network->trains_vectors = trains;
    return CM_OK;
}

cm_status cm_lay_out_vectors(cm_network *network, cm_device *device) {
    if (!network->for_matrices || network->count > CM_MOST_THREAD_LAYERS ||
        !(cm_working_tiers(device) >> CM_TIER_COOPVEC & 1))
        return CM_OK;
    int32_t *places = calloc(2 * (size_t)network->parameter_count, sizeof *places);
    if (!places) return cm_no_host_memory();
    cm_status status = lay_out_copy(network, device, places);
    free(places);
    if (status != CM_FAILED) return status;
    cm_post_message("warning", "a network cannot use the coopvec tier: %s", cm_error());
    return CM_OK;
}
