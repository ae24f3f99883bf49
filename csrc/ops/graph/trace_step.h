// The steps of a trace, for trace.c and fuse*.c.
#pragma once

#include "ops/graph/trace.h"

// The arguments of one call. With neither `factors` nor `launch`, it is cm_evaluate_folds.
typedef struct {
    const char *name;
    cm_expression expression;
    cm_shape shape;
    uint64_t axes;
    cm_view out;
    cm_factors *factors;
    cm_launch *launch;
    char *source; // the launch's
    int64_t groups;
    double cost;

    // It holds a reference to each of these buffers.
    int access_count;
    cm_access accesses[CM_MAX_ACCESSES];
    cm_view views[]; // the expression's
} cm_step;

// Both copy all that they are given.
cm_status cm_step_create(const char *name, const cm_expression *expression, const cm_shape *shape,
                         uint64_t axes, const cm_factors *factors, const cm_view *out,
                         cm_step **out_step);
cm_status cm_step_from_launch(const cm_launch *launch, int64_t groups, double cost,
                              cm_step **out_step);
// Accepts NULL.
void cm_step_destroy(cm_step *step);

static inline bool cm_step_slides(const cm_step *step) {
    return step->factors && step->factors->window.kind != CM_NO_WINDOW;
}

cm_status cm_step_run(cm_step *step);

// Gives the elementwise temporaries that follow a window its order in memory, where all their uses
// allow. The arguments are those of cm_fuse, which comes next.
cm_status cm_keep_channels_last(cm_step **steps, int count, const cm_program *program);
// Moves the channels back in the result of an elementwise step, and in the views that it reads.
void cm_loop_channels_to_back(cm_view *views, int count, cm_view *out);

// Merges steps into those that read their results, and leaves NULL in their place. Only the
// program's parameters, and real buffers, must end up with the same values.
cm_status cm_fuse(const char *name, cm_step **steps, int count, const cm_program *program);
