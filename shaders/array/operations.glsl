// The elementwise operations of csrc/ops/operations.h, on register types. The caller converts the
// result to its dtype, which wraps integers and rounds 16-bit floats.
#include "common/math.glsl"

#define op_copy(a) (a)
#define op_where(condition, a, b) ((condition) != 0u ? (a) : (b))
#define op_positive(a) (a)
#define op_negative(a) (-(a))
#define op_add(a, b) ((a) + (b))
#define op_subtract(a, b) ((a) - (b))
#define op_multiply(a, b) ((a) * (b))
#define op_divide math_divide
#define op_sqrt math_sqrt
#define op_exp math_exp
#define op_log math_log
#define op_tanh math_tanh
#define op_not_equal(a, b) !op_equal(a, b)
#define op_less_equal(a, b) (op_less(a, b) || op_equal(a, b))
#define op_greater(a, b) op_less(b, a)
#define op_greater_equal(a, b) op_less_equal(b, a)

#define ORDERED(T)                                                                  \
    bool op_equal(T a, T b) { return a == b; }                                      \
    bool op_less(T a, T b) { return a < b; }                                        \
    T op_maximum(T a, T b) { return a > b || is_nan(a) ? a : b; }                   \
    T op_minimum(T a, T b) { return a < b || is_nan(a) ? a : b; }

// Python's rules: the remainder takes the divisor's sign, and the quotient rounds down.
#define FLOATING(T)                                                                 \
    bool is_nan(T a) { return isnan(a); }                                           \
    ORDERED(T)                                                                      \
    T op_abs(T a) { return abs(a); }                                                \
    T op_pow(T a, T b) { return math_pow(a, b); }                                   \
    T op_remainder(T a, T b) {                                                      \
        T rest = math_fmod(a, b);                                                   \
        if (rest == 0) return with_sign_of(abs(rest), b);                           \
        return (rest < 0) != (b < 0) ? rest + b : rest;                             \
    }                                                                               \
    T op_floor_divide(T a, T b) {                                                   \
        if (b == 0) return a / b;                                                   \
        precise T rest = math_fmod(a, b), multiple = a - rest;                      \
        precise T quotient = math_divide(multiple, b);                              \
        if (rest != 0 && (rest < 0) != (b < 0)) quotient -= 1;                      \
        if (quotient == 0) return with_sign_of(abs(quotient), a / b);               \
        precise T whole = floor(quotient), fraction = quotient - whole;             \
        return fraction > 0.5 ? whole + 1 : whole;                                  \
    }

// Division works on magnitudes, in U: GLSL leaves % undefined for negative operands. Dividing by
// zero gives zero, and a negative power gives the quotient rounded towards zero.
#define INTEGER(T, U)                                                               \
    bool is_nan(T a) { return false; }                                              \
    ORDERED(T)                                                                      \
    T op_abs(T a) { return a < 0 ? -a : a; }                                        \
    T op_floor_divide(T a, T b) {                                                   \
        if (b == 0) return T(0);                                                    \
        T quotient = T(U(op_abs(a)) / U(op_abs(b)));                                \
        if ((a < 0) == (b < 0)) return quotient;                                    \
        return -quotient - T(-quotient * b != a);                                   \
    }                                                                               \
    T op_remainder(T a, T b) { return b == 0 ? b : a - op_floor_divide(a, b) * b; } \
    T op_pow(T a, T b) {                                                            \
        T result = T(b >= 0 || op_abs(a) == 1);                                     \
        for (U rest = U(op_abs(b)); rest > 0; rest >>= 1, a *= a)                   \
            if ((rest & 1) != 0) result *= a;                                       \
        return result;                                                              \
    }

FLOATING(float)
INTEGER(int, uint)
INTEGER(uint, uint)
#if HAS_FLOAT64
FLOATING(double)
#endif
#if HAS_INT64
INTEGER(int64_t, uint64_t)
INTEGER(uint64_t, uint64_t)

// No dtype holds both, and NumPy compares them exactly.
bool op_equal(int64_t a, uint64_t b) { return a >= 0 && uint64_t(a) == b; }
bool op_equal(uint64_t a, int64_t b) { return op_equal(b, a); }
bool op_less(int64_t a, uint64_t b) { return a < 0 || uint64_t(a) < b; }
bool op_less(uint64_t a, int64_t b) { return b >= 0 && a < uint64_t(b); }
#endif
