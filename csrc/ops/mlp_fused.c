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
    if (!network->for_matrices || !(cm_allowed_tiers(device) >> CM_TIER_COOPMAT & 1))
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
                  cm_debug_option("same_layouts", nvidia || network->order->in_quads));
}

// A team of threads takes `rows` rows through the network.
typedef struct {
    const cm_matrix_shape *shape; // NULL on the portable tier
    int width, rows, teams;
    bool in_quads;
} plan;

static plan plan_portable(const cm_network *network) {
    int width = CM_WEIGHT_BLOCK;
    while (width < cm_network_width(network)) width *= 2;
    return (plan){.width = width, .rows = PORTABLE_ACTIVATIONS / width, .teams = 1};
}

static plan plan_fused(const cm_network *network) {
    const cm_matrix_shape *shape = cm_network_matrix_shape(network);
    if (!shape) return plan_portable(network);
    const cm_device *device = network->weights.device;
    const cm_device_info *info = cm_device_describe(device);
    int width = (int)cm_padded(cm_network_width(network)), tile = 0;
    while (tile + 1 < CM_COUNT(coopmat_tiles) && coopmat_tiles[tile].widest < width) tile++;
    // The table is for subgroups of 32; smaller ones have fewer registers.
    int rows = CM_MAX(coopmat_tiles[tile].rows * CM_MIN(info->subgroup_size, 32) / 32, shape->m);
    int subgroups = coopmat_tiles[tile].subgroups;
    const cm_packed_layer *last = cm_last_layer(network);
    if (network->order->in_quads && last->activation != CM_SOFTMAX && cm_debug_option("q", 1)) // TRIAL
        return (plan){shape, width, (int)cm_debug_option("q_rows", 32), (int)cm_debug_option("q_sub", 4), true};
    int logits = last->activation == CM_SOFTMAX ? (int)cm_padded(last->outputs) : 0;
    while (subgroups * rows * (CM_MAX(2 * width, 4 * logits) + 16) > info->max_shared_memory ||
           subgroups * info->subgroup_size > info->max_workgroup_size) {
        if (subgroups > 1)
            subgroups /= 2;
        else
            rows /= 2;
    }
    return (plan){shape, width, rows, subgroups, false};
}

int cm_network_tile_rows(const cm_network *network) {
    return plan_fused(network).rows;
}

static void begin_fused(cm_launch *launch, const cm_network *network, const plan *chosen) {
    cm_device *device = network->weights.device;
    if (chosen->shape) {
        cm_launch_begin(launch, device, chosen->in_quads ? "mlp/quads.comp" : "mlp/coopmat.comp", "mlp", CM_TIER_COOPMAT,
                        chosen->teams * cm_device_describe(device)->subgroup_size);
        cm_define_network_fragments(launch, network, chosen->shape);
        cm_define(launch, "ACROSS", chosen->width / chosen->shape->n);
        cm_define(launch, "RESIDENT", cm_debug_option("q_res", 0) ? (int)network->weight_count / 256 : 0); // TRIAL
        cm_define(launch, "AHEAD", (int)cm_debug_option("q_ahead", 1)); // TRIAL
        cm_define(launch, "WRITTEN_OUT", (int)cm_debug_option("q_out", 0)); // TRIAL
    } else {
        cm_launch_begin(launch, device, "mlp/portable.comp", "mlp", CM_TIER_PORTABLE,
                        PORTABLE_THREADS);
    }
    cm_define(launch, "WIDTH", chosen->width);
    cm_define(launch, "ROWS", chosen->rows);
}

static void define_layers(cm_launch *launch, const cm_network *network) {
    const cm_packed_layer *last = cm_last_layer(network);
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
    cm_define(launch, "NET_SIZE", cm_dtypes[dtype].size);
    cm_define(launch, "FAST_MATH", dtype == CM_FLOAT16);
    cm_define(launch, "X_ALIGNED",
              x->dtype == dtype && x->strides[1] == 1 && x->strides[0] % chunk == 0 &&
                  x->offset % chunk == 0);
}

double cm_network_cost(const cm_network *network, int64_t rows, bool on_matrix_units) {
    double flops = 2 * (double)network->parameter_count;
    double bytes = 2 * (double)(network->layers[0].inputs + cm_last_layer(network)->outputs);
    return (double)rows *
           (flops * (on_matrix_units ? CM_COST_OF_MATRIX_FLOP : 1) + bytes * CM_COST_OF_BYTE);
}

cm_status cm_network_run_fused(const cm_network *network, const cm_grouping *grouping,
                               int first_slot, const cm_view *x, const cm_view *y) {
    plan chosen = plan_fused(network);
    cm_launch launch;
    begin_fused(&launch, network, &chosen);
    define_layers(&launch, network);
    cm_define_network_input(&launch, network, x);

    int64_t rows = x->shape.dims[0], tiles = CM_CEIL_DIV(rows, chosen.rows);
    bool wide;
    CM_TRY(cm_choose_index(&launch, CM_MAX(cm_view_span(x), cm_view_span(y)), &wide));
    if (grouping) {
        tiles = cm_most_tiles(rows, grouping->tile_rows, network->members);
        cm_define(&launch, "GROUPED", 1);
        cm_pass_input(&launch, grouping->order.buffer, 0);
        cm_pass_input(&launch, grouping->tiles.buffer, 0);
        cm_pass_input(&launch, grouping->first_tiles.buffer, 4 * (int64_t)first_slot);
        cm_pass_u32(&launch, (uint32_t)first_slot);
        cm_pass_u32(&launch, (uint32_t)network->members);
        cm_pass_u32(&launch, (uint32_t)network->member_size);
    }
    cm_pass_view(&launch, x, false);
    cm_pass_view(&launch, y, true);
    cm_pass_input(&launch, network->weights.buffer, 2 * network->weight_count * (chosen.in_quads ? 3 : chosen.shape != NULL));
    cm_pass_view(&launch, &network->biases, false);
    cm_pass_index(&launch, wide, rows);
    cm_pass_index(&launch, wide, x->strides[0]);
    cm_pass_index(&launch, wide, x->strides[1]);
    int tiles_a_group = chosen.teams * (chosen.in_quads ? (int)cm_debug_option("q_turns", 4) : 1); // TRIAL
    cm_pass_u32(&launch, (uint32_t)tiles_a_group);
    return cm_launch_run(&launch, CM_CEIL_DIV(tiles, tiles_a_group),
                         cm_network_cost(network, tiles * chosen.rows, chosen.shape != NULL));
}
