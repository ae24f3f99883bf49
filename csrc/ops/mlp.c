// Checking and packing a network, and running a wide one.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/mlp_internal.h"

enum { PLACE_WORDS = 8 };

static int64_t padded(int64_t width) {
    return CM_ROUND_UP(width, CM_WEIGHT_BLOCK);
}

static cm_status check_layers(const cm_layer *layers, int count) {
    if (count == 0) return cm_fail(CM_BAD_VALUE, "a network needs at least one layer");
    for (int i = 0; i < count; i++) {
        if (layers[i].inputs < 1 || layers[i].outputs < 1 ||
            (i > 0 && layers[i].inputs != layers[i - 1].outputs))
            return cm_fail(CM_BAD_VALUE, "layer %d is empty, or does not fit the one before", i);
        if (layers[i].activation == CM_SOFTMAX && i != count - 1)
            return cm_fail(CM_BAD_VALUE, "layer %d: only the last layer may have softmax", i);
    }
    return CM_OK;
}

static cm_view weight_of(const cm_network *network, const cm_packed_layer *layer) {
    cm_view weight = network->weights;
    weight.offset = layer->weight_offset;
    weight.shape = (cm_shape){2, {layer->outputs, layer->inputs}};
    weight.strides[0] = padded(layer->inputs);
    weight.strides[1] = 1;
    return weight;
}

static cm_view bias_of(const cm_network *network, const cm_packed_layer *layer) {
    cm_view bias = network->biases;
    bias.offset = layer->bias_offset;
    bias.shape.dims[0] = layer->outputs;
    return bias;
}

static void pack_weights(const cm_layer *layer, bool in_blocks, int64_t size, char *out) {
    const int64_t side = CM_WEIGHT_BLOCK, pitch = padded(layer->inputs);
    for (int64_t row = 0; row < layer->outputs; row++) {
        for (int64_t column = 0; column < layer->inputs; column += side) {
            int64_t to = in_blocks ? (row - row % side) * pitch + (column + row % side) * side
                                   : row * pitch + column;
            const char *from = (const char *)layer->weight + (row * layer->inputs + column) * size;
            memcpy(out + to * size, from, (size_t)(CM_MIN(side, layer->inputs - column) * size));
        }
    }
}

static void pack_fragments(const cm_layer *layer, const cm_weight_order *order, bool transposed,
                           uint16_t *out) {
    const int64_t side = CM_WEIGHT_BLOCK,
                  pitch = padded(transposed ? layer->outputs : layer->inputs);
    const uint16_t *weight = layer->weight;
    for (int64_t output = 0; output < layer->outputs; output++) {
        for (int64_t input = 0; input < layer->inputs; input++) {
            int64_t row = transposed ? input : output, column = transposed ? output : input;
            int64_t block = (row - row % side) * pitch + (column - column % side) * side;
            out[block + order->place[row % side * side + column % side]] = *weight++;
        }
    }
}

// Sets the offsets, and returns the numbers of weights and biases with their padding.
static cm_shape lay_out(cm_network *network, const cm_layer *layers,
                        int32_t (*out_places)[PLACE_WORDS]) {
    int64_t weights = 0, biases = 0;
    for (int i = 0; i < network->count; i++) {
        const cm_layer *layer = &layers[i];
        network->layers[i] = (cm_packed_layer){.inputs = layer->inputs,
                                               .outputs = layer->outputs,
                                               .weight_offset = weights,
                                               .bias_offset = biases,
                                               .has_bias = layer->bias != NULL,
                                               .activation = layer->activation};
        int64_t end =
            network->parameter_count + layer->outputs * (layer->inputs + (layer->bias != NULL));
        const int64_t place[PLACE_WORDS] = {network->parameter_count, end,     layer->inputs,
                                            layer->outputs,           weights, biases,
                                            network->partial_size};
        for (int word = 0; word < PLACE_WORDS; word++) out_places[i][word] = (int32_t)place[word];
        network->parameter_count = end;
        network->partial_size += padded(layer->outputs) * (padded(layer->inputs) + CM_WEIGHT_BLOCK);
        weights += padded(layer->outputs) * padded(layer->inputs);
        biases += padded(layer->outputs);
    }
    return (cm_shape){2, {weights, biases}};
}

static cm_status pack(cm_network *network, cm_device *device, const cm_layer *layers,
                      cm_dtype dtype) {
    CM_TRY(cm_find_weight_order(device, &network->order));
    enum { ORDER_ROWS = sizeof network->order->place / sizeof(int32_t) / PLACE_WORDS };
    int32_t (*places)[PLACE_WORDS] = calloc((size_t)network->count + ORDER_ROWS, sizeof *places);
    if (!places) return cm_no_host_memory();
    memcpy(places, network->order->place, sizeof network->order->place);
    cm_shape counts = lay_out(network, layers, places + ORDER_ROWS);
    network->fused = cm_network_can_fuse(network);
    network->copy_size = network->fused && dtype == CM_FLOAT16 ? counts.dims[0] : 0;
    int64_t weight_count = counts.dims[0] + 2 * network->copy_size, bias_count = counts.dims[1];
    int64_t size = cm_dtypes[dtype].size;

    char *weights = calloc((size_t)weight_count + 1, (size_t)size);
    float *biases = calloc((size_t)bias_count + 1, sizeof *biases);
    cm_status status = weights && biases ? CM_OK : cm_no_host_memory();
    for (int i = 0; i < network->count && status == CM_OK; i++) {
        const cm_packed_layer *layer = &network->layers[i];
        pack_weights(&layers[i], network->fused, size, weights + layer->weight_offset * size);
        for (int copy = 1; copy <= 2 && network->copy_size; copy++)
            pack_fragments(&layers[i], network->order, copy == 2,
                           (uint16_t *)weights + copy * network->copy_size + layer->weight_offset);
        if (layers[i].bias)
            memcpy(biases + layer->bias_offset, layers[i].bias,
                   (size_t)layer->outputs * sizeof *biases);
    }
    if (status == CM_OK)
        status =
            cm_upload(device, dtype, &(cm_shape){1, {weight_count}}, weights, &network->weights);
    if (status == CM_OK)
        status =
            cm_upload(device, CM_FLOAT32, &(cm_shape){1, {bias_count}}, biases, &network->biases);
    if (status == CM_OK)
        status =
            cm_upload(device, CM_INT32, &(cm_shape){2, {ORDER_ROWS + network->count, PLACE_WORDS}},
                      places, &network->places);
    free(weights);
    free(biases);
    free(places);
    return status;
}

cm_status cm_network_create(cm_device *device, const cm_layer *layers, int count, cm_dtype dtype,
                            cm_network **out_network) {
    if (dtype != CM_FLOAT16 && dtype != CM_FLOAT32)
        return cm_fail(CM_BAD_TYPE, "a network is float16 or float32, not %s",
                       cm_dtypes[dtype].name);
    CM_TRY(check_layers(layers, count));
    cm_network *network = calloc(1, sizeof *network + (size_t)count * sizeof network->layers[0]);
    if (!network) return cm_no_host_memory();
    network->count = count;
    cm_status status = pack(network, device, layers, dtype);
    if (status == CM_OK)
        *out_network = network;
    else
        cm_network_destroy(network);
    return status;
}

void cm_network_destroy(cm_network *network) {
    if (!network) return;
    cm_buffer_release(network->weights.buffer);
    cm_buffer_release(network->biases.buffer);
    cm_buffer_release(network->places.buffer);
    free(network);
}

cm_device *cm_network_device(const cm_network *network) {
    return network->weights.device;
}

static cm_status run_layers(const cm_network *network, const cm_view *x, cm_view *out_view) {
    *out_view = *x;
    if (x->dtype == network->weights.dtype)
        cm_buffer_retain(x->buffer);
    else
        CM_TRY(cm_copy(x, network->weights.dtype, out_view));
    for (int i = 0; i < network->count; i++) {
        const cm_packed_layer *layer = &network->layers[i];
        cm_view input = *out_view, weight = weight_of(network, layer);
        cm_view bias = bias_of(network, layer);
        cm_matmul_options options = {.bias = layer->has_bias ? &bias : NULL,
                                     .activation = layer->activation};
        cm_status status = cm_linear(&input, &weight, &options, out_view);
        cm_buffer_release(input.buffer);
        CM_TRY(status);
    }
    return CM_OK;
}

static cm_status check_input(const cm_view *x, int64_t inputs) {
    if (x->shape.ndim > 0 && x->shape.dims[x->shape.ndim - 1] == inputs) return CM_OK;
    return cm_fail(CM_BAD_VALUE, "the network takes inputs of shape (..., %" PRId64 "), not %s",
                   inputs, cm_format_shape(&x->shape).text);
}

cm_status cm_check_network_input(const cm_network *network, const cm_view *x) {
    return check_input(x, network->layers[0].inputs);
}

static cm_status run_rows(const cm_network *network, const cm_view *x, cm_view *out_view) {
    CM_TRY(cm_check_network_input(network, x));
    if (!network->fused) return run_layers(network, x, out_view);
    cm_shape shape = {2, {x->shape.dims[0], network->layers[network->count - 1].outputs}};
    CM_TRY(cm_view_create(x->device, network->weights.dtype, &shape, out_view));
    return cm_keep_if_ok(cm_network_run_fused(network, x, out_view), out_view);
}

// Inside the network's kernel, which has few threads in flight, every encoding measured slower.
static cm_status run_encoded(const cm_network *network, const cm_encoding *encoding,
                             const cm_view *x, cm_view *out_view) {
    cm_view features;
    CM_TRY(cm_encode(encoding, x, network->weights.dtype, &features));
    cm_status status = run_rows(network, &features, out_view);
    cm_buffer_release(features.buffer);
    return status;
}

cm_status cm_network_run(const cm_network *network, const cm_encoding *encoding, const cm_view *x,
                         cm_view *out_view) {
    int64_t inputs = encoding ? cm_encoding_inputs(encoding) : network->layers[0].inputs;
    CM_TRY(check_input(x, inputs));
    if (!network->fused && !encoding) return run_layers(network, x, out_view);

    cm_shape shape = x->shape, flat = {2, {cm_shape_size(&shape) / inputs, inputs}};
    cm_view rows = *x;
    bool copies = !cm_view_reshape(&rows, &flat);
    if (copies) {
        CM_TRY(cm_copy(x, encoding ? x->dtype : network->weights.dtype, &rows));
        cm_view_reshape(&rows, &flat);
    }
    cm_status status = encoding ? run_encoded(network, encoding, &rows, out_view)
                                : run_rows(network, &rows, out_view);
    if (copies) cm_buffer_release(rows.buffer);
    shape.dims[shape.ndim - 1] = network->layers[network->count - 1].outputs;
    if (status == CM_OK) cm_view_reshape(out_view, &shape);
    return status;
}
