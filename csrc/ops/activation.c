#include "ops/activation.h"

#include <string.h>

#include "ops/elementwise.h"
#include "ops/promotion.h"
#include "ops/reduce.h"

const char *const cm_activation_names[CM_ACTIVATION_COUNT] = {
    "none", "relu", "leaky_relu", "gelu",       "gelu_tanh", "silu",    "sigmoid",
    "tanh", "exp",  "softplus",   "squareplus", "sine",      "softmax",
};

cm_status cm_find_activation(const char *name, cm_activation *out_activation) {
    for (*out_activation = 0; *out_activation < CM_ACTIVATION_COUNT; ++*out_activation)
        if (strcmp(cm_activation_names[*out_activation], name) == 0) return CM_OK;
    cm_set_error("unknown activation '%.100s'; the choices are none", name);
    for (int i = 1; i < CM_ACTIVATION_COUNT; i++)
        cm_set_error("%s, %s", cm_error(), cm_activation_names[i]);
    return CM_BAD_VALUE;
}

cm_status cm_softmax(const cm_view *logits, const cm_view *out) {
    if (cm_shape_size(&logits->shape) == 0) return CM_OK;
    uint64_t last_axis = (uint64_t)1 << (logits->shape.ndim - 1);
    cm_dtype dtype = cm_sum_dtype(logits->dtype);
    cm_view largest, total;
    CM_TRY(cm_reduce(cm_find_reduction("max"), logits, last_axis, &dtype, &largest));

    cm_expression e;
    cm_expression_begin(&e);
    int node = cm_expression_cast(&e, cm_expression_read(&e, cm_input_of(logits)), dtype);
    node = cm_expression_apply(&e, CM_OP_SUBTRACT, dtype,
                               (int[]){node, cm_expression_read(&e, cm_input_of(&largest))});
    node = cm_expression_apply(&e, CM_OP_EXP, dtype, &node);
    cm_status status = cm_reduce_expression(cm_find_reduction("sum"), logits->device, &e,
                                            &logits->shape, last_axis, dtype, &total);
    if (status == CM_OK) {
        node = cm_expression_apply(&e, CM_OP_DIVIDE, dtype,
                                   (int[]){node, cm_expression_read(&e, cm_input_of(&total))});
        cm_expression_cast(&e, node, out->dtype);
        status = cm_evaluate("softmax", &e, out);
        cm_buffer_release(total.buffer);
    }
    cm_buffer_release(largest.buffer);
    return status;
}
