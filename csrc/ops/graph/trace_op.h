// The operations of a trace, for trace.c and fuse*.c.
#pragma once

#include "ops/graph/trace.h"

// The arguments of one call. With neither `factors` nor `launch`, it is cm_evaluate_reductions.
typedef struct {
    const char *name;
    cm_expression expression;
    cm_shape shape;
    uint64_t axes;
    cm_view out;
    cm_factors *factors;
    cm_launch *launch;
    char *source;              // the launch's
    cm_scatter_views *scatter; // if the launch is one
    int64_t groups;
    double cost;

    // It holds a reference to each of these buffers.
    int access_count;
    cm_access accesses[CM_MAX_ACCESSES];
    cm_view views[]; // the expression's
} cm_trace_op;

// Both copy all that they are given.
cm_status cm_trace_op_create(const char *name, const cm_expression *expression,
                             const cm_shape *shape, uint64_t axes, const cm_factors *factors,
                             const cm_view *out, cm_trace_op **out_op);
cm_status cm_trace_op_from_launch(const cm_launch *launch, int64_t groups, double cost,
                                  cm_trace_op **out_op);
// Accepts NULL.
void cm_trace_op_destroy(cm_trace_op *op);

static inline bool cm_trace_op_has_window(const cm_trace_op *op) {
    return op->factors && op->factors->window.kind != CM_NO_WINDOW;
}

cm_status cm_trace_op_run(cm_trace_op *op);

// Gives the elementwise temporaries that follow a window its order in memory, where all their uses
// allow. The arguments are those of cm_fuse, which comes next.
cm_status cm_keep_channels_last(cm_trace_op **ops, int count, const cm_program *program);
// Moves the channels back in the result of an elementwise operation, and in the views that it
// reads.
void cm_loop_channels_to_back(cm_view *views, int count, cm_view *out);

// Merges operations into those that read their results, and leaves NULL in their place. Only the
// program's parameters, and real buffers, must end up with the same values.
cm_status cm_fuse(const char *name, cm_trace_op **ops, int count, const cm_program *program);
