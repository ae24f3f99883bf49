// Multilayer perceptrons: one kernel for the whole of a narrow one, else one product a layer.
#pragma once

#include "ops/encoding/encoding.h"
#include "ops/expression/activation.h"

typedef struct {
    int64_t inputs, outputs;
    bool has_bias;
    cm_activation activation;
} cm_layer;

// One network, or a family of them that have one shape: its members.
typedef struct cm_network cm_network;

// `parameters` holds each member's in turn: for each layer its weight, (outputs, inputs) and
// row-major, then any bias. `dtype` is float16 or float32. Blocks.
cm_status cm_network_create(cm_device *device, const cm_layer *layers, int count, cm_dtype dtype,
                            const float *parameters, int64_t parameter_count,
                            cm_network **out_network);
// Replaces the parameters of members from this one on, by a float32 vector on the network's device.
cm_status cm_network_load(const cm_network *network, int64_t first_member,
                          const cm_view *parameters);
// Accepts NULL.
void cm_network_destroy(cm_network *network);

cm_device *cm_network_device(const cm_network *network);
int cm_network_members(const cm_network *network);
bool cm_network_checks_overflow(const cm_network *network);
// The number of parameters of all members.
int64_t cm_network_size(const cm_network *network);

// Runs the first member. `x` is (..., in), of any dtype; with an encoding, float32 coordinates. The
// new view is (..., out), of the network's dtype.
cm_status cm_network_run(const cm_network *network, cm_encoding *encoding, const cm_view *x,
                         cm_view *out_view);

// ---- mlp/order.c ----

// Whether float16 fragments have the layout of shaders/mlp/quads.comp. Blocks on first use.
cm_status cm_has_quad_layout(cm_device *device, bool *out_has);

// ---- mlp/thread.c ----

// What shaders/mlp/thread.glsl reads.
const cm_view *cm_network_memory(const cm_network *network);
// Whether it can run on cooperative vectors, under the calling thread's cap.
bool cm_network_has_vectors(const cm_network *network);
// The defines of thread.glsl, but for the name. `out_pitch`, which may be NULL, is the shared
// memory that a thread needs on cooperative matrices, in units of 16 bytes, or 0 if it does not use
// those. Blocks on first use.
cm_status cm_define_network_thread(cm_launch *launch, const cm_network *network, int *out_pitch);
