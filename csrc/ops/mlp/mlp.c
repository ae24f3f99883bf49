// Running a network: in one kernel, or layer by layer.
#include <inttypes.h>

#include "ops/expression/elementwise.h"
#include "ops/expression/loop.h"
#include "ops/matmul/matmul.h"
#include "ops/mlp/internal.h"

cm_device *cm_network_device(const cm_network *network) {
    return network->weights.device;
}

int cm_network_members(const cm_network *network) {
    return network->members;
}

bool cm_network_checks_overflow(const cm_network *network) {
    return network->checks_overflow;
}

int64_t cm_network_size(const cm_network *network) {
    return network->members * network->parameter_count;
}

// One layer on float16 inputs is a product like any other, and may take its reader as its epilogue.
static bool may_hide_overflow(const cm_network *network, const cm_view *x) {
    return network->checks_overflow && (network->count > 1 || x->dtype != CM_FLOAT16);
}

static cm_status check_overflow(const cm_view *x, const cm_view *y) {
    int threads = cm_streaming_threads(x->device);
    int64_t count = cm_shape_size(&y->shape);
    cm_launch launch;
    cm_launch_begin(&launch, x->device, "mlp/overflow.comp", "check", CM_TIER_PORTABLE, threads);
    cm_define_text(&launch, "X_T", cm_dtypes[x->dtype].tag);
    cm_define(&launch, "INPUTS", (int)x->shape.dims[1]);
    cm_pass_check_record(&launch);
    cm_pass_view(&launch, x, false);
    cm_pass_view(&launch, y, true); // so that it counts as one of y's producers
    bool wide;
    CM_TRY(cm_choose_index(&launch, CM_MAX(cm_view_span(x), count), &wide));
    const int64_t sizes[] = {count, y->shape.dims[1], x->strides[0], x->strides[1]};
    for (int i = 0; i < CM_COUNT(sizes); i++) cm_pass_index(&launch, wide, sizes[i]);
    return cm_launch_run(&launch, CM_CEIL_DIV(count, 8 * (int64_t)threads),
                         2 * CM_COST_OF_BYTE * (double)count);
}

static bool hides_infinity(cm_activation activation) {
    return activation == CM_SIGMOID || activation == CM_TANH || activation == CM_EXP;
}

// `x` is a matrix if it may hide an overflow.
static cm_status run_layers(const cm_network *network, const cm_view *x, cm_view *out_view) {
    bool checks = may_hide_overflow(network, x);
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
        bool hides = checks && hides_infinity(layer->activation) && input.buffer != x->buffer;
        cm_status status = hides ? check_overflow(x, &input) : CM_OK;
        if (status == CM_OK) status = cm_linear(&input, &weight, &options, out_view);
        cm_buffer_release(input.buffer);
        CM_TRY(status);
    }
    if (!checks || hides_infinity(cm_last_layer(network)->activation)) return CM_OK;
    return cm_keep_if_ok(check_overflow(x, out_view), out_view);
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

static cm_status run_on_grid(const cm_network *network, const cm_network_plan *plan,
                             cm_encoding *grid, const cm_view *x, cm_view *out_view) {
    cm_shape shape = {2, {x->shape.dims[0], cm_last_layer(network)->outputs}};
    CM_TRY(cm_view_create(x->device, CM_FLOAT16, &shape, out_view));
    cm_view rounded;
    cm_status status = cm_encoding_rounded_table(grid, shape.dims[0], &rounded)
                           ?: cm_network_run_on_grid(network, plan, grid, &rounded, x, out_view);
    cm_buffer_release(rounded.buffer);
    return cm_keep_if_ok(status, out_view);
}

// A grid waits for memory, which the network's kernel can hide. Other encodings are slower there.
static cm_status run_encoded(const cm_network *network, cm_encoding *encoding, const cm_view *x,
                             cm_view *out_view) {
    CM_TRY(cm_check_encoding_rows(encoding, x, NULL));
    if (network->fused && cm_encoding_width(encoding) == network->layers[0].inputs &&
        cm_encoding_is_paired(encoding)) {
        cm_network_plan plan;
        CM_TRY(cm_plan_trusted_network(network, CM_ENCODED_ROWS, x->shape.dims[0], &plan));
        if (plan.kernel == CM_QUAD_NETWORK)
            return run_on_grid(network, &plan, encoding, x, out_view);
    }
    cm_view features;
    CM_TRY(cm_encode(encoding, x, NULL, network->weights.dtype, &features));
    cm_status status = run_rows(network, &features, out_view);
    cm_buffer_release(features.buffer);
    return status;
}

cm_status cm_network_run(const cm_network *network, cm_encoding *encoding, const cm_view *x,
                         cm_view *out_view) {
    int64_t inputs = encoding ? cm_encoding_inputs(encoding) : network->layers[0].inputs;
    CM_TRY(check_input(x, inputs));
    if (!network->fused && !encoding && !may_hide_overflow(network, x))
        return run_layers(network, x, out_view);

    cm_shape shape = x->shape, flat = {2, {cm_shape_size(&shape) / inputs, inputs}};
    cm_view rows = *x;
    bool copies = !cm_view_reshape(&rows, &flat);
    if (copies) {
        CM_TRY(cm_copy(x, x->dtype, &rows));
        cm_view_reshape(&rows, &flat);
    }
    cm_status status = encoding ? run_encoded(network, encoding, &rows, out_view)
                                : run_rows(network, &rows, out_view);
    if (copies) cm_buffer_release(rows.buffer);
    shape.dims[shape.ndim - 1] = cm_last_layer(network)->outputs;
    if (status == CM_OK) cm_view_reshape(out_view, &shape);
    return status;
}
