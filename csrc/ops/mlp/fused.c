// Launching the kernels of shaders/mlp.
#include <string.h>

#include "ops/core/layout.h"
#include "ops/core/tiers.h"
#include "ops/mlp/internal.h"

enum { MOST_PREFETCHED = 128 * 1024 }; // bytes of weights, which the nearest cache must hold

static const struct {
    const char *file;
    cm_tier tier;
    int copy; // of the weights
} kernels[] = {
    [CM_PORTABLE_NETWORK] = {"mlp/portable.comp", CM_TIER_PORTABLE, 0},
    [CM_STAGED_NETWORK] = {"mlp/coopmat.comp", CM_TIER_COOPMAT, 1},
    [CM_QUAD_NETWORK] = {"mlp/quads.comp", CM_TIER_COOPMAT, 3},
    [CM_VECTOR_NETWORK] = {"mlp/coopvec.comp", CM_TIER_COOPVEC, 0},
};

void cm_define_network_fragments(cm_launch *launch, const cm_network *network,
                                 const cm_matrix_shape *shape) {
    cm_define_matrix_shape(launch, shape);
    cm_define(launch, "NARROWS", cm_can_narrow(launch->device, shape));
    cm_define(launch, "BY_THREAD", network->order->by_thread);
    // There the hardware's instructions fix both layouts.
    bool nvidia = strcmp(cm_device_describe(launch->device)->vendor, "NVIDIA") == 0;
    cm_define(launch, "SAME_LAYOUTS",
              network->order->by_thread && shape->m == shape->n &&
                  cm_debug_option("same_layouts", nvidia || network->order->in_quads));
}

static void define_layers(cm_launch *launch, const cm_network *network) {
    const cm_packed_layer *last = cm_last_layer(network);
    cm_define(launch, "OUTPUTS", (int)last->outputs);
    cm_define_text(launch, "LAYERS", "");
    int id = 0;
    for (int i = 0; i < network->count; i += cm_layer_repeats(network, i), id++) {
        const cm_packed_layer *layer = &network->layers[i];
        cm_activation inner =
            layer->activation == CM_SOFTMAX ? CM_NO_ACTIVATION : layer->activation;
        cm_define_entry(launch, "LAYER", "iiiisi", id, cm_layer_repeats(network, i),
                        (int)layer->inputs, (int)layer->outputs, cm_activation_names[inner],
                        layer->has_bias);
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

static cm_status begin_network(cm_launch *launch, const cm_network *network,
                               const cm_network_plan *plan) {
    cm_launch_begin(launch, network->weights.device, kernels[plan->kernel].file, "mlp",
                    kernels[plan->kernel].tier, plan->threads);
    cm_define(launch, "WIDTH", plan->width);
    cm_define(launch, "ROWS", plan->rows);
    cm_define(launch, "CHECKS_OVERFLOW", network->checks_overflow);
    define_layers(launch, network);
    if (plan->kernel == CM_VECTOR_NETWORK) {
        cm_define(launch, "STAGED", plan->staged);
        cm_define(launch, "DEPTH", network->count);
        return cm_define_network_thread(launch, network, NULL);
    }
    if (plan->shape) cm_define_network_fragments(launch, network, plan->shape);
    if (plan->kernel == CM_QUAD_NETWORK) {
        cm_define(launch, "ACROSS", plan->width / CM_WEIGHT_BLOCK);
        cm_define(launch, "PREFETCHED", (int)CM_MIN(2 * network->weight_count, MOST_PREFETCHED));
        cm_define(launch, "WRITTEN_OUT", plan->written_out);
    }
    return CM_OK;
}

static double cost_of_row(const cm_network *network, const cm_network_plan *plan) {
    // On vectors, rows that are not finite take plain arithmetic.
    bool plain = !plan->shape || plan->kernel == CM_VECTOR_NETWORK;
    double flops = 2 * (double)network->parameter_count;
    double bytes = 2 * (double)(network->layers[0].inputs + cm_last_layer(network)->outputs);
    return flops * (plain ? 1 : CM_COST_OF_MATRIX_FLOP) + bytes * CM_COST_OF_BYTE;
}

static void pass_route(cm_launch *launch, bool wide, const cm_network *network,
                       const cm_route *route) {
    const cm_grouping *grouping = route->grouping;
    cm_define(launch, "IN_BANK", 1);
    cm_define(launch, "GROUPED", grouping != NULL);
    if (grouping) {
        cm_pass_view(launch, &grouping->order, false);
        cm_pass_view(launch, &grouping->tiles, false);
        cm_pass_input(launch, grouping->first_tiles.buffer, 4 * (int64_t)route->first_slot);
    } else {
        cm_pass_ids(launch, wide, route->ids);
        cm_pass_view(launch, route->left, true);
    }
    cm_pass_u32(launch, (uint32_t)route->first_slot);
    cm_pass_u32(launch, (uint32_t)network->members);
    cm_pass_u32(launch, (uint32_t)network->member_size);
}

// Finishes a launch from begin_network. `cost` is a row's, beside that of its layers.
static cm_status run_tiles(cm_launch *launch, const cm_network *network,
                           const cm_network_plan *plan, const cm_route *route, const cm_view *x,
                           const cm_view *y, double cost) {
    const cm_grouping *grouping = route ? route->grouping : NULL;
    cm_define_network_input(launch, network, x);
    int64_t rows = x->shape.dims[0];
    int64_t tiles = grouping ? cm_most_tiles(rows, grouping->tile_rows, network->members)
                             : CM_CEIL_DIV(rows, plan->rows);
    int64_t wave = 2 * (int64_t)cm_device_describe(x->device)->compute_units * plan->teams;
    int64_t tiles_a_group = plan->teams * CM_MIN(plan->turns, tiles / wave + 1);
    int64_t span = CM_MAX(cm_view_span(x), cm_view_span(y));
    bool wide;
    CM_TRY(
        cm_choose_index(launch, CM_MAX(span, route ? cm_view_span(route->ids->values) : 0), &wide));
    if (route) pass_route(launch, wide, network, route);
    cm_pass_check_record(launch);
    cm_pass_view(launch, x, false);
    cm_pass_view(launch, y, true);
    cm_pass_input(launch, network->weights.buffer,
                  2 * network->weight_count * kernels[plan->kernel].copy);
    cm_pass_view(launch, &network->biases, false);
    cm_pass_index(launch, wide, rows);
    cm_pass_index(launch, wide, x->strides[0]);
    cm_pass_index(launch, wide, x->strides[1]);
    cm_pass_u32(launch, (uint32_t)tiles_a_group);
    return cm_launch_run(launch, CM_CEIL_DIV(tiles, tiles_a_group),
                         (cost + cost_of_row(network, plan)) * (double)(tiles * plan->rows));
}

cm_status cm_network_run_fused(const cm_network *network, const cm_route *route, const cm_view *x,
                               const cm_view *y) {
    cm_row_source source = route && route->grouping ? CM_GROUPED_ROWS : CM_PLAIN_ROWS;
    cm_network_plan plan;
    CM_TRY(cm_plan_trusted_network(network, source, x->shape.dims[0], &plan));
    cm_launch launch;
    CM_TRY(begin_network(&launch, network, &plan));
    return run_tiles(&launch, network, &plan, route, x, y, 0);
}

cm_status cm_network_run_on_grid(const cm_network *network, const cm_network_plan *plan,
                                 const cm_encoding *grid, const cm_view *rounded, const cm_view *x,
                                 const cm_view *y) {
    cm_launch launch;
    CM_TRY(begin_network(&launch, network, plan));
    cm_define(&launch, "ENCODED", 1);
    cm_define_encoding(&launch, grid);
    cm_pass_encoding(&launch, grid);
    cm_pass_view(&launch, rounded->buffer ? rounded : NULL, false);
    return run_tiles(&launch, network, plan, NULL, x, y, cm_encoding_cost(grid));
}
