// Elementwise kernels, and the copies built on them. All views are on one device.
#pragma once

#include "ops/expression.h"

// Writes the expression to `out`, which has its dtype and a shape to which its inputs broadcast.
// They may overlap. `name` is a literal, for profiles and errors.
cm_status cm_evaluate(const char *name, const cm_expression *expression, const cm_view *out);

// One operation with NumPy's broadcasting, into a new view. `promoted` is the operands' common
// dtype.
cm_status cm_apply(cm_device *device, cm_op op, const cm_input *inputs, cm_dtype promoted,
                   cm_view *out_view);
// The same into an existing view, as `+=` does.
cm_status cm_apply_into(cm_op op, const cm_input *inputs, cm_dtype promoted, const cm_view *target);

// to[...] = from, with broadcasting and any cast.
cm_status cm_assign(const cm_view *to, cm_input from);

// A new row-major view with the same values.
cm_status cm_copy(const cm_view *view, cm_dtype dtype, cm_view *out_view);

// A new view with the values of host memory, and back. The memory is row-major.
cm_status cm_upload(cm_device *device, cm_dtype dtype, const cm_shape *shape, const void *data,
                    cm_view *out_view);
cm_status cm_download(const cm_view *view, void *out_data);

// Releases the view's buffer if `status` is a failure, and passes `status` on.
cm_status cm_keep_if_ok(cm_status status, cm_view *view);
