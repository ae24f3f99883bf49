// Strided views of buffers. A view does not own its buffer; whoever made the buffer releases it.
// The threading rules of gpu/gpu.h hold throughout csrc/ops.
#pragma once

#include "gpu/gpu.h"

enum { CM_MAX_DIMS = 32 };

typedef struct {
    int ndim;
    int64_t dims[CM_MAX_DIMS];
} cm_shape;

typedef struct {
    cm_device *device;
    cm_buffer *buffer;
    cm_dtype dtype;
    int64_t offset; // in elements, like the strides
    cm_shape shape;
    int64_t strides[CM_MAX_DIMS];
} cm_view;

typedef struct {
    char text[CM_MAX_DIMS * 22];
} cm_shape_text;

// As Python prints a tuple.
cm_shape_text cm_format_shape(const cm_shape *shape);
int64_t cm_shape_size(const cm_shape *shape);
bool cm_shapes_equal(const cm_shape *a, const cm_shape *b);
// Widens `shape` so that `other` broadcasts to it too. False if they conflict.
bool cm_broadcast_shape(cm_shape *shape, const cm_shape *other);
bool cm_broadcasts_to(const cm_shape *shape, const cm_shape *target);

// A row-major view of a new buffer, with undefined contents. `buffer` is NULL after a failure.
cm_status cm_view_create(cm_device *device, cm_dtype dtype, const cm_shape *shape,
                         cm_view *out_view);

static inline int64_t cm_view_byte_offset(const cm_view *view) {
    return view->offset * cm_dtypes[view->dtype].size;
}

// The stride along an axis of a result with `ndim` axes, to which the view is broadcast.
static inline int64_t cm_broadcast_stride(const cm_view *view, int ndim, int axis) {
    axis -= ndim - view->shape.ndim;
    return axis < 0 || view->shape.dims[axis] == 1 ? 0 : view->strides[axis];
}

bool cm_view_is_contiguous(const cm_view *view);
// The distance between its lowest and highest element.
int64_t cm_view_span(const cm_view *view);
// True if they may share an element.
bool cm_views_overlap(const cm_view *a, const cm_view *b);

// The view must have room for another axis.
void cm_view_insert_axis(cm_view *view, int axis);
void cm_view_swap_axes(cm_view *view, int first, int second);
// The sizes must agree. False, with the view unchanged, if its strides cannot express the shape.
bool cm_view_reshape(cm_view *view, const cm_shape *shape);
