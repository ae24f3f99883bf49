// Running an expression. All views are on one device.
#pragma once

#include "ops/expression/expression.h"

// Writes the expression to `out`, which has its dtype and a shape to which its views broadcast.
// They may overlap. `name` is for profiles and errors, and must stay valid for good.
cm_status cm_evaluate(const char *name, const cm_expression *expression, const cm_view *out);

// The same for an expression over `shape`, whose reductions run along the axes whose bits are set,
// of which they need at least one. If its result is the same all along them, `out` may have length
// 1 there instead. Terms are combined in a fixed order, so results are repeatable.
cm_status cm_evaluate_reductions(const char *name, const cm_expression *expression,
                                 const cm_shape *shape, uint64_t axes, const cm_view *out);

// targets[p], moved by positions[p] strides of an axis, = values[p]: see cm_scatter.
typedef struct {
    cm_view positions, targets, values;
    int64_t axis_length, axis_stride;
} cm_scatter_views;

// One kernel for cm_evaluate and then a scatter of part of its result, if that is possible and
// quicker. Else it does nothing, and clears `*out_launched`. It is never traced.
cm_status cm_evaluate_and_scatter(const char *name, const cm_expression *expression,
                                  const cm_view *out, const cm_scatter_views *scatter,
                                  bool *out_launched);

// ---- The kernels behind these. Nothing is empty, and `out` races with no input. ----

// For an expression without reductions.
cm_status cm_launch_elementwise(const char *name, const cm_expression *expression,
                                const cm_view *out);
// For an expression with one reduction, whose result has length 1 along the axes.
cm_status cm_launch_reduction(const char *name, const cm_expression *expression,
                              const cm_shape *shape, uint64_t axes, const cm_view *out);
// For any expression, if a workgroup can hold a row. Else it does nothing, and clears
// `*out_launched`.
cm_status cm_launch_rows(const char *name, const cm_expression *expression, const cm_shape *shape,
                         uint64_t axes, const cm_view *out, bool *out_launched);

// The first reduction, which depends on no other.
int cm_first_reduction(const cm_expression *expression);
// `shape` with length 1 along the axes.
cm_shape cm_reduced_shape(const cm_shape *shape, uint64_t axes);
int64_t cm_term_count(const cm_shape *shape, uint64_t axes);
