// The elementwise operations. Each is one row here and one `op_` function in
// shaders/expression/operations.glsl; the kernels and the Python functions are generated from
// these.
#pragma once

#include "gpu/gpu.h"

// How the dtype that an operation works in follows from the promoted dtype of its operands.
typedef enum {
    CM_RULE_ANY,      // unchanged
    CM_RULE_NUMBER,   // unchanged; bool is refused
    CM_RULE_INTEGER,  // bool becomes int8
    CM_RULE_FLOAT,    // integers become the smallest float that holds them
    CM_RULE_QUOTIENT, // integers become the default float
    CM_RULE_BITS,     // unchanged; floats are refused
    CM_RULE_SHIFT,    // bool becomes int8; floats are refused
    CM_RULE_SELECT,   // unchanged; the first operand is a condition, and is not promoted
    // From here on, the result is bool.
    CM_RULE_COMPARE, // unchanged
    CM_RULE_TEST,    // unchanged
    CM_RULE_LOGICAL, // everything becomes bool
} cm_dtype_rule;

enum { CM_MAX_ARITY = 3 };

#define CM_OPERATIONS(X)                                                                           \
    X(POSITIVE, positive, 1, NUMBER, "+x")                                                         \
    X(NEGATIVE, negative, 1, NUMBER, "-x")                                                         \
    X(ABS, abs, 1, ANY, "The absolute value")                                                      \
    X(SIGN, sign, 1, NUMBER, "-1, 0 or 1, or NaN for NaN")                                         \
    X(SQUARE, square, 1, INTEGER, "x * x")                                                         \
    X(RECIPROCAL, reciprocal, 1, INTEGER, "1 / x")                                                 \
    X(FLOOR, floor, 1, ANY, "The nearest whole number below")                                      \
    X(CEIL, ceil, 1, ANY, "The nearest whole number above")                                        \
    X(TRUNC, trunc, 1, ANY, "The nearest whole number towards zero")                               \
    X(RINT, rint, 1, FLOAT, "The nearest whole number, with ties to even")                         \
    X(SQRT, sqrt, 1, FLOAT, "The square root")                                                     \
    X(CBRT, cbrt, 1, FLOAT, "The cube root")                                                       \
    X(EXP, exp, 1, FLOAT, "The exponential")                                                       \
    X(EXP2, exp2, 1, FLOAT, "2 ** x")                                                              \
    X(EXPM1, expm1, 1, FLOAT, "exp(x) - 1")                                                        \
    X(LOG, log, 1, FLOAT, "The natural logarithm")                                                 \
    X(LOG2, log2, 1, FLOAT, "The logarithm to base 2")                                             \
    X(LOG10, log10, 1, FLOAT, "The logarithm to base 10")                                          \
    X(LOG1P, log1p, 1, FLOAT, "log(1 + x)")                                                        \
    X(SIN, sin, 1, FLOAT, "The sine")                                                              \
    X(COS, cos, 1, FLOAT, "The cosine")                                                            \
    X(TAN, tan, 1, FLOAT, "The tangent")                                                           \
    X(ASIN, asin, 1, FLOAT, "The inverse sine")                                                    \
    X(ACOS, acos, 1, FLOAT, "The inverse cosine")                                                  \
    X(ATAN, atan, 1, FLOAT, "The inverse tangent")                                                 \
    X(SINH, sinh, 1, FLOAT, "The hyperbolic sine")                                                 \
    X(COSH, cosh, 1, FLOAT, "The hyperbolic cosine")                                               \
    X(TANH, tanh, 1, FLOAT, "The hyperbolic tangent")                                              \
    X(ASINH, asinh, 1, FLOAT, "The inverse hyperbolic sine")                                       \
    X(ACOSH, acosh, 1, FLOAT, "The inverse hyperbolic cosine")                                     \
    X(ATANH, atanh, 1, FLOAT, "The inverse hyperbolic tangent")                                    \
    X(ERF, erf, 1, FLOAT, "The error function")                                                    \
    X(RELU, relu, 1, ANY, "maximum(x, 0)")                                                         \
    X(SIGMOID, sigmoid, 1, FLOAT, "1 / (1 + exp(-x))")                                             \
    X(SILU, silu, 1, FLOAT, "x * sigmoid(x)")                                                      \
    X(GELU, gelu, 1, FLOAT, "x * (1 + erf(x / sqrt(2))) / 2")                                      \
    X(ISNAN, isnan, 1, TEST, "Whether x is NaN")                                                   \
    X(ISINF, isinf, 1, TEST, "Whether x is infinite")                                              \
    X(ISFINITE, isfinite, 1, TEST, "Whether x is neither NaN nor infinite")                        \
    X(SIGNBIT, signbit, 1, TEST, "Whether the sign bit is set")                                    \
    X(BITWISE_INVERT, bitwise_invert, 1, BITS, "~x")                                               \
    X(LOGICAL_NOT, logical_not, 1, LOGICAL, "not x")                                               \
    X(ADD, add, 2, ANY, "x1 + x2")                                                                 \
    X(SUBTRACT, subtract, 2, NUMBER, "x1 - x2")                                                    \
    X(MULTIPLY, multiply, 2, ANY, "x1 * x2")                                                       \
    X(DIVIDE, divide, 2, QUOTIENT, "x1 / x2")                                                      \
    X(FLOOR_DIVIDE, floor_divide, 2, INTEGER, "x1 // x2")                                          \
    X(REMAINDER, remainder, 2, INTEGER, "x1 % x2")                                                 \
    X(FMOD, fmod, 2, INTEGER, "The remainder with the sign of x1")                                 \
    X(POW, pow, 2, INTEGER, "x1 ** x2")                                                            \
    X(MAXIMUM, maximum, 2, ANY, "The larger value, or NaN if either is")                           \
    X(MINIMUM, minimum, 2, ANY, "The smaller value, or NaN if either is")                          \
    X(FMAX, fmax, 2, ANY, "The larger value, ignoring NaN")                                        \
    X(FMIN, fmin, 2, ANY, "The smaller value, ignoring NaN")                                       \
    X(ATAN2, atan2, 2, FLOAT, "The angle of the point (x2, x1)")                                   \
    X(HYPOT, hypot, 2, FLOAT, "sqrt(x1 ** 2 + x2 ** 2)")                                           \
    X(LOGADDEXP, logaddexp, 2, FLOAT, "log(exp(x1) + exp(x2))")                                    \
    X(COPYSIGN, copysign, 2, FLOAT, "x1 with the sign of x2")                                      \
    X(NEXTAFTER, nextafter, 2, FLOAT, "The next value after x1 towards x2")                        \
    X(BITWISE_AND, bitwise_and, 2, BITS, "x1 & x2")                                                \
    X(BITWISE_OR, bitwise_or, 2, BITS, "x1 | x2")                                                  \
    X(BITWISE_XOR, bitwise_xor, 2, BITS, "x1 ^ x2")                                                \
    X(BITWISE_LEFT_SHIFT, bitwise_left_shift, 2, SHIFT, "x1 << x2")                                \
    X(BITWISE_RIGHT_SHIFT, bitwise_right_shift, 2, SHIFT, "x1 >> x2")                              \
    X(LOGICAL_AND, logical_and, 2, LOGICAL, "x1 and x2")                                           \
    X(LOGICAL_OR, logical_or, 2, LOGICAL, "x1 or x2")                                              \
    X(LOGICAL_XOR, logical_xor, 2, LOGICAL, "Whether exactly one of x1 and x2 is true")            \
    X(EQUAL, equal, 2, COMPARE, "x1 == x2")                                                        \
    X(NOT_EQUAL, not_equal, 2, COMPARE, "x1 != x2")                                                \
    X(LESS, less, 2, COMPARE, "x1 < x2")                                                           \
    X(LESS_EQUAL, less_equal, 2, COMPARE, "x1 <= x2")                                              \
    X(GREATER, greater, 2, COMPARE, "x1 > x2")                                                     \
    X(GREATER_EQUAL, greater_equal, 2, COMPARE, "x1 >= x2")                                        \
    X(WHERE, where, 3, SELECT, "x1 where the condition holds, else x2")

#define CM_ENUMERATE(id, ...) CM_OP_##id,
typedef enum { CM_OPERATIONS(CM_ENUMERATE) CM_OP_COUNT } cm_op;

typedef struct {
    const char *name, *function; // in Python and in GLSL
    int arity;
    cm_dtype_rule rule;
} cm_op_info;

extern const cm_op_info cm_ops[CM_OP_COUNT];

// Whether it takes more than a few instructions.
bool cm_op_is_heavy(cm_op op);

cm_status cm_op_working_dtype(const cm_device *device, cm_op op, cm_dtype promoted,
                              cm_dtype *out_dtype);
