// Reductions. The order of their terms is fixed, so results are repeatable.
#pragma once

#include "ops/expression.h"

typedef struct {
    const char *name;
    cm_op combine;       // a comparison, where the reduction finds a position
    bool starts_at_zero; // else it has no value without terms
} cm_reduction;

// NULL if there is none of this name.
const cm_reduction *cm_find_reduction(const char *name);

// Reduces the expression, broadcast to `shape`, over the axes whose bits are set. The new view
// has `dtype` (positions: the default integer), and keeps the reduced axes with length 1.
cm_status cm_reduce_expression(const cm_reduction *reduction, cm_device *device,
                               const cm_expression *expression, const cm_shape *shape,
                               uint64_t axes, cm_dtype dtype, cm_view *out_view);

// The same for a view, with NumPy's dtypes. `dtype` may be NULL.
cm_status cm_reduce(const cm_reduction *reduction, const cm_view *view, uint64_t axes,
                    const cm_dtype *dtype, cm_view *out_view);
