#include "ops/elementwise.h"

#include "ops/promotion.h"

enum { THREADS = 128 };

cm_status cm_keep_if_ok(cm_status status, cm_view *view) {
    if (status != CM_OK) {
        cm_buffer_release(view->buffer);
        view->buffer = NULL;
    }
    return status;
}

static cm_status launch_elementwise(const char *name, const cm_expression *expression,
                                    const cm_view *out) {
    cm_loop loop;
    cm_layout *layout = &loop.layout;
    cm_loop_begin(&loop, expression, out);
    for (int axis = 0; axis < out->shape.ndim; axis++)
        cm_layout_add_axis(layout, &out->shape, axis, loop.views);
    cm_layout_end_group(layout);
    int64_t size = cm_shape_size(&out->shape), row_length = layout->shape[layout->rank - 1];
    if (layout->strides[layout->rank - 1][expression->input_count] == 1)
        cm_loop_vectorise(&loop, true);
    int64_t count = size / row_length * layout->shape[layout->rank - 1];

    cm_launch launch;
    cm_launch_begin(&launch, out->device, "array/elementwise.comp", name, CM_TIER_PORTABLE,
                    THREADS);
    CM_TRY(cm_loop_pass(&loop, &launch, size));
    cm_pass_index(&launch, loop.wide, count);
    cm_pass_index(&launch, loop.wide, row_length);
    return cm_launch_run(&launch, CM_CEIL_DIV(count, THREADS), cm_loop_cost(&loop, size));
}

// A thread may overwrite the element that it has read itself, but no other.
static bool races_with(const cm_view *input, const cm_view *out) {
    if (!input || !cm_views_overlap(input, out)) return false;
    for (int axis = 0, ndim = out->shape.ndim; axis < ndim; axis++)
        if (cm_broadcast_stride(input, ndim, axis) != cm_broadcast_stride(out, ndim, axis))
            return true;
    return input->offset != out->offset;
}

static void express_copy(cm_expression *expression, cm_input from, cm_dtype dtype) {
    cm_expression_begin(expression);
    cm_expression_cast(expression, cm_expression_read(expression, from), dtype);
}

cm_status cm_evaluate(const char *name, const cm_expression *expression, const cm_view *out) {
    if (cm_shape_size(&out->shape) == 0) return CM_OK;
    bool races = false;
    for (int i = 0; i < expression->input_count; i++)
        races |= races_with(expression->inputs[i].view, out);
    if (!races) return launch_elementwise(name, expression, out);

    cm_view temporary;
    CM_TRY(cm_view_create(out->device, out->dtype, &out->shape, &temporary));
    cm_expression copy;
    express_copy(&copy, cm_input_of(&temporary), out->dtype);
    cm_status status = launch_elementwise(name, expression, &temporary);
    if (status == CM_OK) status = launch_elementwise("copy", &copy, out);
    cm_buffer_release(temporary.buffer);
    return status;
}

static cm_status express_operation(cm_device *device, cm_op op, const cm_input *inputs,
                                   cm_dtype promoted, cm_expression *out_expression,
                                   cm_shape *out_shape) {
    const cm_op_info *info = &cm_ops[op];
    cm_dtype working;
    CM_TRY(cm_op_working_dtype(device, op, promoted, &working));
    CM_TRY(cm_require_dtype(device, working));
    // Signed integers and uint64 promote to a float, but are compared exactly.
    bool exact = info->rule == CM_RULE_COMPARE && cm_is_float(working) &&
                 !cm_is_float(inputs[0].dtype) && !cm_is_float(inputs[1].dtype);

    int nodes[CM_MAX_ARITY];
    cm_expression_begin(out_expression);
    out_shape->ndim = 0;
    for (int i = 0; i < info->arity; i++) {
        cm_shape so_far = *out_shape;
        if (inputs[i].view && !cm_broadcast_shape(out_shape, &inputs[i].view->shape))
            return cm_fail(CM_BAD_VALUE, "%s: shapes %s and %s cannot be broadcast together",
                           info->name, cm_format_shape(&so_far).text,
                           cm_format_shape(&inputs[i].view->shape).text);
        CM_TRY(cm_require_dtype(device, inputs[i].dtype));
        cm_dtype dtype = !exact ? working : inputs[i].dtype == CM_UINT64 ? CM_UINT64 : CM_INT64;
        if (info->rule == CM_RULE_SELECT && i == 0) dtype = CM_BOOL;
        nodes[i] = cm_expression_cast(out_expression, cm_expression_read(out_expression, inputs[i]),
                                      dtype);
    }
    cm_expression_apply(out_expression, op, info->rule >= CM_RULE_COMPARE ? CM_BOOL : working,
                        nodes);
    return CM_OK;
}

cm_status cm_apply(cm_device *device, cm_op op, const cm_input *inputs, cm_dtype promoted,
                   cm_view *out_view) {
    cm_expression expression;
    cm_shape shape;
    CM_TRY(express_operation(device, op, inputs, promoted, &expression, &shape));
    CM_TRY(cm_view_create(device, cm_expression_dtype(&expression), &shape, out_view));
    return cm_keep_if_ok(cm_evaluate(cm_ops[op].name, &expression, out_view), out_view);
}

cm_status cm_apply_into(cm_op op, const cm_input *inputs, cm_dtype promoted,
                        const cm_view *target) {
    const char *name = cm_ops[op].name;
    cm_expression expression;
    cm_shape shape;
    CM_TRY(express_operation(target->device, op, inputs, promoted, &expression, &shape));
    CM_TRY(cm_require_castable(name, cm_expression_dtype(&expression), target->dtype));
    if (!cm_broadcasts_to(&shape, &target->shape))
        return cm_fail(CM_BAD_VALUE, "%s: a result of shape %s does not fit into %s", name,
                       cm_format_shape(&shape).text, cm_format_shape(&target->shape).text);
    cm_expression_cast(&expression, expression.node_count - 1, target->dtype);
    return cm_evaluate(name, &expression, target);
}

// Copied as integers, NaNs and denormals keep their bits, and all dtypes of a size share a kernel.
static cm_dtype as_bits(const cm_view *view) {
    switch (cm_dtypes[view->dtype].size) {
    case 1: return CM_UINT8;
    case 2: return CM_UINT16;
    case 4: return CM_UINT32;
    default: return cm_device_describe(view->device)->int64 ? CM_UINT64 : view->dtype;
    }
}

cm_status cm_assign(const cm_view *to, cm_input from) {
    cm_view target = *to;
    if (from.view) {
        // NumPy lets the value have extra leading axes of length 1.
        while (target.shape.ndim < from.view->shape.ndim) cm_view_insert_axis(&target, 0);
        if (!cm_broadcasts_to(&from.view->shape, &target.shape))
            return cm_fail(CM_BAD_VALUE, "cannot broadcast a value of shape %s into shape %s",
                           cm_format_shape(&from.view->shape).text,
                           cm_format_shape(&to->shape).text);
    }
    bool casts = from.dtype != to->dtype;
    if (!casts) from.dtype = target.dtype = as_bits(to);
    cm_expression expression;
    express_copy(&expression, from, target.dtype);
    return cm_evaluate(!from.view ? "fill" : casts ? "cast" : "copy", &expression, &target);
}

cm_status cm_copy(const cm_view *view, cm_dtype dtype, cm_view *out_view) {
    CM_TRY(cm_view_create(view->device, dtype, &view->shape, out_view));
    return cm_keep_if_ok(cm_assign(out_view, cm_input_of(view)), out_view);
}

static uint64_t byte_size(const cm_view *view) {
    return (uint64_t)(cm_shape_size(&view->shape) * cm_dtypes[view->dtype].size);
}

cm_status cm_upload(cm_device *device, cm_dtype dtype, const cm_shape *shape, const void *data,
                    cm_view *out_view) {
    CM_TRY(cm_view_create(device, dtype, shape, out_view));
    return cm_keep_if_ok(cm_buffer_upload(out_view->buffer, data, byte_size(out_view)), out_view);
}

cm_status cm_download(const cm_view *view, void *out_data) {
    if (cm_view_is_contiguous(view) || byte_size(view) == 0)
        return cm_buffer_download(view->buffer, (uint64_t)cm_view_byte_offset(view), out_data,
                                  byte_size(view));
    cm_view packed;
    CM_TRY(cm_copy(view, view->dtype, &packed));
    cm_status status = cm_buffer_download(packed.buffer, 0, out_data, byte_size(view));
    cm_buffer_release(packed.buffer);
    return status;
}
