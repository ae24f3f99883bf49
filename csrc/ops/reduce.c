#include "ops/reduce.h"

#include <stdlib.h>
#include <string.h>

#include "ops/elementwise.h"
#include "ops/promotion.h"

enum {
    THREADS = 128,
    // Loads a thread folds in one pass. The most also bounds the rounding error of a sum.
    FEWEST_STEPS = 16,
    MOST_STEPS = 256,
    GROUPS_PER_UNIT = 16,
};

static const cm_reduction reductions[] = {
    {.name = "sum", .combine = CM_OP_ADD, .starts_at_zero = true},
    {.name = "max", .combine = CM_OP_MAXIMUM},
    {.name = "min", .combine = CM_OP_MINIMUM},
    {.name = "argmax", .combine = CM_OP_GREATER},
    {.name = "argmin", .combine = CM_OP_LESS},
};

const cm_reduction *cm_find_reduction(const char *name) {
    for (int i = 0; i < CM_COUNT(reductions); i++)
        if (strcmp(reductions[i].name, name) == 0) return &reductions[i];
    return NULL;
}

static bool finds_position(const cm_reduction *reduction) {
    return cm_ops[reduction->combine].rule == CM_RULE_COMPARE;
}

// One kernel, which leaves `splits` partial results for each output.
typedef struct {
    cm_loop loop;
    int kept_rank, team;
    bool along_rows;
    int64_t outputs, length, stretch, splits;
} pass;

static void lay_out(pass *plan, const cm_expression *expression, const cm_shape *shape,
                    uint64_t axes) {
    cm_layout *layout = &plan->loop.layout;
    cm_loop_begin(&plan->loop, expression, NULL);
    int64_t counts[2] = {1, 1};
    for (uint64_t reduced = 0; reduced < 2; reduced++) {
        plan->kept_rank = layout->rank;
        for (int axis = 0; axis < shape->ndim; axis++) {
            if ((axes >> axis & 1) != reduced) continue;
            // An axis without terms is never walked, and its length would divide by zero.
            if (shape->dims[axis]) cm_layout_add_axis(layout, shape, axis, plan->loop.views);
            counts[reduced] *= shape->dims[axis];
        }
        cm_layout_end_group(layout);
    }
    int64_t output_stride = llabs(layout->strides[plan->kept_rank - 1][0]);
    plan->along_rows =
        !output_stride || llabs(layout->strides[layout->rank - 1][0]) <= output_stride;
    cm_loop_vectorise(&plan->loop, false);
    plan->outputs = counts[0];
    plan->length = counts[1] / plan->loop.lanes;
}

static void share_out(pass *plan, const cm_device *device) {
    // Across rows, a subgroup's worth of outputs keeps the reads together.
    int teams = 1;
    while (!plan->along_rows && teams < 32 && teams < plan->outputs) teams *= 2;
    plan->team = 1;
    while (plan->team * teams < THREADS && plan->team * (int64_t)4 <= plan->length) plan->team *= 2;

    int64_t groups = CM_CEIL_DIV(plan->outputs, THREADS / plan->team);
    int64_t wanted = (int64_t)GROUPS_PER_UNIT * cm_device_describe(device)->compute_units;
    int64_t steps = CM_CEIL_DIV(CM_CEIL_DIV(plan->length, plan->team), CM_CEIL_DIV(wanted, groups));
    plan->stretch = CM_MIN(CM_MAX(steps, FEWEST_STEPS), MOST_STEPS) * plan->team;
    plan->splits = CM_MAX(CM_CEIL_DIV(plan->length, plan->stretch), 1);
}

// What a pass writes. Either buffer may be missing.
typedef struct {
    cm_view values;
    cm_buffer *positions;
} results;

static cm_status launch_pass(const cm_reduction *reduction, pass *plan, cm_device *device,
                             cm_buffer *earlier_positions, const results *out) {
    cm_launch launch;
    cm_launch_begin(&launch, device, "array/reduce.comp", reduction->name, CM_TIER_PORTABLE,
                    THREADS);
    cm_define_text(&launch, "COMBINE", cm_ops[reduction->combine].name);
    cm_define_text(&launch, "OUTPUT_T", cm_dtypes[out->values.dtype].tag);
    cm_define(&launch, "STARTS_AT_ZERO", reduction->starts_at_zero);
    cm_define(&launch, "KEPT_RANK", plan->kept_rank);
    cm_define(&launch, "ALONG_ROWS", plan->along_rows);
    if (finds_position(reduction)) {
        cm_define(&launch, "FINDS_POSITION", 1);
        cm_define_text(&launch, "POSITION_T", cm_dtypes[cm_default_integer(device)].tag);
        cm_define(&launch, "FIRST_PASS", !earlier_positions);
        cm_define(&launch, "LAST_PASS", plan->splits == 1);
    }
    cm_pass_output(&launch, out->values.buffer, 0);
    cm_pass_output(&launch, out->positions, 0);
    cm_pass_input(&launch, earlier_positions, 0);
    int64_t count = plan->outputs * CM_MAX(plan->length * plan->loop.lanes, 1);
    CM_TRY(cm_loop_pass(&plan->loop, &launch, count));
    cm_pass_index(&launch, plan->loop.wide, plan->outputs);
    cm_pass_index(&launch, plan->loop.wide, plan->length);
    cm_pass_index(&launch, plan->loop.wide, plan->stretch);
    cm_pass_u32(&launch, (uint32_t)plan->splits);
    cm_pass_u32(&launch, (uint32_t)plan->team);
    return cm_launch_run(&launch, CM_CEIL_DIV(plan->outputs, THREADS / plan->team) * plan->splits,
                         cm_loop_cost(&plan->loop, count));
}

// NOLINTNEXTLINE(misc-no-recursion): each pass shortens the rows at least sixteenfold
static cm_status reduce_into(const cm_reduction *reduction, const cm_expression *expression,
                             const cm_shape *shape, uint64_t axes, cm_buffer *earlier_positions,
                             const cm_view *out) {
    cm_device *device = out->device;
    cm_dtype dtype = cm_expression_dtype(expression);
    pass plan;
    lay_out(&plan, expression, shape, axes);
    share_out(&plan, device);
    if (plan.splits == 1) {
        results last = {.values = *out};
        if (finds_position(reduction))
            last = (results){.values.dtype = dtype, .positions = out->buffer};
        return launch_pass(reduction, &plan, device, earlier_positions, &last);
    }

    results partial = {0};
    cm_shape rows = {2, {plan.outputs, plan.splits}};
    cm_status status = cm_view_create(device, dtype, &rows, &partial.values);
    if (status == CM_OK && finds_position(reduction))
        status = cm_buffer_create(device, 8 * (uint64_t)cm_shape_size(&rows), &partial.positions);
    if (status == CM_OK)
        status = launch_pass(reduction, &plan, device, earlier_positions, &partial);
    if (status == CM_OK) {
        cm_expression rest;
        cm_expression_begin(&rest);
        cm_expression_read(&rest, cm_input_of(&partial.values));
        status = reduce_into(reduction, &rest, &rows, 1U << 1, partial.positions, out);
    }
    cm_buffer_release(partial.values.buffer);
    cm_buffer_release(partial.positions);
    return status;
}

cm_status cm_reduce_expression(const cm_reduction *reduction, cm_device *device,
                               const cm_expression *expression, const cm_shape *shape,
                               uint64_t axes, cm_dtype dtype, cm_view *out_view) {
    cm_shape kept = *shape;
    for (int axis = 0; axis < shape->ndim; axis++) {
        if (!(axes >> axis & 1)) continue;
        if (shape->dims[axis] == 0 && !reduction->starts_at_zero)
            return cm_fail(CM_BAD_VALUE, "%s of an empty axis has no value: axis %d of shape %s",
                           reduction->name, axis, cm_format_shape(shape).text);
        kept.dims[axis] = 1;
    }
    if (finds_position(reduction)) dtype = cm_default_integer(device);
    CM_TRY(cm_view_create(device, dtype, &kept, out_view));
    if (cm_shape_size(&kept) == 0) return CM_OK;
    return cm_keep_if_ok(reduce_into(reduction, expression, shape, axes, NULL, out_view), out_view);
}

cm_status cm_reduce(const cm_reduction *reduction, const cm_view *view, uint64_t axes,
                    const cm_dtype *dtype, cm_view *out_view) {
    cm_dtype result = dtype ? *dtype : view->dtype;
    if (reduction->starts_at_zero && !dtype && !cm_is_float(result))
        result = cm_dtypes[result].kind == CM_KIND_UNSIGNED ? CM_UINT64 : CM_INT64;
    cm_expression expression;
    cm_expression_begin(&expression);
    int term = cm_expression_read(&expression, cm_input_of(view));
    term = cm_expression_cast(&expression, term, result);
    if (reduction->starts_at_zero) cm_expression_cast(&expression, term, cm_sum_dtype(result));
    return cm_reduce_expression(reduction, view->device, &expression, &view->shape, axes, result,
                                out_view);
}
