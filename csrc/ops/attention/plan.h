// What the attention planner's files share.
#pragma once

#include "ops/attention/attention.h"
#include "ops/core/layout.h"
#include "ops/core/self_test.h"

// As in shaders/attention/work.glsl.
enum { CM_Q, CM_K, CM_V, CM_ATTENDED, CM_MASK, CM_LENGTH, CM_ATTENTION_OPERANDS };

// Attention in the kernels' terms: a batch of matrices, each one head of keys and values. The
// result is not empty.
typedef struct {
    cm_device *device;
    cm_dtype dtype;
    const cm_view *views[CM_ATTENTION_OPERANDS]; // NULL for a missing mask or length
    int64_t matrices, heads, queries, keys;      // heads is of one matrix
    int key_size, value_size;
    double scale;
    const float *fill; // may be NULL
    bool causal;
    cm_layout batch;
    const cm_attention_gradients *gradients; // for the backward pass, whose CM_ATTENDED is dy
} cm_attention_work;

cm_status cm_launch_attention(const cm_attention_work *work);
cm_status cm_launch_attention_gradient(const cm_attention_work *work, bool *out_ran);

// For cm_self_test.
cm_status cm_test_attention(cm_device *device, cm_kernel_test test);
