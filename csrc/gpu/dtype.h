// The element types. C, GLSL and Python all take them from this table.
#pragma once

// An enumerator, and then the members of cm_dtype_info. No shader sees a complex dtype.
#define CM_DTYPES(X)                                                                               \
    X(BOOL, "bool", "b8", CM_KIND_BOOL, 1, "uint", "BOOL", "")                                     \
    X(INT8, "int8", "i8", CM_KIND_SIGNED, 1, "int", "I8", "")                                      \
    X(UINT8, "uint8", "u8", CM_KIND_UNSIGNED, 1, "uint", "U8", "")                                 \
    X(INT16, "int16", "i16", CM_KIND_SIGNED, 2, "int", "I16", "")                                  \
    X(UINT16, "uint16", "u16", CM_KIND_UNSIGNED, 2, "uint", "U16", "")                             \
    X(INT32, "int32", "i32", CM_KIND_SIGNED, 4, "int", "I32", "")                                  \
    X(UINT32, "uint32", "u32", CM_KIND_UNSIGNED, 4, "uint", "U32", "")                             \
    X(INT64, "int64", "i64", CM_KIND_SIGNED, 8, "int64_t", "I64", "int64")                         \
    X(UINT64, "uint64", "u64", CM_KIND_UNSIGNED, 8, "uint64_t", "U64", "int64")                    \
    X(FLOAT16, "float16", "f16", CM_KIND_FLOAT, 2, "float", "F16", "")                             \
    X(BFLOAT16, "bfloat16", "bf16", CM_KIND_FLOAT, 2, "float", "BF16", "")                         \
    X(FLOAT32, "float32", "f32", CM_KIND_FLOAT, 4, "float", "F32", "")                             \
    X(FLOAT64, "float64", "f64", CM_KIND_FLOAT, 8, "double", "F64", "float64")                     \
    X(COMPLEX64, "complex64", "c64", CM_KIND_COMPLEX, 8, "", "C64", "")                            \
    X(COMPLEX128, "complex128", "c128", CM_KIND_COMPLEX, 16, "", "C128", "float64")

#define CM_DTYPE_ID(id, ...) CM_##id,
typedef enum { CM_DTYPES(CM_DTYPE_ID) CM_DTYPE_COUNT } cm_dtype;

// In the order of NumPy's "same_kind" rule: a cast may not go to an earlier kind.
typedef enum {
    CM_KIND_BOOL,
    CM_KIND_UNSIGNED,
    CM_KIND_SIGNED,
    CM_KIND_FLOAT,
    CM_KIND_COMPLEX
} cm_kind;

typedef struct {
    const char *name; // NumPy's
    const char *tag;  // the suffix of its definitions in shaders/core/dtypes.glsl
    cm_kind kind;
    int size;
    const char *glsl;    // the register type, which holds any of its values exactly
    const char *code;    // safetensors'
    const char *feature; // that a device must have, or empty
} cm_dtype_info;

extern const cm_dtype_info cm_dtypes[CM_DTYPE_COUNT];
