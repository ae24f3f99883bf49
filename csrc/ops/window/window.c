#include "ops/window/window.h"

#include "ops/core/layout.h"
#include "ops/expression/elementwise.h"

// Kernels add a few such coordinates in 32 bits.
enum { LARGEST_COORDINATE = 1 << 29 };
enum { PAD_THREADS = 128 };

void cm_channels_to_back(cm_view *view) {
    cm_view_swap_axes(view, 1, 2);
    cm_view_swap_axes(view, 2, 3);
}

void cm_channels_to_front(cm_view *view) {
    cm_view_swap_axes(view, 2, 3);
    cm_view_swap_axes(view, 1, 2);
}

static int64_t extent_of(const cm_window *window, int side) {
    return (window->size[side] - 1) * window->dilation[side] + 1;
}

static cm_status check_pair(const char *operation, const char *name, const int64_t pair[2],
                            int least) {
    if (CM_MIN(pair[0], pair[1]) >= least && CM_MAX(pair[0], pair[1]) <= LARGEST_COORDINATE)
        return CM_OK;
    return cm_fail(CM_BAD_VALUE, "%s: %s must be from %d to 2^29: got %s", operation, name, least,
                   cm_format_shape(&(cm_shape){2, {pair[0], pair[1]}}).text);
}

cm_status cm_slide_shape(const char *operation, const cm_window *window, cm_shape *shape) {
    CM_TRY(check_pair(operation, "the window's size", window->size, 1));
    CM_TRY(check_pair(operation, "stride", window->stride, 1));
    CM_TRY(check_pair(operation, "dilation", window->dilation, 1));
    CM_TRY(check_pair(operation, "padding", window->before, 0));
    CM_TRY(check_pair(operation, "padding", window->after, 0));
    int64_t *sides = &shape->dims[CM_Y];
    CM_TRY(check_pair(operation, "the image's size", sides, 0));
    cm_shape padded = {.ndim = 2}, extent = {.ndim = 2};
    for (int i = 0; i < 2; i++) {
        padded.dims[i] = window->before[i] + sides[i] + window->after[i];
        extent.dims[i] = extent_of(window, i);
    }
    CM_TRY(check_pair(operation, "the padded image's size", padded.dims, 0));
    for (int i = 0; i < 2; i++) {
        int64_t stride = window->stride[i];
        int64_t room = padded.dims[i] - extent.dims[i] + (window->rounds_up ? stride - 1 : 0);
        if (room < 0)
            return cm_fail(CM_BAD_VALUE, "%s: the window spans %s, but the padded image only %s",
                           operation, cm_format_shape(&extent).text, cm_format_shape(&padded).text);
        int64_t last = room / stride;
        // As in PyTorch and ONNX, rounding up adds no window that starts behind the image.
        if (window->rounds_up && last > 0 && last * stride >= window->before[i] + sides[i]) last--;
        sides[i] = last + 1;
    }
    return CM_OK;
}

bool cm_window_stays_inside(const cm_window *window, const cm_shape *images,
                            const cm_shape *positions) {
    for (int i = 0; i < 2; i++) {
        int64_t end = (positions->dims[CM_Y + i] - 1) * window->stride[i] + extent_of(window, i);
        if (window->before[i] || end > images->dims[CM_Y + i]) return false;
    }
    return true;
}

bool cm_has_channel_runs(const cm_view *images, int64_t run) {
    for (int axis = CM_IMAGE; axis <= CM_X; axis++)
        if (cm_image_stride(images, axis) % run != 0) return false;
    return cm_image_stride(images, CM_CHANNEL) == 1 && images->offset % run == 0;
}

static bool has_aligned_rows(const cm_view *images, int64_t run) {
    cm_view rows = *images;
    const int64_t *dims = images->shape.dims;
    return cm_view_reshape(&rows, &(cm_shape){2, {dims[0], dims[1] * dims[2] * dims[3]}}) &&
           rows.offset % run == 0 && cm_broadcast_stride(&rows, 2, 0) % run == 0;
}

static cm_status pad_channels(const cm_view *from, int64_t groups, const cm_view *to) {
    cm_launch launch;
    cm_launch_begin(&launch, to->device, "window/pad_channels.comp", "pad_channels",
                    CM_TIER_PORTABLE, PAD_THREADS);
    int size = cm_dtypes[to->dtype].size;
    cm_define(&launch, "ELEMENT_SIZE", size);
    bool wide;
    CM_TRY(cm_choose_index(&launch, CM_MAX(cm_view_span(from), cm_view_span(to)), &wide));
    cm_pass_view(&launch, from, false);
    cm_pass_view(&launch, to, true);
    const int64_t *dims = from->shape.dims;
    int64_t runs = cm_shape_size(&to->shape) / CM_CHANNEL_RUN;
    const int64_t sizes[] = {runs,
                             dims[CM_Y],
                             dims[CM_X],
                             groups,
                             dims[CM_CHANNEL] / groups,
                             to->shape.dims[CM_CHANNEL] / groups / CM_CHANNEL_RUN,
                             to->strides[CM_IMAGE]};
    for (int i = 0; i < CM_COUNT(sizes); i++) cm_pass_index(&launch, wide, sizes[i]);
    for (int axis = 0; axis < CM_IMAGE_AXES; axis++)
        cm_pass_index(&launch, wide, cm_image_stride(from, axis));
    return cm_launch_run(&launch, CM_CEIL_DIV(runs, PAD_THREADS),
                         2 * CM_COST_OF_BYTE * CM_CHANNEL_RUN * size * (double)runs);
}

cm_status cm_arrange_channels(const cm_view *images, int64_t groups, bool as_rows,
                              cm_view *out_view) {
    int64_t channels = images->shape.dims[CM_CHANNEL] / groups;
    // The matrix kernels load 8 or 16 bytes at a time, so runs of bytes are twice as long.
    int64_t factor = images->dtype == CM_INT8 ? 2 : 1;
    int64_t short_run = factor * CM_CHANNEL_RUN, long_run = factor * CM_LONG_CHANNEL_RUN;
    bool whole = channels % short_run == 0;
    if (whole && cm_has_channel_runs(images, short_run) &&
        (!as_rows || has_aligned_rows(images, long_run))) {
        *out_view = *images;
        cm_buffer_retain(images->buffer);
        return CM_OK;
    }
    cm_shape shape = images->shape;
    int64_t run = whole || channels < short_run ? short_run : long_run;
    shape.dims[CM_CHANNEL] = groups * CM_ROUND_UP(channels, run);
    int64_t length = shape.dims[CM_Y] * shape.dims[CM_X] * shape.dims[CM_CHANNEL];
    int64_t pitch = CM_ROUND_UP(length, long_run);
    CM_TRY(cm_view_create(images->device, images->dtype,
                          &(cm_shape){2, {shape.dims[CM_IMAGE], pitch}}, out_view));
    out_view->shape.dims[1] = length;
    cm_view_reshape(out_view, &shape);
    out_view->strides[CM_IMAGE] = pitch;
    return cm_keep_if_ok(whole ? cm_assign(out_view, cm_input_of(images))
                               : pad_channels(images, groups, out_view),
                         out_view);
}

static void pass_pair(cm_launch *launch, int64_t x, int64_t y) {
    cm_pass_u64(launch, (uint32_t)x | (uint64_t)y << 32);
}

static void pass_sides(cm_launch *launch, const int64_t sides[2]) {
    pass_pair(launch, sides[1], sides[0]);
}

// With the multiplier that `divide` needs, from Granlund and Montgomery's method.
static void pass_divisor(cm_launch *launch, int64_t divisor) {
    int64_t power = 1;
    divisor = CM_MAX(divisor, 1);
    while (power < divisor) power *= 2;
    pass_pair(launch, divisor, ((power - divisor) << 32) / divisor + 1);
}

void cm_pass_windows(cm_launch *launch, bool wide, const cm_windows *windows) {
    const cm_window *window = windows->window;
    const int64_t *sides = &windows->images->shape.dims[CM_Y];
    pass_sides(launch, sides);
    pass_sides(launch, window->size);
    pass_sides(launch, window->stride);
    pass_sides(launch, window->dilation);
    pass_sides(launch, window->before);
    pass_sides(launch, window->after);
    pass_divisor(launch, windows->group_size);
    pass_divisor(launch, window->size[1]);
    pass_divisor(launch, windows->positions[1]);
    pass_divisor(launch, windows->positions[0]);
    cm_pass_index(launch, wide, cm_image_stride(windows->images, CM_Y));
    cm_pass_index(launch, wide, cm_image_stride(windows->images, CM_IMAGE));
}
