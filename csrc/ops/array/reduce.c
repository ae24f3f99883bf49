#include "ops/array/reduce.h"

#include <string.h>

#include "ops/core/promotion.h"
#include "ops/expression/evaluate.h"

static const cm_reduction reductions[] = {
    {.name = "sum", .combine = CM_OP_ADD, .rule = CM_WIDENS_INTEGERS},
    {.name = "prod", .combine = CM_OP_MULTIPLY, .rule = CM_WIDENS_INTEGERS},
    {.name = "mean", .combine = CM_OP_ADD, .rule = CM_AVERAGES},
    {.name = "max", .combine = CM_OP_MAXIMUM, .rule = CM_KEEPS_DTYPE},
    {.name = "min", .combine = CM_OP_MINIMUM, .rule = CM_KEEPS_DTYPE},
    {.name = "any", .combine = CM_OP_MAXIMUM, .rule = CM_TESTS_TRUTH},
    {.name = "all", .combine = CM_OP_MINIMUM, .rule = CM_TESTS_TRUTH},
    {.name = "argmax", .combine = CM_OP_GREATER, .rule = CM_FINDS_POSITION},
    {.name = "argmin", .combine = CM_OP_LESS, .rule = CM_FINDS_POSITION},
};

cm_status cm_find_reduction(const char *name, const cm_reduction **out_reduction) {
    for (int i = 0; i < CM_COUNT(reductions); i++) {
        *out_reduction = &reductions[i];
        if (strcmp(reductions[i].name, name) == 0) return CM_OK;
    }
    return cm_fail(CM_BAD_VALUE, "unknown reduction '%.100s'", name);
}

static cm_dtype natural_dtype(const cm_reduction *reduction, const cm_view *view) {
    if (reduction->rule == CM_TESTS_TRUTH) return CM_BOOL;
    if (cm_is_float(view->dtype)) return view->dtype;
    if (reduction->rule == CM_AVERAGES) return cm_default_float(view->device);
    if (reduction->rule != CM_WIDENS_INTEGERS) return view->dtype;
    return cm_dtypes[view->dtype].kind == CM_KIND_UNSIGNED ? CM_UINT64 : CM_INT64;
}

cm_dtype cm_express_terms(const cm_reduction *reduction, const cm_view *view, const cm_dtype *dtype,
                          cm_expression *out_expression) {
    cm_dtype result = dtype ? *dtype : natural_dtype(reduction, view);
    cm_expression_begin(out_expression);
    int term = cm_expression_read(out_expression, cm_input_of(view));
    term = cm_expression_cast(out_expression, term, result);
    cm_expression_cast(out_expression, term, cm_accumulator_dtype(result));
    return result;
}

// The row-major number of each term among those of its reduction.
static cm_view number_terms(const cm_view *view, uint64_t axes) {
    cm_view numbers = {.device = view->device, .shape = cm_reduced_shape(&view->shape, ~axes)};
    int64_t count = 1;
    for (int axis = numbers.shape.ndim - 1; axis >= 0; count *= numbers.shape.dims[axis--])
        numbers.strides[axis] = count;
    numbers.dtype = count > INT32_MAX ? CM_INT64 : CM_INT32;
    return numbers;
}

cm_status cm_reduce(const cm_reduction *reduction, const cm_view *view, uint64_t axes,
                    const cm_dtype *dtype, cm_view *out_view) {
    const cm_shape *shape = &view->shape;
    for (int axis = 0; axis < shape->ndim && reduction->rule <= CM_FINDS_POSITION; axis++)
        if (axes >> axis & 1 && shape->dims[axis] == 0)
            return cm_fail(CM_BAD_VALUE, "%s of an empty axis has no value: axis %d of shape %s",
                           reduction->name, axis, cm_format_shape(shape).text);

    cm_expression e;
    cm_dtype result = cm_express_terms(reduction, view, dtype, &e);
    int node = e.result, position = -1;
    cm_view numbers;
    if (reduction->rule == CM_FINDS_POSITION) {
        numbers = number_terms(view, axes);
        position = cm_expression_read(&e, cm_input_of(&numbers));
        result = cm_default_integer(view->device);
    }
    // A reduction along no axes would take on those of the operation that it is merged with.
    if (axes)
        node = cm_expression_reduce(&e, reduction->combine, node, position);
    else if (position >= 0)
        node = position;
    if (reduction->rule == CM_AVERAGES) {
        cm_dtype real =
            cm_is_float(result) ? cm_accumulator_dtype(result) : cm_default_float(view->device);
        int sum = cm_expression_cast(&e, node, real);
        int count = cm_expression_number(&e, (double)cm_term_count(shape, axes), real);
        node = cm_expression_apply(&e, CM_OP_DIVIDE, real, (int[]){sum, count});
    }
    cm_expression_cast(&e, node, result);
    cm_shape kept = cm_reduced_shape(shape, axes);
    CM_TRY(cm_view_create(view->device, result, &kept, out_view));
    return cm_keep_if_ok(cm_evaluate_reductions(reduction->name, &e, shape, axes, out_view),
                         out_view);
}

cm_status cm_largest_magnitudes(const cm_view *view, uint64_t axes, cm_view *out_view) {
    cm_expression e;
    cm_expression_begin(&e);
    int term = cm_expression_read(&e, cm_input_of(view));
    term = cm_expression_apply(&e, CM_OP_ABS, CM_FLOAT32, &term);
    cm_expression_reduce(&e, CM_OP_MAXIMUM, term, -1);
    cm_shape kept = cm_reduced_shape(&view->shape, axes);
    CM_TRY(cm_view_create(view->device, CM_FLOAT32, &kept, out_view));
    return cm_keep_if_ok(cm_evaluate_reductions("max", &e, &view->shape, axes, out_view), out_view);
}
