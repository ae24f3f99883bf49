// Which of the kernels in shaders/mlp runs a network, and on what tile. The choices were measured
// on an H200.
#include "ops/core/tiers.h"
#include "ops/mlp/internal.h"

enum {
    WIDEST = 128,
    MOST_DISTINCT_LAYERS = 64, // each is compiled by itself
    PORTABLE_THREADS = 128,
    PORTABLE_ACTIVATIONS = 4096, // floats in the 16 KiB of shared memory that every device has
    FEW_OUTPUTS = 8,             // vectors skip the rest of a block; matrices compute it
    MOST_QUAD_WEIGHTS = 65536,   // with more, wide layers wait for them
    MOST_GROUPED_QUAD_WEIGHTS = 40000,
    MOST_WRITTEN_OUT = 256, // products of fragments
};

// More rows a subgroup reuse each fragment of weights more often, but take more registers.
static const struct {
    int widest, rows, subgroups;
} coopmat_tiles[] = {
    {.widest = 64, .rows = 64, .subgroups = 2},
    {.widest = WIDEST, .rows = 32, .subgroups = 4},
};

// In a bank, a compute unit should see few networks at a time, so its workgroups are larger.
static const struct {
    bool grouped;
    int widest, rows, subgroups, turns;
    bool written_out;
} quad_tiles[] = {
    {.widest = 32, .rows = 32, .subgroups = 4, .turns = 1, .written_out = true},
    {.widest = WIDEST, .rows = 32, .subgroups = 4, .turns = 1},
    {.grouped = true, .widest = 32, .rows = 32, .subgroups = 4, .turns = 4, .written_out = true},
    {.grouped = true, .widest = 64, .rows = 64, .subgroups = 8, .turns = 8, .written_out = true},
    {.grouped = true, .widest = WIDEST, .rows = 32, .subgroups = 8, .turns = 8},
};

int cm_layer_repeats(const cm_network *network, int first) {
    const cm_packed_layer *layer = &network->layers[first], *next = layer + 1;
    while (next <= cm_last_layer(network) && next->inputs == layer->inputs &&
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
    for (int i = 0; i < network->count; i += cm_layer_repeats(network, i)) distinct++;
    return cm_network_width(network) <= WIDEST && distinct <= MOST_DISTINCT_LAYERS;
}

bool cm_can_narrow(const cm_device *device, const cm_matrix_shape *shape) {
    cm_matrix_shape narrow = *shape;
    narrow.accumulator = CM_FLOAT16;
    return cm_has_matrix_shape(device, narrow) && !cm_debug_option("no_narrowing", 0);
}

const cm_matrix_shape *cm_network_matrix_shape(const cm_network *network) {
    const cm_device *device = network->weights.device;
    if (!network->for_matrices || !(cm_allowed_tiers(device) >> CM_TIER_COOPMAT & 1)) return NULL;
    // OpenCL's extension, which has no shuffles, runs only products.
    if (!cm_device_describe(device)->shuffles) return NULL;
    const cm_matrix_shape *shape = cm_find_matrix_shape(device, CM_FLOAT16, CM_FLOAT32);
    const int sides[] = {shape->m, shape->n, shape->k};
    for (int i = 0; i < CM_COUNT(sides); i++)
        if (sides[i] != CM_WEIGHT_BLOCK && sides[i] != CM_WEIGHT_BLOCK / 2) return NULL;
    return shape;
}

// Vectors lose time on their way in and out, and in any activation that goes element by element.
static bool suits_vectors(const cm_network *network, int width) {
    const cm_packed_layer *last = cm_last_layer(network);
    if (!cm_network_has_vectors(network) || last->activation == CM_SOFTMAX) return false;
    bool few = last->outputs <= FEW_OUTPUTS, suits = few || width > 64;
    for (const cm_packed_layer *layer = network->layers; layer <= last - few; layer++)
        suits &= layer->activation <= CM_LEAKY_RELU || layer->activation == CM_HARDSWISH;
    return cm_debug_option("vector_inference", suits);
}

static void plan_portable(cm_network_plan *plan) {
    int width = CM_WEIGHT_BLOCK;
    while (width < plan->width) width *= 2;
    plan->kernel = CM_PORTABLE_NETWORK;
    plan->width = width;
    plan->rows = PORTABLE_ACTIVATIONS / width;
    plan->threads = PORTABLE_THREADS;
    plan->teams = 1;
}

static void plan_staged(const cm_network *network, const cm_device_info *info,
                        cm_network_plan *plan) {
    int tile = 0;
    while (coopmat_tiles[tile].widest < plan->width) tile++;
    plan->kernel = CM_STAGED_NETWORK;
    // The table is for subgroups of 32 with all the registers.
    int share = CM_MIN(info->subgroup_size, 32) * (info->registers <= 128 ? 1 : 2);
    plan->rows = CM_MAX(coopmat_tiles[tile].rows * share / 64, plan->shape->m);
    plan->teams = coopmat_tiles[tile].subgroups;
    const cm_packed_layer *last = cm_last_layer(network);
    int logits = last->activation == CM_SOFTMAX ? (int)cm_padded(last->outputs) : 0;
    int row_size = CM_MAX(2 * plan->width, 4 * logits) + 16;
    int scratch = cm_can_narrow(network->weights.device, plan->shape)
                      ? 0
                      : 4 * plan->shape->m * plan->shape->n;
    while (plan->teams * (plan->rows * row_size + scratch) > info->max_shared_memory ||
           plan->teams * info->subgroup_size > info->max_workgroup_size) {
        if (plan->teams > 1)
            plan->teams /= 2;
        else
            plan->rows /= 2;
    }
}

static void plan_quads(const cm_network *network, bool grouped, cm_network_plan *plan) {
    int tile = 0;
    while (quad_tiles[tile].grouped != grouped || quad_tiles[tile].widest < plan->width) tile++;
    plan->kernel = CM_QUAD_NETWORK;
    plan->rows = quad_tiles[tile].rows;
    plan->teams = quad_tiles[tile].subgroups;
    plan->turns = quad_tiles[tile].turns;
    const int side = CM_WEIGHT_BLOCK;
    plan->written_out =
        quad_tiles[tile].written_out &&
        network->weight_count / side / side * (plan->rows / side) <= MOST_WRITTEN_OUT;
}

cm_network_plan cm_plan_network(const cm_network *network, cm_row_source source) {
    const cm_device_info *info = cm_device_describe(network->weights.device);
    const cm_packed_layer *last = cm_last_layer(network);
    cm_network_plan plan = {.shape = cm_network_matrix_shape(network),
                            .width = (int)cm_padded(cm_network_width(network)),
                            .turns = 1};
    if (!plan.shape) {
        plan_portable(&plan);
        return plan;
    }
    int most_weights = source == CM_GROUPED_ROWS ? MOST_GROUPED_QUAD_WEIGHTS : MOST_QUAD_WEIGHTS;
    bool suits_quads = network->order->in_quads && last->activation != CM_SOFTMAX &&
                       (plan.width <= 96 || network->weight_count <= most_weights);
    if (suits_vectors(network, plan.width) && !(suits_quads && source == CM_ENCODED_ROWS)) {
        plan.kernel = CM_VECTOR_NETWORK;
        plan.rows = info->subgroup_size;
        plan.staged = last->outputs > FEW_OUTPUTS || network->layers[0].inputs > 32;
        plan.teams = plan.staged ? 2 : 4;
    } else if (suits_quads) {
        plan_quads(network, source == CM_GROUPED_ROWS, &plan);
    } else {
        plan_staged(network, info, &plan);
    }
    plan.threads = plan.teams * info->subgroup_size;
    return plan;
}
