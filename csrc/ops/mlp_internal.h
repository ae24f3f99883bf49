// What the files that run and train a network share.
#pragma once

#include "ops/mlp.h"

enum { CM_WEIGHT_BLOCK = 16 }; // BLOCK in shaders/mlp/rows.glsl

typedef struct {
    int64_t inputs, outputs;
    int64_t weight_offset, bias_offset; // in elements
    bool has_bias;
    cm_activation activation;
} cm_packed_layer;

// Where each weight of a block goes, so that a thread's part of a fragment is one load.
typedef struct {
    bool by_thread; // else they stay in place
    uint8_t place[CM_WEIGHT_BLOCK * CM_WEIGHT_BLOCK];
} cm_weight_order;

// The order lasts for good. Blocks.
cm_status cm_find_weight_order(cm_device *device, const cm_weight_order **out_order);

// Both sides of each layer are padded with zeros to whole blocks. The weights are stored block by
// block if the network is fused, and else as row-major matrices.
struct cm_network {
    cm_view weights, biases;
    cm_view places; // the order below, then each layer: see shaders/train/update.comp
    // A fused float16 network has two more copies of its weights, each this many elements further
    // on, for the matrix units: with its blocks in their order, and the same transposed. Else 0.
    int64_t copy_size;
    const cm_weight_order *order;
    int64_t parameter_count, partial_size;
    bool fused;
    int count;
    cm_packed_layer layers[];
};

bool cm_network_can_fuse(const cm_network *network);

int64_t cm_network_width(const cm_network *network);
// NULL if it cannot run on the matrix units.
const cm_matrix_shape *cm_network_matrix_shape(const cm_network *network);
// The defines of shaders/mlp/fragments.glsl.
void cm_define_network_fragments(cm_launch *launch, const cm_network *network,
                                 const cm_matrix_shape *shape);

cm_status cm_check_network_input(const cm_network *network, const cm_view *x);
// The defines of shaders/mlp/rows.glsl.
void cm_define_network_input(cm_launch *launch, const cm_network *network, const cm_view *x);
// `x` is (rows, in) with any strides, and `y` is row-major.
cm_status cm_network_run_fused(const cm_network *network, const cm_view *x, const cm_view *y);
