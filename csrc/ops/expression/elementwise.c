#include "ops/expression/elementwise.h"

#include "gpu/program.h"
#include "ops/core/promotion.h"
#include "ops/expression/evaluate.h"
#include "ops/graph/trace.h"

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
    // The same result, and lavapipe's optimiser gets some sums of booleans wrong.
    if (op == CM_OP_ADD && working == CM_BOOL) op = CM_OP_LOGICAL_OR;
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
    cm_expression_cast(&expression, expression.result, target->dtype);
    return cm_evaluate(name, &expression, target);
}

static cm_status copy_complex(cm_view to, cm_view from) {
    // Whole elements can be transposed in tiles, but only pairs fuse with what computes them.
    if (to.dtype == CM_COMPLEX64 && cm_device_describe(to.device)->int64 && !cm_tracing()) {
        to.dtype = from.dtype = CM_UINT64;
    } else {
        CM_TRY(cm_view_as_pairs(&to));
        CM_TRY(cm_view_as_pairs(&from));
    }
    cm_expression expression;
    cm_expression_begin(&expression);
    cm_expression_read(&expression, cm_input_of(&from));
    return cm_evaluate("copy", &expression, &to);
}

cm_status cm_assign(const cm_view *to, cm_input from) {
    cm_view target = *to;
    if (from.view) {
        // `x[key] += y` ends by assigning the view to itself.
        if (from.dtype == to->dtype && cm_views_equal(from.view, to))
            return cm_require_writable(to);
        // NumPy lets the value have extra leading axes of length 1.
        while (target.shape.ndim < from.view->shape.ndim) cm_view_insert_axis(&target, 0);
        if (!cm_broadcasts_to(&from.view->shape, &target.shape))
            return cm_fail(CM_BAD_VALUE, "cannot broadcast a value of shape %s into shape %s",
                           cm_format_shape(&from.view->shape).text,
                           cm_format_shape(&to->shape).text);
    }
    if (cm_is_complex(to->dtype) || cm_is_complex(from.dtype))
        return from.view && from.dtype == to->dtype
                   ? copy_complex(target, *from.view)
                   : cm_fail(CM_BAD_TYPE, "this operation takes no complex values");
    cm_expression expression;
    cm_expression_begin(&expression);
    cm_expression_cast(&expression, cm_expression_read(&expression, from), to->dtype);
    return cm_evaluate(!from.view                ? "fill"
                       : from.dtype != to->dtype ? "cast"
                                                 : "copy",
                       &expression, &target);
}

cm_status cm_copy(const cm_view *view, cm_dtype dtype, cm_view *out_view) {
    CM_TRY(cm_view_create(view->device, dtype, &view->shape, out_view));
    return cm_keep_if_ok(cm_assign(out_view, cm_input_of(view)), out_view);
}

cm_status cm_contiguous(const cm_view *view, cm_view *out_view) {
    if (!cm_view_is_contiguous(view)) return cm_copy(view, view->dtype, out_view);
    *out_view = *view;
    cm_buffer_retain(view->buffer);
    return CM_OK;
}

cm_status cm_copy_element(const cm_view *view, cm_view *out_view) {
    cm_view element = *view;
    element.shape.ndim = 0;
    CM_TRY(cm_view_create(view->device, view->dtype, &element.shape, out_view));
    // A kernel would make float(x[0]) wait for the device, even where the host can read x.
    bool done = cm_buffer_copy_on_host(out_view->buffer, view->buffer, cm_view_byte_offset(view),
                                       cm_dtypes[view->dtype].size);
    cm_status status = done ? CM_OK : cm_assign(out_view, cm_input_of(&element));
    *out_view = cm_view_broadcast(out_view, &view->shape);
    return cm_keep_if_ok(status, out_view);
}

cm_status cm_convert(cm_view *view, cm_dtype dtype, cm_buffer **out_copy) {
    if (view->dtype == dtype) return CM_OK;
    cm_view original = *view;
    CM_TRY(cm_copy(&original, dtype, view));
    *out_copy = view->buffer;
    return CM_OK;
}

static uint64_t byte_size(const cm_view *view) {
    return (uint64_t)(cm_shape_size(&view->shape) * cm_dtypes[view->dtype].size);
}

cm_status cm_upload(cm_device *device, cm_dtype dtype, const cm_shape *shape, const void *data,
                    cm_view *out_view) {
    cm_capture *capture = cm_swap_capture(NULL);
    cm_status status = cm_view_create(device, dtype, shape, out_view);
    cm_swap_capture(capture);
    CM_TRY(status);
    return cm_keep_if_ok(cm_buffer_upload(out_view->buffer, data, byte_size(out_view)), out_view);
}

cm_status cm_download(const cm_view *view, void *out_data) {
    cm_view packed;
    CM_TRY(cm_contiguous(view, &packed));
    cm_status status = cm_buffer_download(packed.buffer, (uint64_t)cm_view_byte_offset(&packed),
                                          out_data, byte_size(view));
    cm_buffer_release(packed.buffer);
    return status;
}
