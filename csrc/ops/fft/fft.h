// Discrete Fourier transforms of any length along one axis.
#pragma once

#include "ops/core/view.h"

// The last axis of the input and of the result holds a point's parts: two, or only the real one.
typedef struct {
    int axis;
    int64_t length; // the input is filled up to this with zeros
    int64_t kept;   // how many of the results, from the first
    int parts;      // of the result
    bool inverse;   // the exponent is positive
    double scale;
    // One end is real, and the other is half of its spectrum, where each point that stands for its
    // mirror image too counts twice.
    bool doubles;
} cm_fourier;

// The view is float32 or float64, and the result is a new one of that dtype.
cm_status cm_fft(const cm_view *view, const cm_fourier *transform, cm_view *out_view);
