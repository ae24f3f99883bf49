// A window that slides over images, as convolution and pooling have.
#pragma once

#include "ops/core/view.h"

// The axes of images in csrc/ops, whatever their order in memory. Weights have the same ones.
enum { CM_IMAGE, CM_Y, CM_X, CM_CHANNEL, CM_IMAGE_AXES };

typedef enum {
    CM_NO_WINDOW,
    CM_WINDOW_PRODUCT,
    CM_WINDOW_MAXIMUM,
    CM_WINDOW_MEAN,
} cm_window_kind;

// Each pair is for the height and the width.
typedef struct {
    cm_window_kind kind;
    int64_t size[2], stride[2], dilation[2], before[2], after[2]; // the last two are padding
    int64_t groups;
    bool rounds_up;      // a last window may reach past the padding
    bool counts_padding; // in a mean
} cm_window;

// Turns PyTorch's (image, channel, y, x) into the axes above, and back.
void cm_channels_to_back(cm_view *view);
void cm_channels_to_front(cm_view *view);

// Checks the window, and replaces the images' height and width by the number of its positions.
cm_status cm_slide_shape(const char *operation, const cm_window *window, cm_shape *shape);

// Whether no position of the window reaches past the images. `positions` is the result's shape.
bool cm_window_stays_inside(const cm_window *window, const cm_shape *images,
                            const cm_shape *positions);

static inline int64_t cm_image_stride(const cm_view *images, int axis) {
    return cm_broadcast_stride(images, CM_IMAGE_AXES, axis);
}

// Kernels read channels four at a time, or eight where they can.
enum { CM_CHANNEL_RUN = 4, CM_LONG_CHANNEL_RUN = 8 };

// Whether the channels are adjacent, and each pixel's start on a multiple of `run` elements.
bool cm_has_channel_runs(const cm_view *images, int64_t run);

// Gives another reference to the images if they have runs, or else a copy that has, where zeros
// fill up each group's channels. With `as_rows`, each image is also an aligned row of a matrix.
cm_status cm_arrange_channels(const cm_view *images, int64_t groups, bool as_rows,
                              cm_view *out_view);

// A window in the kernels' terms: see shaders/window/geometry.glsl.
typedef struct {
    const cm_window *window;
    const cm_view *images;
    int64_t positions[2];
    int64_t group_size; // a group's inputs for the tiled kernels, its outputs for the direct one
} cm_windows;

void cm_pass_windows(cm_launch *launch, bool wide, const cm_windows *windows);
