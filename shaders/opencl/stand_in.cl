// For the tests: what fragments.cl needs of ptx.cl, in plain OpenCL C, as PTX's manual defines it.
// Lanes exchange values through local memory and the whole workgroup's barriers, so all subgroups
// must reach each of these together.
#define subgroup_barrier() barrier(FENCES)

typedef struct {
    u32 words[THREADS][6];
} Exchange;
#undef Context
#undef DEFINE_CONTEXT
#define Context local Exchange *
#define DEFINE_CONTEXT local Exchange exchange; Context context = &exchange

#define OFFER(count, word)                                       \
    barrier(FENCES);                                             \
    EACH(i, count) context->words[get_local_id(0)][i] = word;   \
    barrier(FENCES)
#define FROM_LANE(lane) context->words[get_local_id(0) / 32 * 32 + (lane)]
#define OWN_LANE ((uint)get_local_id(0) % 32)

#define shuffle_word(x, lane) ({ OFFER(1, x); FROM_LANE((lane) % 32)[0]; })

#define load_matrices(words, row, transposes) load_rows(context, words, row, transposes)
INLINE void load_rows(Context context, u32 *words, const local u8 *row, bool transposes) {
    OFFER(4, ((const local u32 *)row)[i]);
    for (int i = 0; i < 8; i++) {
        uint line = OWN_LANE / 4, place = OWN_LANE % 4 * 2 + i % 2;
        const local u16 *from = (const local u16 *)FROM_LANE(i / 2 * 8 + (transposes ? place : line));
        ((u16 *)words)[i] = from[transposes ? line : place];
    }
}

#define MMA(name, Sum, Element, value_of)                                                       \
    static Sum name(const local u32 *lanes, int i) {                                            \
        Sum sum = 0;                                                                            \
        for (int part = 0; part < 8; part++) {                                                  \
            const local u32 *a = lanes + 6 * (OWN_LANE / 4 * 4 + part % 4) + i / 2 + part / 4 * 2; \
            const local u32 *b = lanes + 6 * ((OWN_LANE % 4 * 2 + i % 2) * 4 + part % 4) + 4 + part / 4; \
            for (int k = 0; k < 4 / sizeof(Element); k++)                                       \
                sum += value_of(((const local Element *)a)[k]) * value_of(((const local Element *)b)[k]); \
        }                                                                                       \
        return sum;                                                                             \
    }
#define FROM_BFLOAT16(x) as_float((uint)x << 16)
MMA(dot_f16, float, f16, widen)
MMA(dot_bf16, float, u16, FROM_BFLOAT16)
MMA(dot_u8, int, u8, SIGNED)

#define MULTIPLY(dot, c, a, b)             \
    OFFER(6, i < 4 ? a[i % 4] : b[i % 2]); \
    EACH(i, 4) c[i] += dot(FROM_LANE(0), i)
#define mma_f16(c, a, b) MULTIPLY(dot_f16, c, a, b)
#define mma_bf16(c, a, b) MULTIPLY(dot_bf16, c, a, b)
#define mma_u8(c, a, b) MULTIPLY(dot_u8, c, a, b)
