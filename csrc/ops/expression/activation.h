// Activations. All but softmax are functions in shaders/expression/activations.glsl.
#pragma once

#include "ops/expression/expression.h"

// An index into cm_activation_names.
typedef int cm_activation;
enum {
    CM_NO_ACTIVATION = 0,
    CM_RELU = 1,
    CM_LEAKY_RELU = 2,
    CM_SIGMOID = 6,
    CM_TANH = 7,
    CM_EXP = 8,
    CM_HARDSWISH = 12,
    CM_SOFTMAX = 13,
    CM_ACTIVATION_COUNT
};

extern const char *const cm_activation_names[CM_ACTIVATION_COUNT];

cm_status cm_find_activation(const char *name, cm_activation *out_activation);

// Applies any activation but softmax to a floating-point node.
int cm_express_activation(cm_expression *expression, cm_activation activation, int node);

// Softmax along the last axis of a floating-point view. `out` has its shape, and may be the same
// view.
cm_status cm_softmax(const cm_view *logits, const cm_view *out);
