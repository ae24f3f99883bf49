// Chooses the kernels for an expression.
#include "ops/expression/evaluate.h"

#include "ops/graph/trace.h"

int cm_first_reduction(const cm_expression *expression) {
    int node = 0;
    while (expression->nodes[node].kind != CM_NODE_REDUCE) node++;
    return node;
}

cm_shape cm_reduced_shape(const cm_shape *shape, uint64_t axes) {
    cm_shape reduced = *shape;
    for (int axis = 0; axis < shape->ndim; axis++)
        if (axes >> axis & 1) reduced.dims[axis] = 1;
    return reduced;
}

int64_t cm_term_count(const cm_shape *shape, uint64_t axes) {
    cm_shape terms = cm_reduced_shape(shape, ~axes);
    return cm_shape_size(&terms);
}

// A reduction of one term is that term. Without terms, sums and `any` are 0, products and `all` 1.
static int trivial_reduction(cm_expression *to, const cm_expression *from, int reduction,
                             int64_t terms, cm_node_map *map) {
    const cm_node *node = &from->nodes[reduction];
    if (terms == 1) return cm_expression_copy(to, from, node->args[node->args[1] >= 0], map);
    bool one = node->source == CM_OP_MULTIPLY || node->source == CM_OP_MINIMUM;
    return cm_expression_number(to, one, node->dtype);
}

// NOLINTNEXTLINE(misc-no-recursion): each call has one reduction fewer
static cm_status launch(const char *name, const cm_expression *expression, const cm_shape *shape,
                        uint64_t axes, const cm_view *out) {
    int reductions = cm_expression_count(expression, CM_NODE_REDUCE);
    if (reductions == 0) return cm_launch_elementwise(name, expression, out);
    int64_t terms = cm_term_count(shape, axes);
    if (terms > 1) {
        if (reductions == 1 && !cm_shapes_equal(&out->shape, shape))
            return cm_launch_reduction(name, expression, shape, axes, out);
        bool launched;
        CM_TRY(cm_launch_rows(name, expression, shape, axes, out, &launched));
        if (launched) return CM_OK;
    }

    int reduction = cm_first_reduction(expression);
    cm_expression part;
    cm_expression_begin(&part);
    cm_node_map map = cm_empty_node_map();
    cm_view reduced = {0};
    cm_status status = CM_OK;
    if (terms > 1) {
        cm_shape kept = cm_reduced_shape(shape, axes);
        CM_TRY(cm_view_create(out->device, expression->nodes[reduction].dtype, &kept, &reduced));
        cm_expression_copy(&part, expression, reduction, &map);
        status = cm_launch_reduction(name, &part, shape, axes, &reduced);
        cm_expression_begin(&part);
        map = cm_empty_node_map();
    }
    int replacement = terms > 1 ? cm_expression_read(&part, cm_input_of(&reduced))
                                : trivial_reduction(&part, expression, reduction, terms, &map);
    map.to[reduction] = replacement;
    cm_expression_copy(&part, expression, expression->result, &map);
    if (status == CM_OK) status = launch(name, &part, shape, axes, out);
    cm_buffer_release(reduced.buffer);
    return status;
}

// A thread may overwrite the element that it has read itself, but no other.
static bool races_with(const cm_view *input, const cm_view *out) {
    return cm_views_overlap(input, out) && !cm_views_coincide(input, out);
}

cm_status cm_evaluate_reductions(const char *name, const cm_expression *expression,
                                 const cm_shape *shape, uint64_t axes, const cm_view *out) {
    if (cm_shape_size(&out->shape) == 0) return CM_OK;
    CM_TRY(cm_require_writable(out));
    if (cm_tracing()) return cm_trace_expression(name, expression, shape, axes, NULL, out);
    bool races = false;
    for (int i = 0; i < expression->view_count; i++) races |= races_with(expression->views[i], out);
    if (!races) return launch(name, expression, shape, axes, out);

    cm_view temporary;
    CM_TRY(cm_view_create(out->device, out->dtype, &out->shape, &temporary));
    cm_expression copy;
    cm_expression_begin(&copy);
    cm_expression_read(&copy, cm_input_of(&temporary));
    cm_status status = launch(name, expression, shape, axes, &temporary);
    if (status == CM_OK) status = cm_launch_elementwise("copy", &copy, out);
    cm_buffer_release(temporary.buffer);
    return status;
}

cm_status cm_evaluate(const char *name, const cm_expression *expression, const cm_view *out) {
    return cm_evaluate_reductions(name, expression, &out->shape, 0, out);
}
