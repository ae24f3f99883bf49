// An elementwise result is row-major, which would undo a convolution's order in memory. But nobody
// sees the temporaries of a trace, so those can keep their channels last.
#include "ops/graph/trace_op.h"

// The operations between which a placeholder is used. `end` is past the trace if its values are
// kept.
typedef struct {
    int first, end;
} lifetime;

static bool reads_channels_last(const cm_trace_op *op) {
    for (int i = 0; i < op->expression.view_count; i++) {
        cm_view view = op->views[i];
        if (!cm_shapes_equal(&view.shape, &op->shape) || cm_view_is_contiguous(&view)) continue;
        cm_channels_to_back(&view);
        if (cm_view_is_contiguous(&view)) return true;
    }
    return false;
}

// Finds the view's elements in `to`, which is `from` with other strides. That works if each of its
// axes is another of theirs.
static bool restride(cm_view *view, const cm_view *from, const cm_view *to) {
    if (view->offset != 0 || view->dtype != from->dtype) return false;
    unsigned taken = 0;
    for (int axis = 0; axis < view->shape.ndim; axis++) {
        int64_t stride = cm_broadcast_stride(view, view->shape.ndim, axis);
        if (!stride) continue;
        int same = 0;
        while (same < CM_IMAGE_AXES && cm_image_stride(from, same) != stride) same++;
        if (same == CM_IMAGE_AXES || view->shape.dims[axis] > from->shape.dims[same] ||
            taken >> same & 1)
            return false;
        taken |= 1U << same;
        view->strides[axis] = to->strides[same];
    }
    return true;
}

// Without `apply`, it only finds out whether it can.
static bool restride_op(cm_trace_op *op, const cm_view *from, const cm_view *to, bool apply) {
    for (int i = 0; op->launch && i < op->access_count; i++)
        if (op->accesses[i].buffer == from->buffer) return false;
    cm_view *views[CM_MAX_INPUTS + 3] = {&op->out};
    int count = 1;
    for (int i = 0; i < op->expression.view_count; i++) views[count++] = &op->views[i];
    if (op->factors) {
        views[count++] = &op->factors->a;
        views[count++] = &op->factors->b;
    }
    for (int i = 0; i < count; i++) {
        if (views[i]->buffer != from->buffer) continue;
        cm_view trial = *views[i];
        if (!restride(apply ? views[i] : &trial, from, to)) return false;
    }
    return true;
}

static void move_channels_back(cm_trace_op **ops, lifetime life) {
    cm_trace_op *writer = ops[life.first];
    cm_view from = writer->out, to = from;
    const int64_t *dims = from.shape.dims;
    to.strides[1] = 1;
    to.strides[3] = dims[1];
    to.strides[2] = dims[1] * dims[3];
    for (int apply = 0; apply <= 1; apply++)
        for (int at = life.first; at < life.end; at++)
            if (!restride_op(ops[at], &from, &to, apply)) return;
    // Its loop then follows its result's order, as merging expects.
    cm_loop_channels_to_back(writer->views, writer->expression.view_count, &writer->out);
    writer->shape = writer->out.shape;
}

void cm_loop_channels_to_back(cm_view *views, int count, cm_view *out) {
    for (int i = 0; i < count; i++) {
        views[i] = cm_view_broadcast(&views[i], &out->shape);
        cm_channels_to_back(&views[i]);
    }
    cm_channels_to_back(out);
}

cm_status cm_keep_channels_last(cm_trace_op **ops, int count, const cm_program *program) {
    int start = 0;
    while (start < count && !cm_trace_op_has_window(ops[start])) start++;
    if (start == count) return CM_OK;

    lifetime *lives = cm_calloc((size_t)cm_current_capture()->placeholder_count + 1, sizeof *lives);
    if (!lives) return cm_no_host_memory();
    for (int at = 0; at < count; at++)
        for (int i = 0; i < ops[at]->access_count; i++) {
            int number = cm_placeholder_number(ops[at]->accesses[i].buffer);
            if (number < 0) continue;
            if (!lives[number].end) lives[number].first = at;
            lives[number].end = at + 1;
        }
    for (int i = 0; i < cm_program_parameter_count(program); i++)
        lives[cm_placeholder_number(cm_program_parameter(program, i))].end = count + 1;

    for (int at = start; at < count; at++) {
        const cm_trace_op *op = ops[at];
        if (op->launch || op->factors || op->axes || op->shape.ndim != CM_IMAGE_AXES) continue;
        int number = cm_placeholder_number(op->out.buffer);
        if (number >= 0 && lives[number].first == at && lives[number].end <= count &&
            cm_view_is_contiguous(&op->out) && reads_channels_last(op))
            move_channels_back(ops, lives[number]);
    }
    cm_free(lives);
    return CM_OK;
}
