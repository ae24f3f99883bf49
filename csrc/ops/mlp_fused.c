// Planning the kernels of shaders/mlp.
#include <string.h>

#include "ops/layout.h"
#include "ops/mlp_internal.h"
#include "ops/tiers.h"

enum {
    WIDEST = 128,
    MOST_DISTINCT_LAYERS = 64, // each is compiled by itself
    PORTABLE_THREADS = 128,
    PORTABLE_ACTIVATIONS = 4096, // floats in the 16 KiB of shared memory that every device has
};

// More rows a subgroup reuse each fragment of weights more often, but take more registers.
static const struct {
    int widest, rows, subgroups;
} coopmat_tiles[] = {
    {.widest = 64, .rows = 64, .subgroups = 2},
    {.widest = WIDEST, .rows = 32, .subgroups = 4},
};

// How many layers from `first` on are alike, so that one loop can run them.
static int repeats_of(const cm_network *network, int first) {
    const cm_packed_layer *layer = &network->layers[first], *next = layer + 1;
    while (next < network->layers + network->count && next->inputs == layer->inputs &&
           next->outputs == layer->outputs && next->activation == layer->activation &&
           next->has_bias == layer->has_bias)
        next++;
    return (int)(next - layer);
}

int64_t cm_network_width(const cm_network *network) {
    int64_t widest = network->layers[0].inputs;
    for (int i = 0; i < network->count; i++) widest = CM_MAX(widest, network->layers[i].outputs);
    return widest;
}

bool cm_network_can_fuse(const cm_network *network) {
    int distinct = 0;
    for (int i = 0; i < network->count; i += repeats_of(network, i)) distinct++;
    return cm_network_width(network) <= WIDEST && distinct <= MOST_DISTINCT_LAYERS;
}

// The kernel narrows its sums in a matrix, so the shape must exist with float16 sums too.
const cm_matrix_shape *cm_network_matrix_shape(const cm_network *network) {
    const cm_device *device = network->weights.device;
    if (network->weights.dtype != CM_FLOAT16 || !(cm_allowed_tiers(device) >> CM_TIER_COOPMAT & 1))
        return NULL;
    const cm_matrix_shape *shape = cm_find_matrix_shape(device, CM_FLOAT16, CM_FLOAT32);
    cm_matrix_shape narrow = *shape;
    narrow.accumulator = CM_FLOAT16;
    bool fits_blocks = (shape->n == 8 || shape->n == 16) && (shape->k == 8 || shape->k == 16);
    return fits_blocks && shape->m <= 64 && cm_has_matrix_shape(device, narrow) ? shape : NULL;
}

void cm_define_network_fragments(cm_launch *launch, const cm_network *network,
                                 const cm_matrix_shape *shape) {
    cm_define_matrix_shape(launch, shape);
    cm_define(launch, "BY_THREAD", network->order->by_thread);
    // There the hardware's instructions fix both layouts.
    bool nvidia = strcmp(cm_device_describe(launch->device)->vendor, "NVIDIA") == 0;
    cm_define(launch, "SAME_LAYOUTS",
              network->order->by_thread && shape->m == shape->n &&
                  cm_debug_option("same_layouts", nvidia));
}

// Each of these starts the launch, and returns the rows of one workgroup.

static int begin_portable(cm_launch *launch, const cm_network *network) {
    int width = CM_WEIGHT_BLOCK;
    while (width < cm_network_width(network)) width *= 2;
    cm_launch_begin(launch, network->weights.device, "mlp/portable.comp", "mlp", CM_TIER_PORTABLE,
                    PORTABLE_THREADS);
    cm_define(launch, "WIDTH", width);
    cm_define(launch, "ROWS", PORTABLE_ACTIVATIONS / width);
    return PORTABLE_ACTIVATIONS / width;
}

static int begin_coopmat(cm_launch *launch, const cm_network *network,
                         const cm_matrix_shape *shape) {
    const cm_device_info *info = cm_device_describe(network->weights.device);
    int width = CM_ROUND_UP((int)cm_network_width(network), CM_WEIGHT_BLOCK), tile = 0;
    while (tile + 1 < CM_COUNT(coopmat_tiles) && coopmat_tiles[tile].widest < width) tile++;
    // The table is for subgroups of 32; smaller ones have fewer registers.
    int rows = CM_MAX(coopmat_tiles[tile].rows * CM_MIN(info->subgroup_size, 32) / 32, shape->m);
    int subgroups = coopmat_tiles[tile].subgroups;
    const cm_packed_layer *last = &network->layers[network->count - 1];
    int logits =
        last->activation == CM_SOFTMAX ? CM_ROUND_UP((int)last->outputs, CM_WEIGHT_BLOCK) : 0;
    while (subgroups * rows * (CM_MAX(2 * width, 4 * logits) + 16) > info->max_shared_memory ||
           subgroups * info->subgroup_size > info->max_workgroup_size) {
        if (subgroups > 1)
            subgroups /= 2;
        else
            rows /= 2;
    }
    cm_launch_begin(launch, network->weights.device, "mlp/coopmat.comp", "mlp", CM_TIER_COOPMAT,
                    subgroups * info->subgroup_size);
    cm_define_network_fragments(launch, network, shape);
    cm_define(launch, "WIDTH", width);
    cm_define(launch, "ROWS", rows);
    return rows * subgroups;
}

static void define_layers(cm_launch *launch, const cm_network *network) {
    const cm_packed_layer *last = &network->layers[network->count - 1];
    cm_define(launch, "OUTPUTS", (int)last->outputs);
    cm_define_text(launch, "LAYERS", "");
    int id = 0;
    for (int i = 0; i < network->count; i += repeats_of(network, i), id++) {
        const cm_packed_layer *layer = &network->layers[i];
        cm_activation inner =
            layer->activation == CM_SOFTMAX ? CM_NO_ACTIVATION : layer->activation;
        cm_define_entry(launch, "LAYER", "iiiisi", id, repeats_of(network, i), (int)layer->inputs,
                        (int)layer->outputs, cm_activation_names[inner], layer->has_bias);
    }
    cm_define(launch, "SOFTMAX_LAYER", last->activation == CM_SOFTMAX ? id - 1 : -1);
}

void cm_define_network_input(cm_launch *launch, const cm_network *network, const cm_view *x) {
    cm_dtype dtype = network->weights.dtype;
    int64_t chunk = 16 / cm_dtypes[dtype].size;
    cm_define(launch, "INPUTS", (int)network->layers[0].inputs);
    cm_define_text(launch, "X_T", cm_dtypes[x->dtype].tag);
    cm_define_text(launch, "NET_T", cm_dtypes[dtype].tag);
    cm_define(launch, "FAST_MATH", dtype == CM_FLOAT16);
    cm_define(launch, "X_ALIGNED",
              x->dtype == dtype && x->strides[1] == 1 && x->strides[0] % chunk == 0 &&
                  x->offset % chunk == 0);
}

cm_status cm_network_run_fused(const cm_network *network, const cm_view *x, const cm_view *y) {
    const cm_matrix_shape *shape = cm_network_matrix_shape(network);
    cm_launch launch;
    int rows_a_group =
        shape ? begin_coopmat(&launch, network, shape) : begin_portable(&launch, network);
    define_layers(&launch, network);
    cm_define_network_input(&launch, network, x);

    int64_t rows = x->shape.dims[0];
    bool wide;
    CM_TRY(cm_choose_index(&launch, CM_MAX(cm_view_span(x), cm_view_span(y)), &wide));
    cm_pass_input(&launch, x->buffer, cm_view_byte_offset(x));
    cm_pass_output(&launch, y->buffer, 0);
    cm_pass_input(&launch, network->weights.buffer, shape ? 2 * network->copy_size : 0);
    cm_pass_input(&launch, network->biases.buffer, 0);
    cm_pass_index(&launch, wide, rows);
    cm_pass_index(&launch, wide, x->strides[0]);
    cm_pass_index(&launch, wide, x->strides[1]);

    double flops = 2 * (double)rows * (double)network->parameter_count;
    double bytes = (double)(cm_shape_size(&x->shape) + cm_shape_size(&y->shape)) * 2;
    return cm_launch_run(&launch, CM_CEIL_DIV(rows, rows_a_group),
                         flops * (shape ? CM_COST_OF_MATRIX_FLOP : 1) + bytes * CM_COST_OF_BYTE);
}
