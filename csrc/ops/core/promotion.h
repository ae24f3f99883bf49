// NumPy's rules for mixing dtypes, and which dtypes a device can hold.
#pragma once

#include "gpu/gpu.h"

static inline bool cm_is_float(cm_dtype dtype) {
    return cm_dtypes[dtype].kind == CM_KIND_FLOAT;
}

static inline bool cm_is_complex(cm_dtype dtype) {
    return dtype == CM_COMPLEX64 || dtype == CM_COMPLEX128;
}

// The dtype of a complex dtype's parts. Any other stays as it is.
static inline cm_dtype cm_real_dtype(cm_dtype dtype) {
    return dtype == CM_COMPLEX64 ? CM_FLOAT32 : dtype == CM_COMPLEX128 ? CM_FLOAT64 : dtype;
}

// CM_BAD_TYPE names the missing feature and a dtype to use instead.
cm_status cm_require_dtype(const cm_device *device, cm_dtype dtype);

// The widest of each kind that the device has.
cm_dtype cm_default_float(const cm_device *device);
cm_dtype cm_default_integer(const cm_device *device);

// np.result_type, but with float32 in place of a float64 that the device lacks. bfloat16 mixes
// like float16, and the two give float32.
cm_dtype cm_promote(const cm_device *device, cm_dtype a, cm_dtype b);

// The dtype in which values of this one are accumulated: at least 32 bits wide.
cm_dtype cm_accumulator_dtype(cm_dtype dtype);

// NumPy's "same_kind" rule.
cm_status cm_require_castable(const char *operation, cm_dtype from, cm_dtype to);
