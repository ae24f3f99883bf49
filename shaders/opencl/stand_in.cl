// For the tests: what fragments.cl needs of ptx.cl, in plain OpenCL C, as PTX's manual defines it.
// Lanes exchange values through local memory and the whole workgroup's barriers, so all subgroups
// must reach each of these together. On a CPU, every kernel sees to that but train/staged.comp,
// which needs layers that have no bias and share out evenly.
#define subgroup_barrier() barrier(FENCES)

// What one lane shows to the others.
typedef u32 Offer[6];

#undef Context
#undef DEFINE_CONTEXT
#define Context local Offer *
#define DEFINE_CONTEXT           \
    local Offer offers[THREADS]; \
    Context context = offers

#define OWN_LANE ((uint)get_local_id(0) % 32)
#define LANES (context + get_local_id(0) / 32 * 32)
#define OFFER(count, word)                             \
    barrier(FENCES);                                   \
    EACH(i, count) context[get_local_id(0)][i] = word; \
    barrier(FENCES)
// These are called hundreds of times, and one copy compiles much sooner.
#define OUT_OF_LINE static __attribute__((noinline))

#define shuffle_word(x, lane) ({ OFFER(1, x); LANES[(lane) % 32][0]; })
#define ballot(x) ({ OFFER(1, x); uint bits = 0; EACH(k, 32) bits |= LANES[k][0] << k; bits; })

// ---- ldmatrix ----

// Lanes 8 m to 8 m + 7 offer the rows of matrix m, and a lane takes two elements of each matrix.
OUT_OF_LINE uint4 pick_pairs(const local Offer *rows, uint lane, bool transposes) {
    u16 elements[8] __attribute__((aligned(16)));
    for (int i = 0; i < 8; i++) {
        uint row = lane / 4, column = lane % 4 * 2 + i % 2;
        const local u16 *stored = (const local u16 *)rows[i / 2 * 8 + (transposes ? column : row)];
        elements[i] = stored[transposes ? row : column];
    }
    return AS(uint4, elements);
}

// A GPU faults on a row that is not aligned, so here that gives nonsense.
#define load_matrices(words, row, transposes)                                \
    OFFER(4, (size_t)(row) % 16 == 0 ? ((const local u32 *)(row))[i] : ~0u); \
    vstore4(pick_pairs(LANES, OWN_LANE, transposes), 0, words)

// ---- mma ----

// A lane offers its four words of A, and then its two of B. Each word is an eighth of a row of A or
// of a column of B, and the four lanes of a group hold the eighths of each half in turn.
#define DEFINE_PRODUCT(name, Acc, Element, value_of)                                         \
    OUT_OF_LINE Acc name(const local Offer *lanes, uint lane) {                              \
        Acc acc = 0;                                                                         \
        for (int i = 0; i < 4; i++) {                                                        \
            uint row = lane / 4 + i / 2 * 8, column = lane % 4 * 2 + i % 2;                  \
            for (int eighth = 0; eighth < 8; eighth++) {                                     \
                u32 a = lanes[row % 8 * 4 + eighth % 4][row / 8 + eighth / 4 * 2];           \
                u32 b = lanes[column * 4 + eighth % 4][4 + eighth / 4];                      \
                EACH(k, COUNT(Element, a))                                                   \
                    acc[i] += value_of(ITEM(Element, a, k)) * value_of(ITEM(Element, b, k)); \
            }                                                                                \
        }                                                                                    \
        return acc;                                                                          \
    }
#define FROM_BFLOAT16(x) as_float((uint)x << 16)
DEFINE_PRODUCT(product_f16, float4, f16, widen)
DEFINE_PRODUCT(product_bf16, float4, u16, FROM_BFLOAT16)
DEFINE_PRODUCT(product_u8, uint4, u8, SIGNED)

#define MULTIPLY(product, c, a, b)         \
    OFFER(6, i < 4 ? a[i % 4] : b[i % 2]); \
    vstore4(vload4(0, c) + product(LANES, OWN_LANE), 0, c)
#define mma_f16(c, a, b) MULTIPLY(product_f16, c, a, b)
#define mma_bf16(c, a, b) MULTIPLY(product_bf16, c, a, b)
#define mma_u8(c, a, b) MULTIPLY(product_u8, c, a, b)
