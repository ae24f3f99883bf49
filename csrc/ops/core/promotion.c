#include "ops/core/promotion.h"

cm_status cm_require_dtype(const cm_device *device, cm_dtype dtype) {
    const cm_device_info *info = cm_device_describe(device);
    if (!*cm_dtypes[dtype].feature ||
        (cm_real_dtype(dtype) == CM_FLOAT64 ? info->float64 : info->int64))
        return CM_OK;
    const char *narrow = dtype == CM_COMPLEX128 ? "complex64"
                         : dtype == CM_FLOAT64  ? "float32"
                         : dtype == CM_INT64    ? "int32"
                                                : "uint32";
    return cm_fail(CM_BAD_TYPE, "%s has no %s arithmetic: pass dtype=coopml.%s", info->name,
                   cm_dtypes[dtype].name, narrow);
}

cm_dtype cm_default_float(const cm_device *device) {
    return cm_device_describe(device)->float64 ? CM_FLOAT64 : CM_FLOAT32;
}

cm_dtype cm_default_integer(const cm_device *device) {
    return cm_device_describe(device)->int64 ? CM_INT64 : CM_INT32;
}

static cm_dtype promote_reals(const cm_device *device, cm_dtype a, cm_dtype b) {
    if (a == b) return a;
    if (cm_dtypes[a].kind > cm_dtypes[b].kind) {
        cm_dtype first = a;
        a = b;
        b = first;
    }
    const cm_dtype_info *low = &cm_dtypes[a], *high = &cm_dtypes[b];
    if (low->kind == high->kind)
        return low->size == high->size ? CM_FLOAT32 : low->size > high->size ? a : b;
    if (a == CM_BOOL || low->size < high->size) return b;

    // The higher kind needs twice the bytes to hold every value of the lower.
    if (high->kind == CM_KIND_SIGNED && low->size < 8)
        return low->size == 1 ? CM_INT16 : low->size == 2 ? CM_INT32 : CM_INT64;
    return low->size == 2 ? CM_FLOAT32 : cm_default_float(device);
}

cm_dtype cm_promote(const cm_device *device, cm_dtype a, cm_dtype b) {
    cm_dtype real = promote_reals(device, cm_real_dtype(a), cm_real_dtype(b));
    if (!cm_is_complex(a) && !cm_is_complex(b)) return real;
    return real == CM_FLOAT64 ? CM_COMPLEX128 : CM_COMPLEX64;
}

cm_dtype cm_accumulator_dtype(cm_dtype dtype) {
    if (cm_dtypes[dtype].size >= 4) return dtype;
    return cm_is_float(dtype) ? CM_FLOAT32 : CM_INT32;
}

cm_status cm_require_castable(const char *operation, cm_dtype from, cm_dtype to) {
    if (cm_dtypes[from].kind <= cm_dtypes[to].kind) return CM_OK;
    return cm_fail(CM_BAD_TYPE, "%s: cannot cast the result from %s to %s", operation,
                   cm_dtypes[from].name, cm_dtypes[to].name);
}
