// What the files that run and train a network share.
#pragma once

#include "ops/mlp/group.h"
#include "ops/mlp/mlp.h"

enum {
    CM_WEIGHT_BLOCK = 16, // BLOCK in shaders/mlp/blocks.glsl
    CM_MOST_THREAD_LAYERS = 64,
};

typedef struct {
    int64_t inputs, outputs;
    bool has_bias;
    cm_activation activation;
    int64_t first_parameter, weight_offset, bias_offset, partial_offset; // in elements
    int vector_weights, vector_biases; // in bytes, from the start of the member
} cm_packed_layer;

// Where each weight of a block goes, so that a thread's part of a fragment is one load.
typedef struct {
    bool by_thread; // else they stay in place
    bool in_quads;  // operands and accumulators have the layout of shaders/mlp/quads.comp
    uint8_t place[CM_WEIGHT_BLOCK * CM_WEIGHT_BLOCK];
} cm_weight_order;

// The order lasts for good. Blocks.
cm_status cm_find_weight_order(cm_device *device, const cm_weight_order **out_order);

// One buffer holds each member's copies of its parameters, in this order:
//   the weights, with both sides of each layer padded with zeros to whole blocks; block by block if
//     the network is fused, and else as row-major matrices
//   for cooperative matrices: the same with each block in their order, and again transposed;
//     with `in_quads`, once more with its rows and columns as in shaders/mlp/quads.glsl
//   the float32 biases, padded alike
//   for cooperative vectors: each layer's weights in the driver's layout, and its float16 biases
struct cm_network {
    cm_view weights, biases; // the first member's; the first owns the buffer
    int members;
    int64_t member_size;                                 // in bytes
    int64_t parameter_count, weight_count, partial_size; // of one member
    bool checks_overflow; // it is float16, and its first weights were finite
    bool fused, for_matrices, for_vectors;
    const cm_weight_order *order;
    cm_view places; // the order, then each layer: see shaders/mlp/places.glsl
    // Each parameter's place in the vectors' copy, in float16 elements from the member's start.
    cm_view vector_places;
    int count;
    cm_packed_layer layers[];
};

static inline int64_t cm_padded(int64_t width) {
    return CM_ROUND_UP(width, CM_WEIGHT_BLOCK);
}

static inline const cm_packed_layer *cm_last_layer(const cm_network *network) {
    return &network->layers[network->count - 1];
}

// ---- mlp.c ----

cm_status cm_check_network_input(const cm_network *network, const cm_view *x);

// ---- mlp/pack.c ----

// The defines of shaders/mlp/places.glsl, and its `Copies`.
void cm_pass_copies(cm_launch *launch, const cm_network *network, bool written);
// For a network that is not fused.
cm_view cm_layer_weight(const cm_network *network, const cm_packed_layer *layer);
cm_view cm_layer_bias(const cm_network *network, const cm_packed_layer *layer);

// ---- mlp/vectors.c ----

// Adds the copy for cooperative vectors to the end of a member, if the device can use one. Blocks.
cm_status cm_lay_out_vectors(cm_network *network, cm_device *device);

// ---- mlp/choose.c ----

bool cm_network_can_fuse(const cm_network *network);
int64_t cm_network_width(const cm_network *network);
// How many layers from `first` on are alike, so that one loop can run them.
int cm_layer_repeats(const cm_network *network, int first);
// NULL if it cannot run on the matrix units.
const cm_matrix_shape *cm_network_matrix_shape(const cm_network *network);
// Whether the shape has float16 accumulators too, to which float32 ones convert.
bool cm_can_narrow(const cm_device *device, const cm_matrix_shape *shape);

// A workgroup has several teams, and each takes up to `turns` tiles of `rows` rows.
typedef struct {
    enum { CM_PORTABLE_NETWORK, CM_STAGED_NETWORK, CM_QUAD_NETWORK, CM_VECTOR_NETWORK } kernel;
    const cm_matrix_shape *shape; // NULL on the portable tier
    int width, rows, teams, turns, threads;
    bool written_out, staged; // as the last two kernels define them
} cm_network_plan;

// Where a kernel's rows come from: x as it lies, a bank's grouping, or a grid inside the kernel.
typedef enum { CM_PLAIN_ROWS, CM_GROUPED_ROWS, CM_ENCODED_ROWS } cm_row_source;

// Only CM_QUAD_NETWORK can encode rows.
cm_network_plan cm_plan_network(const cm_network *network, cm_row_source source);

// ---- mlp/self_test.c ----

// The same plan, or the portable one if the matrix units are slow or get that kernel wrong. Blocks
// on first use.
cm_status cm_plan_trusted_network(const cm_network *network, cm_row_source source, int64_t rows,
                                  cm_network_plan *out_plan);

// ---- mlp/fused.c ----

// The defines of shaders/mlp/fragments.glsl.
void cm_define_network_fragments(cm_launch *launch, const cm_network *network,
                                 const cm_matrix_shape *shape);
// The defines of shaders/mlp/rows.glsl.
void cm_define_network_input(cm_launch *launch, const cm_network *network, const cm_view *x);

// How the members of a bank's family find their rows. Without a grouping it must be planned on
// vectors: it then takes only coherent tiles, and writes to `left` whether it left each one.
typedef struct {
    const cm_ids *ids;
    int first_slot;
    const cm_grouping *grouping;
    const cm_view *left;
} cm_route;

// `x` is (rows, in) with any strides, and `y` is row-major. `route` is NULL outside a bank.
cm_status cm_network_run_fused(const cm_network *network, const cm_route *route, const cm_view *x,
                               const cm_view *y);

// The same for a network that is planned to encode its rows. `rounded` is from
// cm_encoding_rounded_table.
cm_status cm_network_run_on_grid(const cm_network *network, const cm_network_plan *plan,
                                 const cm_encoding *grid, const cm_view *rounded, const cm_view *x,
                                 const cm_view *y);

// ---- train/update.c ----

// Adds up partial sums into `gradient`. In a family, `starts` and `segment_rows` tell whose they
// are.
cm_status cm_collect_partials(const cm_network *network, const cm_view *partials,
                              const cm_view *summary, const cm_view *starts, int segment_rows,
                              const cm_view *gradient);
