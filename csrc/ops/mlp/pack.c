// Making a network: laying out its copies of the parameters, and filling them on the device.
#include <math.h>
#include <string.h>

#include "gpu/program.h"
#include "ops/core/tiers.h"
#include "ops/expression/elementwise.h"
#include "ops/expression/loop.h"
#include "ops/mlp/internal.h"

enum {
    PLACE_WORDS = 8,
    MEMBER_ALIGNMENT = 128,  // a cache line
    MOST_UPLOADED = 1 << 18, // parameters at a time, since they are float32 until they are packed
};

static cm_status check_layers(const cm_layer *layers, int count) {
    if (count == 0) return cm_fail(CM_BAD_VALUE, "a network needs at least one layer");
    for (int i = 0; i < count; i++) {
        if (layers[i].inputs < 1 || layers[i].outputs < 1 || layers[i].inputs > INT32_MAX ||
            layers[i].outputs > INT32_MAX || (i > 0 && layers[i].inputs != layers[i - 1].outputs))
            return cm_fail(CM_BAD_VALUE, "layer %d is empty, or does not fit the one before", i);
        if (layers[i].activation == CM_SOFTMAX && i != count - 1)
            return cm_fail(CM_BAD_VALUE, "layer %d: only the last layer may have softmax", i);
    }
    return CM_OK;
}

cm_view cm_layer_weight(const cm_network *network, const cm_packed_layer *layer) {
    cm_view weight = network->weights;
    weight.offset = layer->weight_offset;
    weight.shape = (cm_shape){2, {layer->outputs, layer->inputs}};
    weight.strides[0] = cm_padded(layer->inputs);
    weight.strides[1] = 1;
    return weight;
}

cm_view cm_layer_bias(const cm_network *network, const cm_packed_layer *layer) {
    cm_view bias = network->biases;
    bias.offset += layer->bias_offset;
    bias.shape.dims[0] = layer->outputs;
    return bias;
}

// Returns the number of biases, with their padding.
static int64_t lay_out_layers(cm_network *network, const cm_layer *layers) {
    int64_t biases = 0;
    for (int i = 0; i < network->count; i++) {
        const cm_layer *layer = &layers[i];
        network->layers[i] = (cm_packed_layer){.inputs = layer->inputs,
                                               .outputs = layer->outputs,
                                               .has_bias = layer->has_bias,
                                               .activation = layer->activation,
                                               .first_parameter = network->parameter_count,
                                               .weight_offset = network->weight_count,
                                               .bias_offset = biases,
                                               .partial_offset = network->partial_size};
        int64_t rows = cm_padded(layer->outputs), pitch = cm_padded(layer->inputs);
        network->parameter_count += layer->outputs * (layer->inputs + layer->has_bias);
        network->weight_count += rows * pitch;
        network->partial_size += rows * (pitch + CM_WEIGHT_BLOCK);
        biases += rows;
    }
    return biases;
}

static cm_status upload_places(cm_network *network, cm_device *device) {
    enum { ORDER_ROWS = sizeof network->order->place / sizeof(int32_t) / PLACE_WORDS };
    int32_t (*places)[PLACE_WORDS] = cm_calloc((size_t)network->count + ORDER_ROWS, sizeof *places);
    if (!places) return cm_no_host_memory();
    memcpy(places, network->order->place, sizeof network->order->place);
    for (int i = 0; i < network->count; i++) {
        const cm_packed_layer *layer = &network->layers[i];
        int64_t end = layer->first_parameter + layer->outputs * (layer->inputs + layer->has_bias);
        const int64_t words[PLACE_WORDS] = {layer->first_parameter, end,
                                            layer->inputs,          layer->outputs,
                                            layer->weight_offset,   layer->bias_offset,
                                            layer->partial_offset};
        for (int word = 0; word < PLACE_WORDS; word++)
            places[ORDER_ROWS + i][word] = (int32_t)words[word];
    }
    cm_shape shape = {2, {ORDER_ROWS + network->count, PLACE_WORDS}};
    cm_status status = cm_upload(device, CM_INT32, &shape, places, &network->places);
    cm_free(places);
    return status;
}

void cm_pass_copies(cm_launch *launch, const cm_network *network, bool written) {
    cm_define_text(launch, "NET_T", cm_dtypes[network->weights.dtype].tag);
    cm_define(launch, "IN_BLOCKS", network->fused);
    cm_define(launch, "FOR_MATRICES", network->for_matrices);
    cm_define(launch, "FOR_QUADS", network->for_matrices && network->order->in_quads);
    cm_define(launch, "FOR_VECTORS", network->for_vectors);
    cm_pass_input(launch, network->places.buffer, 0);
    cm_pass_input(launch, network->vector_places.buffer, 0);
    cm_buffer *memory = written ? network->weights.buffer : NULL;
    cm_pass_output(launch, memory, 0);
    cm_pass_output(launch, memory, cm_view_byte_offset(&network->biases));
    const int64_t counts[] = {network->parameter_count, network->weight_count, network->member_size,
                              network->members};
    for (int i = 0; i < CM_COUNT(counts); i++) cm_pass_u32(launch, (uint32_t)counts[i]);
}

cm_status cm_network_load(const cm_network *network, int64_t first_member,
                          const cm_view *parameters) {
    int threads = cm_streaming_threads(parameters->device);
    int64_t count = cm_shape_size(&parameters->shape);
    if (count > INT32_MAX / 2 || count > cm_network_size(network) ||
        !cm_view_holds(parameters, CM_FLOAT32, count))
        return cm_fail(CM_BAD_VALUE, "a network takes a vector of its parameters, up to 2^30");
    cm_launch launch;
    cm_launch_begin(&launch, parameters->device, "mlp/pack.comp", "pack", CM_TIER_PORTABLE,
                    threads);
    cm_pass_copies(&launch, network, true);
    cm_pass_view(&launch, parameters, false);
    cm_pass_u32(&launch, (uint32_t)first_member);
    cm_pass_u32(&launch, (uint32_t)count);
    return cm_launch_run(&launch, CM_CEIL_DIV(count, threads),
                         16 * CM_COST_OF_BYTE * (double)count);
}

static cm_status pack_members(const cm_network *network, const float *parameters) {
    int64_t each = network->parameter_count, at_once = CM_MAX(MOST_UPLOADED / each, 1);
    for (int64_t first = 0; first < network->members; first += at_once) {
        cm_shape shape = {1, {CM_MIN(at_once, network->members - first) * each}};
        cm_view given;
        CM_TRY(cm_upload(network->weights.device, CM_FLOAT32, &shape, parameters + first * each,
                         &given));
        cm_status status = cm_network_load(network, first, &given);
        cm_buffer_release(given.buffer);
        CM_TRY(status);
    }
    return CM_OK;
}

static cm_status fill(cm_view to, const float *values) {
    int64_t rows = to.shape.dims[0], columns = cm_shape_size(&to.shape) / rows;
    int64_t at_once = CM_MAX(MOST_UPLOADED / columns, 1);
    for (int64_t first = 0; first < rows; first += at_once, to.offset += at_once * to.strides[0]) {
        to.shape.dims[0] = CM_MIN(at_once, rows - first);
        cm_view given;
        CM_TRY(cm_upload(to.device, CM_FLOAT32, &to.shape, values + first * columns, &given));
        cm_status status = cm_assign(&to, cm_input_of(&given));
        cm_buffer_release(given.buffer);
        CM_TRY(status);
    }
    return CM_OK;
}

// These may be too large for the offsets of places.glsl.
static cm_status pack_matrices(const cm_network *network, const float *parameters) {
    for (const cm_packed_layer *layer = network->layers; layer <= cm_last_layer(network); layer++) {
        const float *weight = parameters + layer->first_parameter;
        CM_TRY(fill(cm_layer_weight(network, layer), weight));
        if (layer->has_bias)
            CM_TRY(fill(cm_layer_bias(network, layer), weight + layer->outputs * layer->inputs));
    }
    return CM_OK;
}

static cm_status build(cm_network *network, cm_device *device, const cm_layer *layers,
                       cm_dtype dtype, const float *parameters, int64_t parameter_count) {
    int64_t bias_count = lay_out_layers(network, layers);
    int64_t members = parameter_count / CM_MAX(network->parameter_count, 1);
    network->fused = cm_network_can_fuse(network);
    if (members < 1 || members > CM_MOST_SLOTS ||
        members * network->parameter_count != parameter_count || (members > 1 && !network->fused))
        return cm_fail(CM_BAD_VALUE, "the parameters do not fit the layers, or a bank cannot hold "
                                     "such networks: they must run in one kernel");
    network->members = (int)members;
    network->weights = (cm_view){.device = device, .dtype = dtype};
    CM_TRY(cm_find_weight_order(device, &network->order));
    network->for_matrices =
        network->fused && dtype == CM_FLOAT16 && cm_working_tiers(device) >> CM_TIER_COOPMAT & 1;
    int size = cm_dtypes[dtype].size;
    int copies = network->for_matrices ? 3 + network->order->in_quads : 1;
    int64_t bias_start = network->weight_count * size * copies;
    network->member_size = bias_start + 4 * bias_count;
    CM_TRY(cm_lay_out_vectors(network, device));
    network->member_size = CM_ROUND_UP(network->member_size, MEMBER_ALIGNMENT);
    if (network->fused && network->member_size > INT32_MAX)
        return cm_fail(CM_BAD_VALUE, "a network of %d narrow layers is too deep", network->count);
    CM_TRY(upload_places(network, device));

    cm_shape words = {1, {members * network->member_size / 4}};
    cm_view all;
    CM_TRY(cm_view_create(device, CM_FLOAT32, &words, &all));
    network->weights = network->biases = all;
    network->weights.dtype = dtype;
    network->weights.shape.dims[0] = words.dims[0] * 4 / size;
    network->biases.offset = bias_start / 4;
    network->biases.shape.dims[0] = bias_count;
    CM_TRY(cm_assign(&all, (cm_input){.dtype = CM_FLOAT32}));
    return (network->fused ? pack_members : pack_matrices)(network, parameters);
}

cm_status cm_network_create(cm_device *device, const cm_layer *layers, int count, cm_dtype dtype,
                            const float *parameters, int64_t parameter_count,
                            cm_network **out_network) {
    if (dtype != CM_FLOAT16 && dtype != CM_FLOAT32)
        return cm_fail(CM_BAD_TYPE, "a network is float16 or float32, not %s",
                       cm_dtypes[dtype].name);
    CM_TRY(check_layers(layers, count));
    cm_network *network = cm_calloc(1, sizeof *network + (size_t)count * sizeof network->layers[0]);
    if (!network) return cm_no_host_memory();
    network->count = count;
    network->checks_overflow = dtype == CM_FLOAT16;
    for (int64_t i = 0; i < parameter_count; i++)
        network->checks_overflow &= isfinite(parameters[i]) != 0;
    cm_capture *capture = cm_begin_aside();
    cm_status status = build(network, device, layers, dtype, parameters, parameter_count);
    cm_end_aside(capture);
    if (status == CM_OK)
        *out_network = network;
    else
        cm_network_destroy(network);
    return status;
}

void cm_network_destroy(cm_network *network) {
    if (!network) return;
    cm_buffer_release(network->weights.buffer);
    cm_buffer_release(network->places.buffer);
    cm_buffer_release(network->vector_places.buffer);
    cm_free(network);
}
