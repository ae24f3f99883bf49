// A small program of elementwise steps over broadcast operands. Elementwise kernels and reductions
// both run one, so any chain of operations can be a single kernel.
#pragma once

#include "ops/layout.h"
#include "ops/operations.h"

// One operand of the layout is left for the result.
enum { CM_MAX_INPUTS = CM_MAX_OPERANDS - 1, CM_MAX_NODES = 64 };

// A view, or a constant that travels in the kernel's arguments.
typedef struct {
    const cm_view *view;
    cm_dtype dtype;
    uint64_t bits;
} cm_input;

// The last node is the result. Views must outlive the expression.
typedef struct {
    int input_count, node_count;
    bool overflowed;
    cm_input inputs[CM_MAX_INPUTS];
    struct {
        const char *op; // NULL to read the input args[0]
        cm_dtype dtype;
        int args[CM_MAX_ARITY]; // earlier nodes, or -1
    } nodes[CM_MAX_NODES];
} cm_expression;

static inline void cm_expression_begin(cm_expression *expression) {
    expression->input_count = expression->node_count = 0;
    expression->overflowed = false;
}

static inline cm_input cm_input_of(const cm_view *view) {
    return (cm_input){.view = view, .dtype = view->dtype};
}

// Each returns its node. `dtype` is the node's own, and `args` has as many nodes as `op` takes.
int cm_expression_read(cm_expression *expression, cm_input input);
int cm_expression_cast(cm_expression *expression, int node, cm_dtype dtype);
int cm_expression_apply(cm_expression *expression, cm_op op, cm_dtype dtype, const int *args);

static inline cm_dtype cm_expression_dtype(const cm_expression *expression) {
    return expression->nodes[expression->node_count - 1].dtype;
}

// ---- For the planners that run expressions ----

// The views behind the layout's operands: the inputs, then `result` if there is one.
typedef struct {
    const cm_expression *expression;
    const cm_view *views[CM_MAX_OPERANDS];
    cm_layout layout;
    int lanes;
    bool wide;
} cm_loop;

void cm_loop_begin(cm_loop *loop, const cm_expression *expression, const cm_view *result);

// Makes each step of the innermost dimension several elements, if the operands allow it. With
// `ragged`, the last step of a row may be partial.
void cm_loop_vectorise(cm_loop *loop, bool ragged);

// Adds the defines and arguments of shaders/array/expression.glsl, for `count` elements.
cm_status cm_loop_pass(cm_loop *loop, cm_launch *launch, int64_t count);

double cm_loop_cost(const cm_loop *loop, int64_t count);
