// One launch of shaders/fft/pass.comp: transforms that are short enough for a workgroup.
#pragma once

#include "ops/core/layout.h"

// A spectrum is complex, but belongs to a real signal.
typedef enum { CM_FFT_COMPLEX, CM_FFT_REAL, CM_FFT_SPECTRUM } cm_fft_form;

// What a transform reads or writes.
typedef struct {
    cm_view view; // its dtype is real, but its offset and strides count whole points
    cm_fft_form form;
    bool conjugates;
    double scale;
    double edge_scale; // for a spectrum's real points, at 0 and at half the period
    int64_t period;
    cm_buffer *factors; // NULL, or one for each position. A target takes their conjugates
} cm_fft_side;

enum { CM_FFT_SOURCE, CM_FFT_TARGET, CM_FFT_START, CM_FFT_OPERANDS };

// Point i of a transform is read from position start + i * step along the axis. It is written to
// the same position if the pass continues an earlier one, and else to position i. Positions beyond
// a view's end are read as zeros, and not written.
typedef struct {
    const cm_fft_side *source, *target;
    int axis;
    int length; // without a prime factor above 13
    int64_t step;
    bool continues;
    cm_layout transforms; // the two offsets and the start of each
} cm_fft_pass;

// Whether the device can hold transforms of this length, enough at a time for these strides.
bool cm_fft_pass_fits(const cm_fft_pass *pass);
// The pass must fit.
cm_status cm_fft_pass_run(const cm_fft_pass *pass);

// Passes a number as the dtype, which is float32 or float64.
void cm_fft_pass_real(cm_launch *launch, cm_dtype dtype, double value);

#define CM_HALF_PI 1.5707963267948966
