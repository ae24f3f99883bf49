// The activations and the functions they are made of, for float and for double. GLSL's own are
// missing for double and, for float, may be inexact or undefined at the edges.
// Most math_*.glsl files are templates, included once for each type under the name `real`.
// Their functions are `precise`, so that they give the same bits whatever they are fused with.
#ifndef MATH_INCLUDED
#define MATH_INCLUDED

#define INFINITY uintBitsToFloat(0x7F800000u)
#define NAN uintBitsToFloat(0x7FC00000u)

#define BY_TYPE(for_float, for_double) JOIN(BY_TYPE_, real)(for_float, for_double)
#define real2 BY_TYPE(vec2, dvec2)
#define EXPONENT_SHIFT BY_TYPE(23, 20)  // within the top word
#define EXPONENT_BIAS BY_TYPE(127, 1023)
#define EXP_LIMIT BY_TYPE(105.0, 746.0LF)  // past this, exp is zero or infinite
#define ERFC_LIMIT BY_TYPE(10.5, 28.0LF)   // past this, erfc is zero
#define HARDWARE_EXP2 (IS_FLOAT && !IS_CPU)
// And square roots. The tests set MAY_SPLIT_FMA on a CPU driver to run a GPU's code.
#define HAS_EXACT_DIVISION (IS_CPU && !MAY_SPLIT_FMA)

#define LOG2_E real(1.4426950408889634074LF)
#define LN2 real(0.69314718055994530942LF)
#define SQRT_HALF real(0.70710678118654752440LF)
// The first part is short enough to multiply by any exponent exactly.
#define LN2_HIGH BY_TYPE(0.693115234375, 0.6931471805601177LF)
#define LN2_LOW BY_TYPE(3.1946185e-5, -1.7239444525614835e-13LF)

// Declares `sum`, the value at x of a polynomial from math_float.glsl or math_double.glsl.
#define POLYNOMIAL(sum, name, x) HORNER(sum, BY_TYPE(name##_FIT_float, name##_FIT_double), x)
#define HORNER(sum, fit, x) \
    real sum = fit[0];      \
    [[unroll]] for (int k = 1; k < fit.length(); k++) sum = multiply_add(sum, x, fit[k])

// For kernels that have a faster way to some activations. As in csrc/ops/expression/activation.c.
const int KIND_none = 0, KIND_relu = 1, KIND_leaky_relu = 2, KIND_gelu = 3, KIND_gelu_tanh = 4,
          KIND_silu = 5, KIND_sigmoid = 6, KIND_tanh = 7, KIND_exp = 8, KIND_softplus = 9,
          KIND_squareplus = 10, KIND_sine = 11, KIND_hardswish = 12;
#define IS(name, kind) (KIND_##name == KIND_##kind)

#define real float
#define IS_FLOAT 1
#include "core/math_float.glsl"
#include "core/math_arithmetic.glsl"
#include "core/math_exponentials.glsl"
#include "expression/activations.glsl"
#include "expression/derivatives.glsl"
#undef real
#undef IS_FLOAT

#if USES_FLOAT64
#define real double
#define IS_FLOAT 0
#include "core/math_double.glsl"
#include "core/math_arithmetic.glsl"
#include "core/math_exponentials.glsl"
#include "expression/activations.glsl"
#undef real
#undef IS_FLOAT
#endif

#endif
