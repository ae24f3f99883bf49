#include "ops/graph/trace_op.h"

#include "ops/window/convolution.h"

static void hold(cm_trace_op *op, cm_buffer *buffer, bool writes) {
    if (!buffer) return;
    cm_buffer_retain(buffer);
    op->accesses[op->access_count++] = (cm_access){.buffer = buffer, .writes = writes};
}

static cm_status keep_if_whole(cm_trace_op *op, bool whole, cm_trace_op **out_op) {
    cm_status status = whole ? CM_OK : cm_no_host_memory();
    for (int i = 0; i < op->access_count && status == CM_OK; i++)
        status = cm_require_current(op->accesses[i].buffer);
    if (status == CM_OK)
        *out_op = op;
    else
        cm_trace_op_destroy(op);
    return status;
}

cm_status cm_trace_op_create(const char *name, const cm_expression *expression,
                             const cm_shape *shape, uint64_t axes, const cm_factors *factors,
                             const cm_view *out, cm_trace_op **out_op) {
    cm_trace_op *op = cm_malloc(sizeof *op + (size_t)expression->view_count * sizeof(cm_view));
    if (!op) return cm_no_host_memory();
    *op = (cm_trace_op){
        .name = name, .expression = *expression, .shape = *shape, .axes = axes, .out = *out};
    for (int i = 0; i < expression->view_count; i++) {
        op->views[i] = *expression->views[i];
        op->expression.views[i] = &op->views[i];
        hold(op, op->views[i].buffer, false);
    }
    hold(op, out->buffer, true);
    op->factors = factors ? cm_malloc(sizeof *factors) : NULL;
    if (op->factors) {
        *op->factors = *factors;
        op->factors->tune = NULL;
        hold(op, factors->a.buffer, false);
        hold(op, factors->b.buffer, false);
    }
    return keep_if_whole(op, !factors || op->factors, out_op);
}

cm_status cm_trace_op_from_launch(const cm_launch *launch, int64_t groups, double cost,
                                  cm_trace_op **out_op) {
    cm_trace_op *op = cm_malloc(sizeof *op);
    if (!op) return cm_no_host_memory();
    *op = (cm_trace_op){.launch = cm_malloc(sizeof *launch), .groups = groups, .cost = cost};
    if (launch->source) op->source = cm_copy_text(launch->source);
    if (op->launch) {
        *op->launch = *launch;
        op->launch->source = op->source;
    }
    for (int i = 0; i < launch->access_count; i++)
        hold(op, launch->accesses[i].buffer, launch->accesses[i].writes);
    return keep_if_whole(op, op->launch && (op->source || !launch->source), out_op);
}

void cm_trace_op_destroy(cm_trace_op *op) {
    if (!op) return;
    for (int i = 0; i < op->access_count; i++) cm_buffer_release(op->accesses[i].buffer);
    cm_free(op->factors);
    cm_free(op->launch);
    cm_free(op->source);
    cm_free(op->scatter);
    cm_free(op);
}

cm_status cm_trace_op_run(cm_trace_op *op) {
    if (op->launch) return cm_launch_run(op->launch, op->groups, op->cost);
    if (cm_trace_op_has_window(op)) return cm_slide(op->factors, &op->expression, &op->out);
    if (op->factors) return cm_multiply(op->factors, &op->expression, &op->out);
    return cm_evaluate_reductions(op->name, &op->expression, &op->shape, op->axes, &op->out);
}
