#include "ops/graph/trace_step.h"

#include "ops/expression/evaluate.h"
#include "ops/window/convolution.h"

static void hold(cm_step *step, cm_buffer *buffer, bool writes) {
    if (!buffer) return;
    cm_buffer_retain(buffer);
    step->accesses[step->access_count++] = (cm_access){.buffer = buffer, .writes = writes};
}

static cm_status keep_if_whole(cm_step *step, bool whole, cm_step **out_step) {
    cm_status status = whole ? CM_OK : cm_no_host_memory();
    for (int i = 0; i < step->access_count && status == CM_OK; i++)
        status = cm_require_current(step->accesses[i].buffer);
    if (status == CM_OK)
        *out_step = step;
    else
        cm_step_destroy(step);
    return status;
}

cm_status cm_step_create(const char *name, const cm_expression *expression, const cm_shape *shape,
                         uint64_t axes, const cm_factors *factors, const cm_view *out,
                         cm_step **out_step) {
    cm_step *step = cm_malloc(sizeof *step + (size_t)expression->view_count * sizeof(cm_view));
    if (!step) return cm_no_host_memory();
    *step = (cm_step){
        .name = name, .expression = *expression, .shape = *shape, .axes = axes, .out = *out};
    for (int i = 0; i < expression->view_count; i++) {
        step->views[i] = *expression->views[i];
        step->expression.views[i] = &step->views[i];
        hold(step, step->views[i].buffer, false);
    }
    hold(step, out->buffer, true);
    step->factors = factors ? cm_malloc(sizeof *factors) : NULL;
    if (step->factors) {
        *step->factors = *factors;
        step->factors->tune = NULL;
        hold(step, factors->a.buffer, false);
        hold(step, factors->b.buffer, false);
    }
    return keep_if_whole(step, !factors || step->factors, out_step);
}

cm_status cm_step_from_launch(const cm_launch *launch, int64_t groups, double cost,
                              cm_step **out_step) {
    cm_step *step = cm_malloc(sizeof *step);
    if (!step) return cm_no_host_memory();
    *step = (cm_step){.launch = cm_malloc(sizeof *launch), .groups = groups, .cost = cost};
    if (launch->source) step->source = cm_copy_text(launch->source);
    if (step->launch) {
        *step->launch = *launch;
        step->launch->source = step->source;
    }
    for (int i = 0; i < launch->access_count; i++)
        hold(step, launch->accesses[i].buffer, launch->accesses[i].writes);
    return keep_if_whole(step, step->launch && (step->source || !launch->source), out_step);
}

void cm_step_destroy(cm_step *step) {
    if (!step) return;
    for (int i = 0; i < step->access_count; i++) cm_buffer_release(step->accesses[i].buffer);
    cm_free(step->factors);
    cm_free(step->launch);
    cm_free(step->source);
    cm_free(step);
}

cm_status cm_step_run(cm_step *step) {
    if (step->launch) return cm_launch_run(step->launch, step->groups, step->cost);
    if (cm_step_slides(step)) return cm_slide(step->factors, &step->expression, &step->out);
    if (step->factors) return cm_multiply(step->factors, &step->expression, &step->out);
    return cm_evaluate_folds(step->name, &step->expression, &step->shape, step->axes, &step->out);
}
