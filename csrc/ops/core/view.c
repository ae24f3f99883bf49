#include "ops/core/view.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ops/core/promotion.h"

cm_shape_text cm_format_shape(const cm_shape *shape) {
    cm_shape_text result = {"("};
    size_t used = 1;
    for (int i = 0; i < shape->ndim && used + 26 < sizeof result.text; i++)
        used += (size_t)snprintf(result.text + used, sizeof result.text - used, "%s%" PRId64,
                                 i ? ", " : "", shape->dims[i]);
    snprintf(result.text + used, sizeof result.text - used, "%s", shape->ndim == 1 ? ",)" : ")");
    return result;
}

int64_t cm_shape_size(const cm_shape *shape) {
    int64_t size = 1;
    for (int i = 0; i < shape->ndim; i++) size *= shape->dims[i];
    return size;
}

bool cm_shapes_equal(const cm_shape *a, const cm_shape *b) {
    return a->ndim == b->ndim && memcmp(a->dims, b->dims, (size_t)a->ndim * sizeof(int64_t)) == 0;
}

bool cm_broadcast_shape(cm_shape *shape, const cm_shape *other) {
    int ndim = CM_MAX(shape->ndim, other->ndim);
    for (int back = 1; back <= ndim; back++) {
        int64_t own = back <= shape->ndim ? shape->dims[shape->ndim - back] : 1;
        int64_t theirs = back <= other->ndim ? other->dims[other->ndim - back] : 1;
        if (own != theirs && own != 1 && theirs != 1) return false;
        shape->dims[ndim - back] = own == 1 ? theirs : own;
    }
    shape->ndim = ndim;
    return true;
}

bool cm_broadcasts_to(const cm_shape *shape, const cm_shape *target) {
    cm_shape common = *target;
    return cm_broadcast_shape(&common, shape) && cm_shapes_equal(&common, target);
}

cm_status cm_view_create(cm_device *device, cm_dtype dtype, const cm_shape *shape,
                         cm_view *out_view) {
    out_view->buffer = NULL;
    CM_TRY(cm_require_dtype(device, dtype));
    out_view->device = device;
    out_view->dtype = dtype;
    out_view->offset = 0;
    out_view->shape = *shape;
    // Zero lengths count as one here, so that no later product of lengths can overflow either.
    int64_t size = cm_dtypes[dtype].size, bytes = size;
    for (int i = shape->ndim - 1; i >= 0; i--) {
        if (shape->dims[i] < 0)
            return cm_fail(CM_BAD_VALUE, "negative dimensions are not allowed: %s",
                           cm_format_shape(shape).text);
        out_view->strides[i] = bytes / size;
        if (__builtin_mul_overflow(bytes, CM_MAX(shape->dims[i], 1), &bytes))
            return cm_fail(CM_BAD_VALUE, "an array of shape %s is too big",
                           cm_format_shape(shape).text);
    }
    return cm_buffer_create(device, (uint64_t)(cm_shape_size(shape) * size), &out_view->buffer);
}

cm_status cm_keep_if_ok(cm_status status, cm_view *view) {
    if (status != CM_OK) {
        cm_buffer_release(view->buffer);
        view->buffer = NULL;
    }
    return status;
}

bool cm_view_is_contiguous(const cm_view *view) {
    int64_t expected = 1;
    for (int i = view->shape.ndim - 1; i >= 0; i--) {
        if (view->shape.dims[i] != 1 && view->strides[i] != expected) return false;
        expected *= view->shape.dims[i];
    }
    return true;
}

int64_t cm_view_span(const cm_view *view) {
    int64_t span = 0;
    for (int i = 0; i < view->shape.ndim; i++)
        span += llabs(view->strides[i]) * CM_MAX(view->shape.dims[i] - 1, 0);
    return span;
}

int64_t cm_view_lowest(const cm_view *view) {
    int64_t lowest = view->offset;
    for (int i = 0; i < view->shape.ndim; i++)
        lowest += CM_MIN(view->strides[i], 0) * (view->shape.dims[i] - 1);
    return lowest;
}

int64_t cm_view_bytes(const cm_view *view) {
    int64_t bytes = view->buffer ? cm_dtypes[view->dtype].size : 0;
    for (int i = 0; i < view->shape.ndim; i++)
        if (view->strides[i]) bytes *= view->shape.dims[i];
    return bytes;
}

cm_status cm_refuse_broadcast(const cm_view *view) {
    for (int i = 0; i < view->shape.ndim; i++)
        if (view->strides[i] == 0 && view->shape.dims[i] > 1)
            return cm_fail(CM_BAD_VALUE,
                           "the destination is read-only, because it is broadcast: copy it first");
    return CM_OK;
}

cm_status cm_require_writable(const cm_view *view) {
    CM_TRY(cm_refuse_broadcast(view));
    const int64_t *dims = view->shape.dims, *strides = view->strides;
    for (int i = 0; i < view->shape.ndim; i++)
        for (int j = 0; j < view->shape.ndim && dims[i] > 1; j++)
            if (i != j && dims[j] > 1 && llabs(strides[j]) < llabs(strides[i]) * dims[i] &&
                strides[j] % strides[i] == 0 && cm_shape_size(&view->shape))
                return cm_fail(CM_BAD_VALUE, "the destination is read-only, because its windows "
                                             "overlap: copy it first");
    return CM_OK;
}

cm_dtype cm_bits_dtype(const cm_view *view) {
    switch (cm_dtypes[view->dtype].size) {
    case 1: return CM_UINT8;
    case 2: return CM_UINT16;
    case 4: return CM_UINT32;
    default: return cm_device_describe(view->device)->int64 ? CM_UINT64 : view->dtype;
    }
}

bool cm_views_coincide(const cm_view *a, const cm_view *b) {
    int ndim = CM_MAX(a->shape.ndim, b->shape.ndim);
    for (int axis = 0; axis < ndim; axis++)
        if (cm_broadcast_stride(a, ndim, axis) != cm_broadcast_stride(b, ndim, axis)) return false;
    return a->buffer == b->buffer && a->offset == b->offset &&
           cm_dtypes[a->dtype].size == cm_dtypes[b->dtype].size;
}

bool cm_views_equal(const cm_view *a, const cm_view *b) {
    return cm_views_coincide(a, b) && cm_shapes_equal(&a->shape, &b->shape);
}

// In bytes, since the views may differ in dtype.
static bool starts_before_end(const cm_view *a, const cm_view *b) {
    return cm_view_lowest(a) * cm_dtypes[a->dtype].size <
           (cm_view_lowest(b) + cm_view_span(b) + 1) * cm_dtypes[b->dtype].size;
}

bool cm_views_overlap(const cm_view *a, const cm_view *b) {
    return a->buffer == b->buffer && starts_before_end(a, b) && starts_before_end(b, a);
}

void cm_view_insert_axis(cm_view *view, int axis) {
    for (int i = view->shape.ndim++; i > axis; i--) {
        view->shape.dims[i] = view->shape.dims[i - 1];
        view->strides[i] = view->strides[i - 1];
    }
    view->shape.dims[axis] = 1;
    view->strides[axis] = 0;
}

void cm_view_remove_axis(cm_view *view, int axis) {
    for (int i = axis; i < view->shape.ndim - 1; i++) cm_view_swap_axes(view, i, i + 1);
    view->shape.ndim--;
}

cm_status cm_view_as_pairs(cm_view *view) {
    int last = view->shape.ndim;
    if (last == CM_MAX_DIMS)
        return cm_fail(CM_BAD_VALUE, "a complex array has at most %d dimensions", CM_MAX_DIMS - 1);
    for (int axis = 0; axis < last; axis++) view->strides[axis] *= 2;
    view->shape.dims[view->shape.ndim++] = 2;
    view->strides[last] = 1;
    view->offset *= 2;
    view->dtype = cm_real_dtype(view->dtype);
    return CM_OK;
}

cm_view cm_view_broadcast(const cm_view *view, const cm_shape *shape) {
    cm_view result = *view;
    result.shape = *shape;
    for (int axis = 0; axis < shape->ndim; axis++)
        result.strides[axis] = cm_broadcast_stride(view, shape->ndim, axis);
    return result;
}

void cm_view_swap_axes(cm_view *view, int first, int second) {
    cm_swap(&view->shape.dims[first], &view->shape.dims[second]);
    cm_swap(&view->strides[first], &view->strides[second]);
}

bool cm_view_reshape(cm_view *view, const cm_shape *shape) {
    // From the inside out, each new axis takes its length from a stretch of evenly spaced elements.
    int64_t strides[CM_MAX_DIMS] = {0}, stride = 1, left = 1;
    int old = cm_shape_size(shape) == 0 ? -1 : view->shape.ndim - 1;
    for (int i = shape->ndim - 1; i >= 0; i--) {
        int64_t length = CM_MAX(shape->dims[i], 1);
        for (; left % length != 0 && old >= 0; old--) {
            if (view->shape.dims[old] == 1) continue;
            if (left == 1) stride = view->strides[old];
            if (view->strides[old] != stride * left) return false;
            left *= view->shape.dims[old];
        }
        strides[i] = stride;
        stride *= length;
        left = CM_MAX(left / length, 1);
    }
    view->shape = *shape;
    memcpy(view->strides, strides, (size_t)shape->ndim * sizeof(int64_t));
    return true;
}
