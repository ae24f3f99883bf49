// NVIDIA's own instructions: quicker forms of some operations, and what fragments.cl is built on.
// Defines: ARCHITECTURE (such as 86).

// Volatile, or the compiler would load a whole network's weights before the loop over its rows.
#undef load_constant
#define LOAD_CONSTANT(T, Register, text, outputs)               \
    OVERLOAD T load_constant(const global T *at) {              \
        Register x;                                             \
        asm volatile("ld.global.nc." text : outputs : "l"(at)); \
        return x;                                               \
    }
#define TWO_WORDS "=r"(x.x), "=r"(x.y)
#define FOUR_WORDS TWO_WORDS, "=r"(x.z), "=r"(x.w)
LOAD_CONSTANT(u8, uint, "u8 %0, [%1];", "=r"(x))
LOAD_CONSTANT(u16, ushort, "u16 %0, [%1];", "=h"(x))
LOAD_CONSTANT(u32, uint, "u32 %0, [%1];", "=r"(x))
LOAD_CONSTANT(uint2, uint2, "v2.u32 {%0, %1}, [%2];", TWO_WORDS)
LOAD_CONSTANT(uint4, uint4, "v4.u32 {%0, %1, %2, %3}, [%4];", FOUR_WORDS)

// As exact as Vulkan asks for.
#define APPROXIMATE(name, x) \
    ({ float y; asm(name ".approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); y; })
#undef Exp2
#undef Log2
#undef Exp
#undef Log
#undef Sin
#undef Cos
#undef OpFDiv
// A constant over a number is one instruction, where a division must first scale its operands.
#define OpFDiv(a, b) \
    __builtin_constant_p(a) && sizeof(a) == 4 ? a * APPROXIMATE("rcp", (float)b) : a / b
#define Exp2(x) APPROXIMATE("ex2", x)
#define Log2(x) native_log2(x)
#define Exp(x) Exp2(x * M_LOG2E_F)
#define Log(x) Log2(x) * M_LN2_F
#define Sin(x) native_sin(x)
#define Cos(x) native_cos(x)

#define Whole_OpAtomicFAddEXT(T, r, at, scope, order, x) \
    asm volatile("atom.global.add.f32 %0, [%1], %2;" : "=f"(r) : "l"(&at), "f"(x) : "memory")

#if ARCHITECTURE >= 80
#undef Whole_PackHalf2x16
#define Whole_PackHalf2x16(T, r, x) \
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(r) : "f"(x.e[0]), "f"(x.e[1]))
#define ON_PAIRS(name, function, r, a, b) \
    asm(name ".f16x2 %0, %1, %2;" : "=r"(AS(u32, r)) : "r"(AS(u32, a)), "r"(AS(u32, b)))
#define Pair_Fma(T, r, a, b, c)        \
    asm("fma.rn.f16x2 %0, %1, %2, %3;" \
        : "=r"(AS(u32, r)) : "r"(AS(u32, a)), "r"(AS(u32, b)), "r"(AS(u32, c)))
#else
#define ON_PAIRS(name, function, r, a, b) SET(f16, r, function(GET(f16, a, i), GET(f16, b, i)))
#define Pair_Fma(T, r, a, b, c) SET(f16, r, fma(GET(f16, a, i), GET(f16, b, i), GET(f16, c, i)))
#endif
#define Pair_MultiplyAdd(T, r, a, b, c) Pair_Fma(T, r, a, b, c)
#define Pair_OpFAdd(T, r, a, b) ON_PAIRS("add.rn", OpFAdd, r, a, b)
#define Pair_OpFSub(T, r, a, b) ON_PAIRS("sub.rn", OpFSub, r, a, b)
#define Pair_OpFMul(T, r, a, b) ON_PAIRS("mul.rn", OpFMul, r, a, b)
#define Pair_FMin(T, r, a, b) ON_PAIRS("min", FMin, r, a, b)
#define Pair_FMax(T, r, a, b) ON_PAIRS("max", FMax, r, a, b)
#define Pair_FClamp(T, r, x, low, high) Pair_FMax(T, r, x, low); Pair_FMin(T, r, r, high)

#ifdef MATRIX_TIER
#define subgroup_barrier() asm volatile("bar.warp.sync -1;" ::: "memory")

INLINE uint shuffle_word(uint x, uint lane) {
    asm volatile("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+r"(x) : "r"(lane));
    return x;
}

// Among the lanes that are here together, which need not be all.
INLINE uint ballot(uint x) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; activemask.b32 %0; "
                 "vote.sync.ballot.b32 %0, p, %0; }" : "+r"(x) :: "memory");
    return x;
}

// Four 8 x 8 matrices of 16-bit elements. Each lane gives the address of one row.
#define LOAD_MATRICES(form)                                                                 \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])           \
                 : "r"((uint)(ulong)row) : "memory")
INLINE void load_matrices(u32 *words, const local u8 *row, bool transposes) {
    if (transposes) LOAD_MATRICES(".trans");
    else LOAD_MATRICES("");
}

// A 16 x 8 product, whose operands are 32 bytes deep.
#define MMA(form, constraint, c, a, b)                                                      \
    asm volatile("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, " \
                 "{%0, %1, %2, %3};"                                                        \
                 : constraint(c[0]), constraint(c[1]), constraint(c[2]), constraint(c[3])   \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
#if ARCHITECTURE >= 80
#define mma_f16(c, a, b) MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f", c, a, b)
#define mma_bf16(c, a, b) MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f", c, a, b)
#define mma_u8(c, a, b) MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r", c, a, b)
#else
#define mma_f16(c, a, b)                                                          \
    EACH(k, 2) asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "   \
                            "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
                            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])      \
                            : "r"(a[2 * k]), "r"(a[2 * k + 1]), "r"(b[k]))
#endif
#endif
