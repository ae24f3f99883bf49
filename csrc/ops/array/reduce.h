// Reductions and cumulative operations, with NumPy's dtypes. `dtype` may be NULL.
#pragma once

#include "ops/expression/expression.h"

typedef struct {
    const char *name;
    cm_op combine; // a comparison, where the reduction finds a position
    enum {
        CM_KEEPS_DTYPE, // these have no value without terms
        CM_FINDS_POSITION,
        CM_WIDENS_INTEGERS,
        CM_AVERAGES,
        CM_TESTS_TRUTH,
    } rule;
} cm_reduction;

// CM_BAD_VALUE if there is none of this name.
cm_status cm_find_reduction(const char *name, const cm_reduction **out_reduction);

// Starts an expression whose result is the view's terms, as they are to be combined. Returns the
// dtype of the combination.
cm_dtype cm_express_terms(const cm_reduction *reduction, const cm_view *view, const cm_dtype *dtype,
                          cm_expression *out_expression);

// Reduces over the axes whose bits are set. The new view keeps them, with length 1.
cm_status cm_reduce(const cm_reduction *reduction, const cm_view *view, uint64_t axes,
                    const cm_dtype *dtype, cm_view *out_view);
// max(abs(view)) of float32 values likewise, in one pass. Nothing may be empty.
cm_status cm_largest_magnitudes(const cm_view *view, uint64_t axes, cm_view *out_view);
