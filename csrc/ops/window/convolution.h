// Convolution and pooling of images, with PyTorch's shapes. All views are on one device.
#pragma once

#include "ops/matmul/matmul.h"

// activation(x * weight + bias) + residual, where either of the two may be NULL. The window's size
// comes from the weight. The result lies with its channels last in memory, as does a pool's.
cm_status cm_conv2d(const cm_view *x, const cm_view *weight, const cm_view *bias,
                    cm_activation activation, const cm_view *residual, cm_window window,
                    cm_view *out_view);

cm_status cm_pool2d(const cm_view *x, const cm_window *window, cm_view *out_view);

// cm_multiply for factors with a window. All views have the axes of window.h.
cm_status cm_slide(const cm_factors *factors, const cm_expression *epilogue, const cm_view *out);
