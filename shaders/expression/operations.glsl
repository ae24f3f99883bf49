// The elementwise operations of csrc/ops/expression/operations.h, on register types. The caller
// converts the result to its dtype, which wraps integers and rounds 16-bit floats, and has that
// dtype's id in scope as `dtype`.
#ifndef OPERATIONS_INCLUDED
#define OPERATIONS_INCLUDED
#include "core/math.glsl"

#define op_copy(a) (a)
#define op_where(condition, a, b) ((condition) != 0u ? (a) : (b))
#define op_positive(a) (a)
#define op_square(a) op_multiply(a, a)
#define op_not_equal(a, b) !op_equal(a, b)
#define op_less_equal(a, b) (op_less(a, b) || op_equal(a, b))
#define op_greater(a, b) op_less(b, a)
#define op_greater_equal(a, b) op_less_equal(b, a)

#define op_bitwise_invert(a) (dtype == id_b8 ? (a) ^ 1 : ~(a))
#define op_bitwise_and(a, b) ((a) & (b))
#define op_bitwise_or(a, b) ((a) | (b))
#define op_bitwise_xor(a, b) ((a) ^ (b))
#define op_logical_not(a) ((a) ^ 1u)
#define op_logical_and op_bitwise_and
#define op_logical_or op_bitwise_or
#define op_logical_xor op_bitwise_xor

#define op_divide math_divide
#define op_sqrt math_sqrt
#define op_cbrt math_cbrt
#define op_hypot math_hypot
#define op_exp math_exp
#define op_exp2 math_exp2
#define op_expm1 math_expm1
#define op_log math_log
#define op_log2 math_log2
#define op_log10 math_log10
#define op_log1p math_log1p
#define op_logaddexp math_logaddexp
#define op_sin math_sin
#define op_cos math_cos
#define op_tan math_tan
#define op_asin math_asin
#define op_acos math_acos
#define op_atan math_atan
#define op_atan2 math_atan2
#define op_sinh math_sinh
#define op_cosh math_cosh
#define op_tanh math_tanh
#define op_asinh math_asinh
#define op_acosh math_acosh
#define op_atanh math_atanh
#define op_erf math_erf
#define op_sigmoid math_sigmoid
#if FAST_GELU
#define op_gelu activate_gelu
#else
#define op_gelu math_gelu
#endif
#define op_silu(a) op_multiply(a, math_sigmoid(a))
#define op_copysign with_sign_of
#define op_nextafter(a, b) next_after(a, b, dtype)

#define ORDERED(T)                                                                  \
    bool op_equal(T a, T b) { return a == b; }                                      \
    bool op_less(T a, T b) { return a < b; }                                        \
    T op_relu(T a) { return a <= 0 ? T(0) : a; }                                    \
    T op_maximum(T a, T b) { return a > b || is_nan(a) ? a : b; }                   \
    T op_minimum(T a, T b) { return a < b || is_nan(a) ? a : b; }                   \
    T op_fmax(T a, T b) { return a > b || is_nan(b) ? a : b; }                      \
    T op_fmin(T a, T b) { return a < b || is_nan(b) ? a : b; }

// Division works on magnitudes, in U: GLSL leaves % undefined for negative operands. Dividing by
// zero gives zero, and a negative power gives the quotient rounded towards zero. A shift by a
// negative count, or by the whole width, moves every bit out.
#define INTEGER(T, U, BITS)                                                         \
    bool is_nan(T a) { return false; }                                              \
    ORDERED(T)                                                                      \
    bool op_isnan(T a) { return false; }                                            \
    bool op_isinf(T a) { return false; }                                            \
    bool op_isfinite(T a) { return true; }                                          \
    bool op_signbit(T a) { return a < 0; }                                          \
    T op_abs(T a) { return a < 0 ? -a : a; }                                        \
    T op_negative(T a) { return -a; }                                               \
    T op_add(T a, T b) { return a + b; }                                            \
    T op_subtract(T a, T b) { return a - b; }                                       \
    T op_multiply(T a, T b) { return a * b; }                                       \
    T op_reciprocal(T a) { return op_abs(a) == 1 ? a : T(0); }                      \
    T op_sign(T a) { return T(a > 0) - T(a < 0); }                                  \
    T op_floor(T a) { return a; }                                                   \
    T op_ceil(T a) { return a; }                                                    \
    T op_trunc(T a) { return a; }                                                   \
    T op_bitwise_left_shift(T a, T b) { return U(b) < BITS ? a << b : T(0); }       \
    T op_bitwise_right_shift(T a, T b) { return U(b) < BITS ? a >> b : -T(a < 0); } \
    T op_floor_divide(T a, T b) {                                                   \
        if (b == 0) return T(0);                                                    \
        T quotient = T(U(op_abs(a)) / U(op_abs(b)));                                \
        if ((a < 0) == (b < 0)) return quotient;                                    \
        return -quotient - T(-quotient * b != a);                                   \
    }                                                                               \
    T op_remainder(T a, T b) { return b == 0 ? b : a - op_floor_divide(a, b) * b; } \
    T op_fmod(T a, T b) {                                                           \
        return b == 0 ? b : op_sign(a) * T(U(op_abs(a)) % U(op_abs(b)));            \
    }                                                                               \
    T op_pow(T a, T b) {                                                            \
        T result = T(b >= 0 || op_abs(a) == 1);                                     \
        for (U rest = U(op_abs(b)); rest > 0; rest >>= 1, a *= a)                   \
            if ((rest & 1) != 0) result *= a;                                       \
        return result;                                                              \
    }

INTEGER(int, uint, 32)
INTEGER(uint, uint, 32)
#if HAS_INT64
INTEGER(int64_t, uint64_t, 64)
INTEGER(uint64_t, uint64_t, 64)

// No dtype holds both, and NumPy compares them exactly.
bool op_equal(int64_t a, uint64_t b) { return a >= 0 && uint64_t(a) == b; }
bool op_equal(uint64_t a, int64_t b) { return op_equal(b, a); }
bool op_less(int64_t a, uint64_t b) { return a < 0 || uint64_t(a) < b; }
bool op_less(uint64_t a, int64_t b) { return b >= 0 && a < uint64_t(b); }
#endif

#define real float
#define IS_FLOAT 1
#include "expression/operations_real.glsl"
#undef real
#undef IS_FLOAT

#if USES_FLOAT64
#define real double
#define IS_FLOAT 0
#include "expression/operations_real.glsl"
#undef real
#undef IS_FLOAT
#endif

#endif
