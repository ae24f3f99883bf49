#include "ops/expression/activation.h"

#include <string.h>

#include "ops/core/promotion.h"
#include "ops/expression/evaluate.h"

// clang-format off
#define ACTIVATIONS(X)                                                                             \
    X(none) X(relu) X(leaky_relu) X(gelu) X(gelu_tanh) X(silu) X(sigmoid) X(tanh) X(exp)           \
    X(softplus) X(squareplus) X(sine) X(hardswish) X(softmax)
// clang-format on
#define NAME(name) #name,
#define FUNCTION(name) "activate_" #name,

const char *const cm_activation_names[CM_ACTIVATION_COUNT] = {ACTIVATIONS(NAME)};

cm_status cm_find_activation(const char *name, cm_activation *out_activation) {
    for (*out_activation = 0; *out_activation < CM_ACTIVATION_COUNT; ++*out_activation)
        if (strcmp(cm_activation_names[*out_activation], name) == 0) return CM_OK;
    cm_set_error("unknown activation '%.100s'; the choices are none", name);
    for (int i = 1; i < CM_ACTIVATION_COUNT; i++)
        cm_set_error("%s, %s", cm_error(), cm_activation_names[i]);
    return CM_BAD_VALUE;
}

int cm_express_activation(cm_expression *expression, cm_activation activation, int node) {
    static const char *const functions[] = {ACTIVATIONS(FUNCTION)};
    if (activation == CM_NO_ACTIVATION) return node;
    return cm_expression_call(expression, functions[activation], activation > CM_LEAKY_RELU, node);
}

cm_status cm_softmax(const cm_view *logits, const cm_view *out) {
    cm_dtype dtype = cm_accumulator_dtype(logits->dtype);
    cm_expression e;
    cm_expression_begin(&e);
    int x = cm_expression_cast(&e, cm_expression_read(&e, cm_input_of(logits)), dtype);
    int largest = cm_expression_reduce(&e, CM_OP_MAXIMUM, x, -1);
    int shifted = cm_expression_apply(&e, CM_OP_SUBTRACT, dtype, (int[]){x, largest});
    int power = cm_expression_apply(&e, CM_OP_EXP, dtype, &shifted);
    int total = cm_expression_reduce(&e, CM_OP_ADD, power, -1);
    int scale = cm_expression_apply(&e, CM_OP_RECIPROCAL, dtype, &total);
    cm_expression_cast(&e, cm_expression_apply(&e, CM_OP_MULTIPLY, dtype, (int[]){power, scale}),
                       out->dtype);
    return cm_evaluate_reductions("softmax", &e, &out->shape, (uint64_t)1 << (out->shape.ndim - 1),
                                  out);
}
