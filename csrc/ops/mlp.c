// Running a network: in one kernel, or layer by layer.
#include <inttypes.h>

#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/mlp_internal.h"

cm_device *cm_network_device(const cm_network *network) {
    return network->weights.device;
}

int cm_network_members(const cm_network *network) {
    return network->members;
}

int64_t cm_network_size(const cm_network *network) {
    return network->members * network->parameter_count;
}

static cm_status run_layers(const cm_network *network, const cm_view *x, cm_view *out_view) {
    *out_view = *x;
    if (x->dtype == network->weights.dtype)
        cm_buffer_retain(x->buffer);
    else
        CM_TRY(cm_copy(x, network->weights.dtype, out_view));
    for (int i = 0; i < network->count; i++) {
        const cm_packed_layer *layer = &network->layers[i];
        cm_view input = *out_view, weight = cm_layer_weight(network, layer);
        cm_view bias = cm_layer_bias(network, layer);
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
    cm_shape shape = {2, {x->shape.dims[0], cm_last_layer(network)->outputs}};
    CM_TRY(cm_view_create(x->device, network->weights.dtype, &shape, out_view));
    return cm_keep_if_ok(cm_network_run_fused(network, NULL, x, out_view), out_view);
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
    shape.dims[shape.ndim - 1] = cm_last_layer(network)->outputs;
    if (status == CM_OK) cm_view_reshape(out_view, &shape);
    return status;
}
