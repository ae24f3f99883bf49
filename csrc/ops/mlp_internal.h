// What mlp.c and mlp_fused.c share.
#pragma once

#include "ops/mlp.h"

enum { CM_WEIGHT_BLOCK = 16 }; // BLOCK in shaders/mlp/network.glsl

typedef struct {
    int64_t inputs, outputs;
    int64_t weight_offset, bias_offset; // in elements
    bool has_bias;
    cm_activation activation;
} cm_packed_layer;

// Both sides of each layer are padded with zeros to whole blocks. The weights are stored block by
// block if the network is fused, and else as row-major matrices.
struct cm_network {
    cm_view weights, biases;
    bool fused;
    int count;
    cm_packed_layer layers[];
};

bool cm_network_can_fuse(const cm_network *network);

// `x` is (rows, in) with any strides, and `y` is row-major.
cm_status cm_network_run_fused(const cm_network *network, const cm_view *x, const cm_view *y);
