#include "gpu/dtype.h"

const cm_dtype_info cm_dtypes[CM_DTYPE_COUNT] = {
    [CM_BOOL] = {"bool", "b8", CM_KIND_BOOL, 1},
    [CM_INT8] = {"int8", "i8", CM_KIND_SIGNED, 1},
    [CM_UINT8] = {"uint8", "u8", CM_KIND_UNSIGNED, 1},
    [CM_INT16] = {"int16", "i16", CM_KIND_SIGNED, 2},
    [CM_UINT16] = {"uint16", "u16", CM_KIND_UNSIGNED, 2},
    [CM_INT32] = {"int32", "i32", CM_KIND_SIGNED, 4},
    [CM_UINT32] = {"uint32", "u32", CM_KIND_UNSIGNED, 4},
    [CM_INT64] = {"int64", "i64", CM_KIND_SIGNED, 8},
    [CM_UINT64] = {"uint64", "u64", CM_KIND_UNSIGNED, 8},
    [CM_FLOAT16] = {"float16", "f16", CM_KIND_FLOAT, 2},
    [CM_BFLOAT16] = {"bfloat16", "bf16", CM_KIND_FLOAT, 2},
    [CM_FLOAT32] = {"float32", "f32", CM_KIND_FLOAT, 4},
    [CM_FLOAT64] = {"float64", "f64", CM_KIND_FLOAT, 8},
};
