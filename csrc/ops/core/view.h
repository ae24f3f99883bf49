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

static inline void cm_swap(int64_t *first, int64_t *second) {
    int64_t kept = *first;
    *first = *second;
    *second = kept;
}

// Formats a shape as Python prints a tuple.
cm_shape_text cm_format_shape(const cm_shape *shape);
int64_t cm_shape_size(const cm_shape *shape);
bool cm_shapes_equal(const cm_shape *a, const cm_shape *b);
// Widens `shape` so that `other` broadcasts to it too. False if they conflict.
bool cm_broadcast_shape(cm_shape *shape, const cm_shape *other);
bool cm_broadcasts_to(const cm_shape *shape, const cm_shape *target);

// A row-major view of a new buffer, with undefined contents. `buffer` is NULL after a failure.
cm_status cm_view_create(cm_device *device, cm_dtype dtype, const cm_shape *shape,
                         cm_view *out_view);

// Releases the view's buffer if `status` is a failure, and passes `status` on.
cm_status cm_keep_if_ok(cm_status status, cm_view *view);

static inline int64_t cm_view_byte_offset(const cm_view *view) {
    return view->offset * cm_dtypes[view->dtype].size;
}

// The stride along an axis of a result with `ndim` axes, to which the view is broadcast.
static inline int64_t cm_broadcast_stride(const cm_view *view, int ndim, int axis) {
    axis -= ndim - view->shape.ndim;
    return axis < 0 || view->shape.dims[axis] == 1 ? 0 : view->strides[axis];
}

bool cm_view_is_contiguous(const cm_view *view);
// Whether it is a row-major view of so many such elements. NULL holds none, of any dtype.
static inline bool cm_view_holds(const cm_view *view, cm_dtype dtype, int64_t size) {
    if (!view) return size == 0;
    return view->dtype == dtype && cm_shape_size(&view->shape) == size &&
           cm_view_is_contiguous(view);
}
// The distance between its lowest and highest element.
int64_t cm_view_span(const cm_view *view);
int64_t cm_view_lowest(const cm_view *view);
// The bytes that reading it moves: an element that an axis repeats counts once.
int64_t cm_view_bytes(const cm_view *view);
cm_status cm_refuse_broadcast(const cm_view *view);
// Fails for a view that repeats elements, as a broadcast one and sliding windows do.
cm_status cm_require_writable(const cm_view *view);
// An integer dtype as wide as the view's, if the device has one.
cm_dtype cm_bits_dtype(const cm_view *view);

// True if they have the same element at each place, wherever both are broadcast to one shape.
bool cm_views_coincide(const cm_view *a, const cm_view *b);
// The same, and their shapes are equal too.
bool cm_views_equal(const cm_view *a, const cm_view *b);
// True if they may share an element.
bool cm_views_overlap(const cm_view *a, const cm_view *b);

// The view must have room for another axis.
void cm_view_insert_axis(cm_view *view, int axis);
void cm_view_remove_axis(cm_view *view, int axis);
// Makes a complex view one of reals, whose last axis has the two parts of each element.
cm_status cm_view_as_pairs(cm_view *view);
// The view must broadcast to the shape.
cm_view cm_view_broadcast(const cm_view *view, const cm_shape *shape);
void cm_view_swap_axes(cm_view *view, int first, int second);
// The sizes must agree. False, with the view unchanged, if its strides cannot express the shape.
bool cm_view_reshape(cm_view *view, const cm_shape *shape);
