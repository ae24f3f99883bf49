// The elementwise operations. Each is one row here and one `op_` function in
// shaders/array/operations.glsl; the kernels and the Python functions are generated from these.
#pragma once

#include "gpu/gpu.h"

// How the dtype that an operation works in follows from the promoted dtype of its operands.
typedef enum {
    CM_RULE_ANY,      // unchanged
    CM_RULE_NUMBER,   // unchanged; bool is refused
    CM_RULE_INTEGER,  // bool becomes int8
    CM_RULE_FLOAT,    // integers become the smallest float that holds them
    CM_RULE_QUOTIENT, // integers become the default float
    CM_RULE_COMPARE,  // unchanged; the result is bool
} cm_dtype_rule;

#define CM_OPERATIONS(X)                                                                           \
    X(POSITIVE, positive, 1, NUMBER, "+x")                                                         \
    X(NEGATIVE, negative, 1, NUMBER, "-x")                                                         \
    X(ABS, abs, 1, ANY, "The absolute value")                                                      \
    X(SQRT, sqrt, 1, FLOAT, "The square root")                                                     \
    X(EXP, exp, 1, FLOAT, "The exponential")                                                       \
    X(LOG, log, 1, FLOAT, "The natural logarithm")                                                 \
    X(TANH, tanh, 1, FLOAT, "The hyperbolic tangent")                                              \
    X(ADD, add, 2, ANY, "x1 + x2")                                                                 \
    X(SUBTRACT, subtract, 2, NUMBER, "x1 - x2")                                                    \
    X(MULTIPLY, multiply, 2, ANY, "x1 * x2")                                                       \
    X(DIVIDE, divide, 2, QUOTIENT, "x1 / x2")                                                      \
    X(FLOOR_DIVIDE, floor_divide, 2, INTEGER, "x1 // x2")                                          \
    X(REMAINDER, remainder, 2, INTEGER, "x1 % x2")                                                 \
    X(POW, pow, 2, INTEGER, "x1 ** x2")                                                            \
    X(MAXIMUM, maximum, 2, ANY, "The larger value, or NaN if either is")                           \
    X(MINIMUM, minimum, 2, ANY, "The smaller value, or NaN if either is")                          \
    X(EQUAL, equal, 2, COMPARE, "x1 == x2")                                                        \
    X(NOT_EQUAL, not_equal, 2, COMPARE, "x1 != x2")                                                \
    X(LESS, less, 2, COMPARE, "x1 < x2")                                                           \
    X(LESS_EQUAL, less_equal, 2, COMPARE, "x1 <= x2")                                              \
    X(GREATER, greater, 2, COMPARE, "x1 > x2")                                                     \
    X(GREATER_EQUAL, greater_equal, 2, COMPARE, "x1 >= x2")

#define CM_ENUMERATE(id, ...) CM_OP_##id,
typedef enum { CM_OPERATIONS(CM_ENUMERATE) CM_OP_COUNT } cm_op;

typedef struct {
    const char *name;
    int arity;
    cm_dtype_rule rule;
} cm_op_info;

extern const cm_op_info cm_ops[CM_OP_COUNT];

cm_status cm_op_working_dtype(const cm_device *device, cm_op op, cm_dtype promoted,
                              cm_dtype *out_dtype);
