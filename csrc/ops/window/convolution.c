// Turns PyTorch's operands into a window and an epilogue.
#include "ops/window/convolution.h"

#include "ops/array/reduce.h"
#include "ops/core/promotion.h"
#include "ops/core/tiers.h"
#include "ops/expression/elementwise.h"
#include "ops/graph/trace.h"

// A pool with more terms than this is shared out among threads, as a reduction.
enum { LONGEST_SERIAL_POOL = 256 };

static cm_status take_images(const char *operation, const cm_view *x, cm_view *out_images) {
    if (x->shape.ndim != CM_IMAGE_AXES)
        return cm_fail(CM_BAD_VALUE, "%s: x must be (batch, channels, height, width): got %s",
                       operation, cm_format_shape(&x->shape).text);
    *out_images = *x;
    cm_channels_to_back(out_images);
    return CM_OK;
}

static bool is_too_long(int64_t first, int64_t second, int64_t third) {
    return (double)first * (double)second * (double)third > CM_LONGEST_SIDE;
}

static cm_status slide(const char *operation, const cm_factors *factors,
                       const cm_expression *epilogue, const cm_shape *shape, cm_view *out_view) {
    const int64_t *size = factors->window.size;
    int64_t depth = factors->b.buffer ? factors->b.shape.dims[CM_CHANNEL] : 0;
    if (is_too_long(shape->dims[CM_Y], shape->dims[CM_X], 1) ||
        is_too_long(size[0], size[1], CM_ROUND_UP(CM_MAX(depth, 1), 2LL * CM_LONG_CHANNEL_RUN)) ||
        shape->dims[CM_CHANNEL] > CM_LONGEST_SIDE)
        return cm_fail(CM_BAD_VALUE, "%s: over 2^31 - 2^20 pixels, channels or terms", operation);
    CM_TRY(cm_view_create(factors->a.device, cm_expression_dtype(epilogue), shape, out_view));
    if (cm_shape_size(shape) == 0) return CM_OK;
    return cm_keep_if_ok(cm_tracing()
                             ? cm_trace_expression(operation, epilogue, shape, 0, factors, out_view)
                             : cm_slide(factors, epilogue, out_view),
                         out_view);
}

static cm_status match_weight(const cm_view *x, const cm_view *weight, const cm_view *bias,
                              int64_t groups) {
    const int64_t *dims = weight->shape.dims, channels = x->shape.dims[1];
    if (groups < 1)
        return cm_fail(CM_BAD_VALUE, "conv2d: groups must be positive: got %lld",
                       (long long)groups);
    if (weight->shape.ndim != CM_IMAGE_AXES || channels % groups || dims[1] != channels / groups)
        return cm_fail(CM_BAD_VALUE,
                       "conv2d: weight must be (out, channels / groups, height, width): got %s for "
                       "an x of %s and groups=%lld",
                       cm_format_shape(&weight->shape).text, cm_format_shape(&x->shape).text,
                       (long long)groups);
    if (dims[0] % groups)
        return cm_fail(CM_BAD_VALUE, "conv2d: groups=%lld does not divide the %lld outputs",
                       (long long)groups, (long long)dims[0]);
    if (bias && !cm_shapes_equal(&bias->shape, &(cm_shape){1, {dims[0]}}))
        return cm_fail(CM_BAD_VALUE, "conv2d: bias must be (out,): got %s for a weight of %s",
                       cm_format_shape(&bias->shape).text, cm_format_shape(&weight->shape).text);
    return CM_OK;
}

static cm_status take_residual(const cm_view *residual, const cm_shape *shape, cm_view *out_view) {
    cm_view result = {.shape = *shape};
    cm_channels_to_front(&result);
    if (!cm_broadcasts_to(&residual->shape, &result.shape))
        return cm_fail(CM_BAD_VALUE,
                       "conv2d: a residual of shape %s does not broadcast to the result's %s",
                       cm_format_shape(&residual->shape).text, cm_format_shape(&result.shape).text);
    *out_view = cm_view_broadcast(residual, &result.shape);
    cm_channels_to_back(out_view);
    return CM_OK;
}

cm_status cm_conv2d(const cm_view *x, const cm_view *weight, const cm_view *bias,
                    cm_activation activation, const cm_view *residual, cm_window window,
                    cm_view *out_view) {
    cm_factors factors = {.b = *weight, .tiers = cm_allowed_tiers(x->device)};
    CM_TRY(take_images("conv2d", x, &factors.a));
    CM_TRY(match_weight(x, weight, bias, window.groups));
    cm_channels_to_back(&factors.b);
    for (int i = 0; i < 2; i++) window.size[i] = factors.b.shape.dims[CM_Y + i];
    factors.window = window;
    cm_shape shape = factors.a.shape;
    shape.dims[CM_CHANNEL] = weight->shape.dims[0];
    CM_TRY(cm_slide_shape("conv2d", &window, &shape));
    cm_view added;
    if (residual) CM_TRY(take_residual(residual, &shape, &added));
    if (activation == CM_SOFTMAX)
        return cm_fail(CM_BAD_VALUE, "conv2d: softmax is not elementwise");
    cm_dtype dtype = cm_promote(x->device, x->dtype, weight->dtype);
    bool bytes = dtype == CM_INT8 && !bias && !residual && activation == CM_NO_ACTIVATION;
    if (!cm_is_float(dtype) && !bytes)
        return cm_fail(CM_BAD_TYPE,
                       "conv2d: x or weight must be floating-point, or both int8 without a bias, "
                       "activation or residual: got %s and %s",
                       cm_dtypes[x->dtype].name, cm_dtypes[weight->dtype].name);

    cm_buffer *copies[2] = {NULL, NULL};
    cm_status status = cm_convert(&factors.a, dtype, &copies[0]);
    if (status == CM_OK) status = cm_convert(&factors.b, dtype, &copies[1]);
    cm_expression epilogue;
    cm_express_layer(cm_accumulator_dtype(dtype), bias, activation, residual ? &added : NULL,
                     bytes ? CM_INT32 : dtype, &epilogue);
    if (status == CM_OK) status = slide("conv2d", &factors, &epilogue, &shape, out_view);
    cm_buffer_release(copies[0]);
    cm_buffer_release(copies[1]);
    if (status == CM_OK) cm_channels_to_front(out_view);
    return status;
}

// The windows, which must stay inside the images, are two more axes of a view.
static cm_status reduce_windows(const cm_view *images, const cm_window *window,
                                const cm_shape *shape, cm_view *out_view) {
    cm_view terms = *images;
    terms.shape = *shape;
    terms.shape.ndim += 2;
    for (int i = 0; i < 2; i++) {
        int64_t stride = cm_image_stride(images, CM_Y + i);
        terms.strides[CM_Y + i] = stride * window->stride[i];
        terms.shape.dims[CM_IMAGE_AXES + i] = window->size[i];
        terms.strides[CM_IMAGE_AXES + i] = stride * window->dilation[i];
    }
    const cm_reduction *reduction;
    CM_TRY(cm_find_reduction(window->kind == CM_WINDOW_MEAN ? "mean" : "max", &reduction));
    CM_TRY(cm_reduce(reduction, &terms, 3 << CM_IMAGE_AXES, NULL, out_view));
    out_view->shape = *shape;
    return CM_OK;
}

cm_status cm_pool2d(const cm_view *x, const cm_window *window, cm_view *out_view) {
    const char *name = window->kind == CM_WINDOW_MEAN ? "avg_pool2d" : "max_pool2d";
    cm_factors factors = {.window = *window};
    CM_TRY(take_images(name, x, &factors.a));
    cm_shape shape = factors.a.shape;
    CM_TRY(cm_slide_shape(name, window, &shape));
    if (window->kind == CM_WINDOW_MEAN && !cm_is_float(x->dtype))
        return cm_fail(CM_BAD_TYPE, "avg_pool2d: x must be floating-point, not %s",
                       cm_dtypes[x->dtype].name);

    if (window->size[0] * window->size[1] > LONGEST_SERIAL_POOL &&
        cm_window_stays_inside(window, &factors.a.shape, &shape)) {
        CM_TRY(reduce_windows(&factors.a, window, &shape, out_view));
    } else {
        cm_expression epilogue;
        cm_express_layer(cm_accumulator_dtype(x->dtype), NULL, CM_NO_ACTIVATION, NULL, x->dtype,
                         &epilogue);
        CM_TRY(slide(name, &factors, &epilogue, &shape, out_view));
    }
    cm_channels_to_front(out_view);
    return CM_OK;
}
