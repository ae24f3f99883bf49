// Multilayer perceptrons: one kernel for the whole of a narrow one, else one product a layer.
#pragma once

#include "ops/activation.h"
#include "ops/encoding.h"

// In host memory.
typedef struct {
    int64_t inputs, outputs;
    const void *weight; // (outputs, inputs), row-major, in the network's dtype
    const float *bias;  // or NULL
    cm_activation activation;
} cm_layer;

typedef struct cm_network cm_network;

// Copies the layers to the device. `dtype` is float16 or float32; sums are float32 either way.
cm_status cm_network_create(cm_device *device, const cm_layer *layers, int count, cm_dtype dtype,
                            cm_network **out_network);
// Accepts NULL.
void cm_network_destroy(cm_network *network);

cm_device *cm_network_device(const cm_network *network);

// `x` is (..., in), of any dtype; with an encoding, float32 coordinates. The new view is
// (..., out), of the network's dtype.
cm_status cm_network_run(const cm_network *network, const cm_encoding *encoding, const cm_view *x,
                         cm_view *out_view);
