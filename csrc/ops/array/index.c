#include "ops/array/index.h"

#include "ops/core/promotion.h"
#include "ops/expression/elementwise.h"
#include "ops/expression/loop.h"
#include "ops/graph/trace.h"

// Broadcasts the array, without its first axis, with the positions.
static cm_status match(const cm_view *array, const cm_view *positions, cm_view *out_rest) {
    if (array->shape.ndim == 0 || positions->dtype == CM_BOOL || cm_is_float(positions->dtype))
        return cm_fail(CM_BAD_TYPE, "indexing needs an axis, and integer positions");
    cm_view rest = *array;
    cm_view_remove_axis(&rest, 0);
    cm_shape shape = rest.shape;
    if (!cm_broadcast_shape(&shape, &positions->shape))
        return cm_fail(CM_BAD_VALUE, "positions of shape %s do not broadcast with shape %s",
                       cm_format_shape(&positions->shape).text, cm_format_shape(&rest.shape).text);
    *out_rest = cm_view_broadcast(&rest, &shape);
    return CM_OK;
}

// One of `from` and `to` is the rest of `array`.
static cm_status launch_moves(const cm_view *array, const cm_view *positions, const cm_view *from,
                              const cm_view *to, bool gathers, bool clips) {
    if (cm_shape_size(&to->shape) == 0) return CM_OK;
    cm_view target = *to;
    target.dtype = cm_bits_dtype(to);
    cm_expression operands;
    cm_expression_begin(&operands);
    cm_expression_read(&operands, cm_input_of(positions));
    cm_expression_read(&operands, cm_input_of(from));
    cm_loop loop;
    cm_loop_begin(&loop, &operands, &target);
    // A thread has one position, and the first axis must keep its accesses aligned.
    int inner = loop.layout.rank - 1, most = loop.layout.strides[inner][0] ? 1 : CM_MAX_LANES;
    while (array->strides[0] % most != 0) most /= 2;
    cm_loop_vectorise(&loop, inner, loop.out, most);

    int threads = cm_streaming_threads(to->device);
    cm_launch launch;
    cm_launch_begin(&launch, to->device, "array/index.comp", gathers ? "gather" : "scatter",
                    CM_TIER_PORTABLE, threads);
    cm_define(&launch, "GATHERS", gathers);
    cm_define(&launch, "CLIPS", clips);
    cm_define_text(&launch, "POSITION_T", cm_dtypes[positions->dtype].tag);
    cm_define(&launch, "FROM_ACCESS", loop.accesses[1]);
    CM_TRY(cm_loop_pass(&loop, &launch, CM_MAX(cm_view_span(array), array->shape.dims[0])));
    int64_t count = cm_loop_count(&loop, 0, inner + 1);
    cm_pass_index(&launch, loop.wide, count);
    cm_pass_index(&launch, loop.wide, array->shape.dims[0]);
    cm_pass_index(&launch, loop.wide, array->strides[0]);
    // Scattered accesses each cost a whole line of memory.
    return cm_launch_run(&launch, CM_CEIL_DIV(count, threads),
                         cm_loop_cost(&loop) + 64 * CM_COST_OF_BYTE * (double)count);
}

static cm_status launch_check(const cm_range_check *check, const cm_view *flat) {
    enum { ITEMS = 8 };
    int threads = cm_streaming_threads(flat->device);
    int64_t count = flat->shape.dims[0], group = (int64_t)threads * ITEMS;
    cm_launch launch;
    cm_launch_begin(&launch, flat->device, "array/check_range.comp", "check", CM_TIER_PORTABLE,
                    threads);
    cm_define_text(&launch, "VALUE_T", cm_dtypes[flat->dtype].tag);
    cm_define(&launch, "ITEMS", ITEMS);
    cm_pass_view(&launch, flat, false);
    cm_pass_check_record(&launch);
    for (int i = 0; i < CM_COUNT(check->dependents); i++)
        cm_pass_checked(&launch, check->dependents[i] ? check->dependents[i]->buffer : NULL, 0);
    cm_pass_u64(&launch, (uint64_t)check->low);
    cm_pass_u64(&launch, (uint64_t)check->end);
    cm_pass_u32(&launch, check->kind);
    cm_pass_u32(&launch, check->detail);
    bool wide;
    CM_TRY(cm_choose_index(&launch, CM_MAX(cm_view_span(flat), count), &wide));
    cm_pass_index(&launch, wide, count);
    cm_pass_index(&launch, wide, flat->strides[0]);
    return cm_launch_run(&launch, CM_CEIL_DIV(count, group), 8 * CM_COST_OF_BYTE * (double)count);
}

cm_status cm_check_range(const cm_range_check *check) {
    cm_view values = *check->values;
    if (values.dtype == CM_BOOL || cm_is_float(values.dtype))
        return cm_fail(CM_BAD_TYPE, "only integers have a range to check");
    for (int axis = 0; axis < values.shape.ndim; axis++)
        if (values.strides[axis] == 0) values.shape.dims[axis] = CM_MIN(values.shape.dims[axis], 1);
    cm_shape flat = {1, {cm_shape_size(&values.shape)}};
    if (cm_view_reshape(&values, &flat)) return launch_check(check, &values);
    cm_view copy;
    CM_TRY(cm_copy(&values, values.dtype, &copy));
    cm_view_reshape(&copy, &flat);
    cm_status status = launch_check(check, &copy);
    cm_buffer_release(copy.buffer);
    return status;
}

cm_status cm_gather(const cm_view *array, const cm_view *positions, bool clips, cm_view *out_view) {
    cm_view rest;
    CM_TRY(match(array, positions, &rest));
    CM_TRY(cm_view_create(array->device, array->dtype, &rest.shape, out_view));
    return cm_keep_if_ok(launch_moves(array, positions, &rest, out_view, true, clips), out_view);
}

cm_status cm_scatter(const cm_view *array, const cm_view *positions, const cm_view *values) {
    cm_view rest, inputs[2] = {*positions, *values};
    CM_TRY(match(array, positions, &rest));
    if (values->dtype != array->dtype || !cm_broadcasts_to(&values->shape, &rest.shape))
        return cm_fail(CM_BAD_VALUE, "cannot broadcast a value of shape %s into shape %s",
                       cm_format_shape(&values->shape).text, cm_format_shape(&rest.shape).text);
    if (cm_shape_size(&array->shape) == 0) return CM_OK;
    CM_TRY(cm_refuse_broadcast(array)); // Its rows may overlap, where the chosen ones do not.

    cm_buffer *copies[2] = {NULL, NULL};
    cm_status status = CM_OK;
    for (int i = 0; i < 2 && status == CM_OK; i++) {
        if (!cm_views_overlap(&inputs[i], array)) continue;
        status = cm_copy(i ? values : positions, inputs[i].dtype, &inputs[i]);
        copies[i] = inputs[i].buffer;
    }
    if (status == CM_OK) status = launch_moves(array, &inputs[0], &inputs[1], &rest, false, false);
    if (status == CM_OK && cm_tracing() && cm_shape_size(&rest.shape) > 0)
        status = cm_trace_scatter(&(cm_scatter_views){inputs[0], rest,
                                                      cm_view_broadcast(&inputs[1], &rest.shape),
                                                      array->shape.dims[0], array->strides[0]});
    cm_buffer_release(copies[0]);
    cm_buffer_release(copies[1]);
    return status;
}

cm_status cm_sum_runs(const cm_view *values, const cm_view *starts, const cm_view *ends) {
    enum { RADIX = 32 };
    int threads = cm_streaming_threads(values->device);
    int64_t rows = values->shape.dims[0], count = cm_shape_size(&values->shape);
    for (int64_t spacing = 1; spacing < rows; spacing *= RADIX) {
        cm_launch launch;
        cm_launch_begin(&launch, values->device, "array/sum_runs.comp", "sum_runs",
                        CM_TIER_PORTABLE, threads);
        cm_define_text(&launch, "VALUE_T", cm_dtypes[values->dtype].tag);
        cm_define_text(&launch, "BOUND_T", cm_dtypes[starts->dtype].tag);
        cm_define(&launch, "RADIX", RADIX);
        bool wide;
        CM_TRY(cm_choose_index(&launch, count, &wide));
        cm_pass_view(&launch, values, true);
        cm_pass_view(&launch, starts, false);
        cm_pass_view(&launch, ends, false);
        cm_pass_index(&launch, wide, count);
        cm_pass_index(&launch, wide, count / rows);
        cm_pass_index(&launch, wide, spacing);
        CM_TRY(cm_launch_run(&launch, CM_CEIL_DIV(count, threads),
                             16 * CM_COST_OF_BYTE * (double)count));
    }
    return CM_OK;
}
