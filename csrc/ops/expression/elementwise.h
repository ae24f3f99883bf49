// Single elementwise operations, and copies. All views are on one device.
#pragma once

#include "ops/expression/expression.h"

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
// The same, but only another reference if the view is row-major already.
cm_status cm_contiguous(const cm_view *view, cm_view *out_view);
// The same view on a new buffer, for a view that holds or repeats one element.
cm_status cm_copy_element(const cm_view *view, cm_view *out_view);
// Replaces a view of another dtype by a copy, whose buffer the caller releases.
cm_status cm_convert(cm_view *view, cm_dtype dtype, cm_buffer **out_copy);

// A new view with the values of host memory, and back. The memory is row-major. An upload is never
// traced: its result is a real buffer.
cm_status cm_upload(cm_device *device, cm_dtype dtype, const cm_shape *shape, const void *data,
                    cm_view *out_view);
cm_status cm_download(const cm_view *view, void *out_data);
