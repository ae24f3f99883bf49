// The arguments of shaders/linalg/matrices.glsl.
#include "ops/linalg/linalg.h"

#include "ops/core/layout.h"

cm_status cm_linalg_run(cm_launch *launch, const cm_linalg_work *work) {
    int64_t span = 0;
    for (int i = 0; i < work->operand_count; i++) {
        const cm_view *view = work->operands[i];
        if (view->shape.ndim != 3 || view->dtype != work->operands[0]->dtype ||
            view->device != launch->device)
            return cm_fail(CM_BAD_VALUE, "%s takes batches of matrices of one kind", launch->name);
        span = CM_MAX(span, cm_view_span(view));
    }
    if (work->tasks > INT32_MAX)
        return cm_fail(CM_BAD_VALUE, "%s: the operation is too large for one kernel", launch->name);
    bool wide;
    CM_TRY(cm_choose_index(launch, span, &wide));
    cm_define(launch, "MATRICES", work->operand_count);
    cm_define(launch, "TEAM", work->team);
    for (int i = 0; i < work->operand_count; i++) {
        const cm_view *view = work->operands[i];
        cm_pass_view(launch, view, i >= work->input_count);
        for (int axis = 1; axis < 3; axis++) cm_pass_u32(launch, (uint32_t)view->shape.dims[axis]);
        for (int axis = 0; axis < 3; axis++) cm_pass_index(launch, wide, view->strides[axis]);
        cm_pass_index(launch, wide, 0); // the structure's padding
    }
    cm_pass_u32(launch, (uint32_t)work->tasks);
    for (int i = 0; i < CM_LINALG_NUMBERS; i++) cm_pass_u32(launch, (uint32_t)work->numbers[i]);
    return cm_launch_run(launch, CM_CEIL_DIV(work->tasks, launch->workgroup_size / work->team),
                         work->cost);
}
