// The element types.
#pragma once

typedef enum {
    CM_BOOL,
    CM_INT8,
    CM_UINT8,
    CM_INT16,
    CM_UINT16,
    CM_INT32,
    CM_UINT32,
    CM_INT64,
    CM_UINT64,
    CM_FLOAT16,
    CM_BFLOAT16,
    CM_FLOAT32,
    CM_FLOAT64,
    CM_DTYPE_COUNT,
} cm_dtype;

// In the order of NumPy's "same_kind" rule: a cast may not go to an earlier kind.
typedef enum { CM_KIND_BOOL, CM_KIND_UNSIGNED, CM_KIND_SIGNED, CM_KIND_FLOAT } cm_kind;

typedef struct {
    const char *name; // NumPy's
    const char *tag;  // the suffix of its definitions in shaders/core/dtypes.glsl
    cm_kind kind;
    int size;
} cm_dtype_info;

extern const cm_dtype_info cm_dtypes[CM_DTYPE_COUNT];
