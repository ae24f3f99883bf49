// SPIR-V's instructions and GLSL's functions, under the names of their specifications. See
// csrc/gpu/opencl/instructions.c for the forms. An operand has no side effect, and a result is
// converted by its assignment.
#define S SIGNED
#define BITS(x) (8 * (u32)sizeof(x))
#define CAST_AS(x, value) ((__typeof__(x))(value))

// ---- Conversions ----

#define OpUConvert(x) x
#define OpSConvert(x) S(x)
#define OpFConvert(x) x
#define OpConvertUToF(x) x
#define OpConvertSToF(x) S(x)
#define OpConvertFToU(x) x
#define OpConvertFToS(x) x
// Out of range, a cast would let the compiler drop the check of a user's index.
#if IS_USERS
#define TRUNCATED(T, x) convert_##T##_sat(x)
#else
#define TRUNCATED(T, x) (T)(x)
#endif
#define OpSelect(condition, a, b) condition ? a : b
#define Whole_OpBitcast(T, r, x) r = AS(__typeof__(r), x)
#define Whole_OpCopyLogical(T, r, x) Whole_OpBitcast(T, r, x)
#define Whole_PackDouble2x32(T, r, x) Whole_OpBitcast(T, r, x)
#define Whole_UnpackDouble2x32(T, r, x) Whole_OpBitcast(T, r, x)

// ---- Integers ----

// A CPU traps on 0 and may on -1, and a compiler that sees them may drop the check of an index.
#define GUARDS_DIVISION (IS_CPU || IS_USERS)
#define DIVISOR(b) (GUARDS_DIVISION && b == 0 ? 1 : b)
#define OpIAdd(a, b) a + b
#define OpISub(a, b) a - b
#define OpIMul(a, b) 1u * a * b
#define OpSNegate(x) -x
#define OpUDiv(a, b) a / DIVISOR(b)
#define OpUMod(a, b) a % DIVISOR(b)
#define OpSDiv(a, b) GUARDS_DIVISION && S(b) == -1 ? -a : S(a) / DIVISOR(S(b))
// Vulkan leaves % undefined for negative operands, so only users pay for the divisor's sign.
#define REMAINDER(a, b) (S(b) == -1 ? 0 : S(a) % DIVISOR(S(b)))
#define WRAPS(a, b) (REMAINDER(a, b) != 0 && (S(a) ^ S(b)) < 0)
#define OpSMod(a, b) IS_USERS ? REMAINDER(a, b) + (WRAPS(a, b) ? b : 0) : OpUMod(a, b)
#define SAbs(x) abs(S(x))
#define SSign(x) (S(x) > 0) - (S(x) < 0)
#define UMin(a, b) min(a, b)
#define UMax(a, b) max(a, b)
#define UClamp(x, low, high) min(max(x, low), high)
#define SMin(a, b) min(S(a), S(b))
#define SMax(a, b) max(S(a), S(b))
#define SClamp(x, low, high) min(max(S(x), S(low)), S(high))

#define OpNot(x) ~x
#define OpBitwiseAnd(a, b) a & b
#define OpBitwiseOr(a, b) a | b
#define OpBitwiseXor(a, b) a ^ b
#define OpShiftLeftLogical(x, count) 1u * x << count
#define OpShiftRightLogical(x, count) x >> count
#define OpShiftRightArithmetic(x, count) S(x) >> count
#define OpBitCount(x) popcount(x)
#define OpBitReverse(x) reverse_bits(x)
#define FindUMsb(x) (int)(BITS(x) - 1 - clz(x))
#define FindSMsb(x) FindUMsb(CAST_AS(x, S(x) < 0 ? ~x : x))
#define FindILsb(x) FindUMsb(CAST_AS(x, x & -x))
// The mask of a field, and the field moved to the top.
#define FIELD(x, offset, count) (count == 0 ? 0 : CAST_AS(x, ~0ul) >> (BITS(x) - count) << offset)
#define AT_TOP(x, offset, count) CAST_AS(x, x << (BITS(x) - offset - count))
#define OpBitFieldUExtract(x, offset, count) (x & FIELD(x, offset, count)) >> offset
#define OpBitFieldSExtract(x, offset, count) \
    count == 0 ? 0 : S(AT_TOP(x, offset, count)) >> (BITS(x) - count)
#define OpBitFieldInsert(x, bits, offset, count) \
    x ^ ((x ^ bits << offset) & FIELD(x, offset, count))

INLINE uint reverse_bits(uint x) {
    for (uint width = 1; width < 32; width *= 2) {
        uint low = ~0u / ((1u << width) + 1);
        x = (x & low) << width | (x >> width & low);
    }
    return x;
}

// ---- Comparisons ----

#define OpIEqual(a, b) a == b
#define OpINotEqual(a, b) a != b
#define OpULessThan(a, b) a < b
#define OpULessThanEqual(a, b) a <= b
#define OpUGreaterThan(a, b) a > b
#define OpUGreaterThanEqual(a, b) a >= b
#define OpSLessThan(a, b) S(a) < S(b)
#define OpSLessThanEqual(a, b) S(a) <= S(b)
#define OpSGreaterThan(a, b) S(a) > S(b)
#define OpSGreaterThanEqual(a, b) S(a) >= S(b)
#define OpFOrdEqual(a, b) a == b
#define OpFUnordNotEqual(a, b) a != b
#define OpFOrdLessThan(a, b) a < b
#define OpFOrdLessThanEqual(a, b) a <= b
#define OpFOrdGreaterThan(a, b) a > b
#define OpFOrdGreaterThanEqual(a, b) a >= b
#define OpIsNan(x) isnan(x)
#define OpIsInf(x) isinf(x)
#define OpLogicalEqual(a, b) a == b
#define OpLogicalNotEqual(a, b) a != b
#define OpLogicalAnd(a, b) a & b
#define OpLogicalOr(a, b) a | b
#define OpLogicalNot(x) !x

// ---- Floats ----

#define OpFAdd(a, b) a + b
#define OpFSub(a, b) a - b
#define OpFMul(a, b) a * b
#define OpFDiv(a, b) a / b
#define OpFMod(a, b) a - b * floor(a / b)
#define OpFNegate(x) -x
#define OpVectorTimesScalar(a, b) a * b
#define OpMatrixTimesScalar(a, b) a * b
#define MultiplyAdd(a, b, c) mad(a, b, c)
#define Fma(a, b, c) fma(a, b, c)
#define FAbs(x) fabs(x)
#define FSign(x) sign(x)
#define FMin(a, b) fmin(a, b)
#define FMax(a, b) fmax(a, b)
#define FClamp(x, low, high) fmin(fmax(x, low), high)
#define FMix(a, b, t) a * (1 - t) + b * t
#define Step(edge, x) step(edge, x)
// NVIDIA's own has only float32's precision.
#define SmoothStep(low, high, x)                                                        \
    ({ __typeof__(x) t = clamp((x - low) / (high - low), CAST_AS(x, 0), CAST_AS(x, 1)); \
       t * t * (3 - 2 * t); })
#define Round(x) rint(x)
#define RoundEven(x) rint(x)
#define Trunc(x) trunc(x)
#define Floor(x) floor(x)
#define Ceil(x) ceil(x)
#define Fract(x) x - floor(x)
#define Ldexp(x, exponent) ldexp(x, (int)S(exponent))
#define Sqrt(x) sqrt(x)
#define InverseSqrt(x) rsqrt(x)
#define Pow(x, y) pow(x, y)
#define Exp(x) exp(x)
#define Log(x) log(x)
#define Exp2(x) exp2(x)
#define Log2(x) log2(x)
#define Radians(x) radians(x)
#define Degrees(x) degrees(x)
#define Sin(x) sin(x)
#define Cos(x) cos(x)
#define Tan(x) tan(x)
#define Asin(x) asin(x)
#define Acos(x) acos(x)
#define Atan(x) atan(x)
#define Atan2(y, x) atan2(y, x)
#define Sinh(x) sinh(x)
#define Cosh(x) cosh(x)
#define Tanh(x) tanh(x)
#define Asinh(x) asinh(x)
#define Acosh(x) acosh(x)
#define Atanh(x) atanh(x)

// ---- Atomics and barriers ----

#define SIGNED_IN(space) \
    OVERLOAD volatile space int *signed_at(space u32 *at) { return (volatile space int *)at; }
SIGNED_IN(global)
SIGNED_IN(local)

#define Whole_OpAtomicIAdd(T, r, at, scope, order, x) r = atomic_add(&at, x)
#define Whole_OpAtomicUMin(T, r, at, scope, order, x) r = atomic_min(&at, x)
#define Whole_OpAtomicUMax(T, r, at, scope, order, x) r = atomic_max(&at, x)
#define Whole_OpAtomicSMin(T, r, at, scope, order, x) r = atomic_min(signed_at(&at), S(x))
#define Whole_OpAtomicSMax(T, r, at, scope, order, x) r = atomic_max(signed_at(&at), S(x))
#define Whole_OpAtomicAnd(T, r, at, scope, order, x) r = atomic_and(&at, x)
#define Whole_OpAtomicOr(T, r, at, scope, order, x) r = atomic_or(&at, x)
#define Whole_OpAtomicXor(T, r, at, scope, order, x) r = atomic_xor(&at, x)
#define Whole_OpAtomicExchange(T, r, at, scope, order, x) r = atomic_xchg(&at, x)
#define Whole_OpAtomicCompareExchange(T, r, at, scope, order, other_order, x, expected) \
    r = atomic_cmpxchg(&at, expected, x)

#define FENCES (CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define Whole_OpMemoryBarrier(T, scope, order) mem_fence(FENCES)
#ifndef MATRIX_TIER
#define Whole_OpControlBarrier(T, scope, memory_scope, order) barrier(FENCES)
#endif
