// Subgroups of 32 threads and their cooperative matrices, on the instructions of ptx.cl.
//
// A fragment has 16 lines, which are the columns of B and the rows of any other matrix. Four
// neighbouring lanes share two lines that lie 8 apart. A lane holds four runs of elements: one from
// each half of its first line, and then the same of its second. NVIDIA's Vulkan driver does the
// same.
#define LANE ((uint)get_local_id(0) % 32)
#define BuiltInSubgroupLocalInvocationId LANE
#define BuiltInSubgroupId (uint)get_local_id(0) / 32
#define BuiltInSubgroupSize 32

#define SCOPE_SUBGROUP 3
#define Whole_OpControlBarrier(T, scope, memory_scope, order) \
    if (scope == SCOPE_SUBGROUP) subgroup_barrier();          \
    else barrier(FENCES)
#define Whole_OpGroupNonUniformShuffle(T, r, scope, x, lane) \
    AS(u32, r) = shuffle_word(AS(u32, x), lane)
#define Whole_OpGroupNonUniformShuffleXor(T, r, scope, x, mask) \
    Whole_OpGroupNonUniformShuffle(T, r, scope, x, LANE ^ mask)
#define Whole_OpGroupNonUniformBallot(T, r, scope, x) AS(uint4, r) = (uint4)(ballot(x), 0, 0, 0)

// Where an element of a run is, in bytes. Lines lie `along` memory, or else across it.
INLINE uint offset_of(uint run, uint element, uint size, uint stride, bool along) {
    uint line = LANE / 4 + run / 2 * 8;
    uint place = (run % 2 * 4 + LANE % 4) * (size == 1 ? 4 : 2) + element;
    return along ? line * stride + place * size : place * stride + line * size;
}

// A run is two words if its elements have four bytes, and else one. Its moves are written out, so
// that those of other layouts are gone once a call is inlined. Loops take a sixth longer to compile.
#define FOUR_TIMES(i, statement)                                    \
    { const uint i = 0; statement } { const uint i = 1; statement } \
    { const uint i = 2; statement } { const uint i = 3; statement }
#define DEFINE_MOVE(name, space, MOVE)                                                 \
    OVERLOAD void name(u32 *words, space u8 *at, uint size, uint stride, bool along) { \
        FOUR_TIMES(run, FOUR_TIMES(e, if (e < (along ? 1 : size == 1 ? 4 : 2)) {       \
            space u8 *place = at + offset_of(run, e, size, stride, along);             \
            if (size == 4 && along) MOVE(uint2, space, words + 2 * run, 0);            \
            else if (size == 4) MOVE(u32, space, words + 2 * run, e);                  \
            else if (along) MOVE(u32, space, words + run, 0);                          \
            else if (size == 2) MOVE(u16, space, words + run, e);                      \
            else MOVE(u8, space, words + run, e);                                      \
        }))                                                                            \
    }
#define LOAD(T, space, own, e) ((T *)(own))[e] = *(space T *)place
#define STORE(T, space, own, e) *(space T *)place = ((T *)(own))[e]
DEFINE_MOVE(load_fragment, global, LOAD)
DEFINE_MOVE(load_fragment, local, LOAD)
DEFINE_MOVE(store_fragment, global, STORE)
DEFINE_MOVE(store_fragment, local, STORE)

#define USE_B 1
#define COLUMN_MAJOR 1
#define ALONG(layout, use) ((layout == COLUMN_MAJOR) == (use == USE_B))
#define STORE_FRAGMENT_local STORE_FRAGMENT_global
#define STORE_FRAGMENT_global(m, at, stride, layout, use) \
    store_fragment(m.words, at, sizeof m.e[0], stride, ALONG(layout, use))
#define LOAD_FRAGMENT_global(m, at, stride, layout, use) \
    load_fragment(m.words, at, sizeof m.e[0], stride, ALONG(layout, use))
#define LOAD_FRAGMENT_local(m, at, stride, layout, use)                            \
    if (sizeof m.e[0] == 2 || (sizeof m.e[0] == 1 && ALONG(layout, use)))          \
        load_runs(context, m.words, at, stride, ALONG(layout, use), use == USE_B); \
    else                                                                           \
        LOAD_FRAGMENT_global(m, at, stride, layout, use)

// Each run is one matrix of load_matrices. They come in the order in which mma takes its registers.
INLINE void load_runs(Context context, u32 *words, local u8 *at, uint stride, bool along,
                      bool is_b) {
    uint second_line = is_b ? LANE / 16 : LANE / 8 % 2;
    uint second_half = is_b ? LANE / 8 % 2 : LANE / 16;
    uint row = LANE % 8 + 8 * (along ? second_line : second_half);
    u32 loaded[4];
    load_matrices(loaded, at + row * stride + 16 * (along ? second_half : second_line), !along);
    words[0] = loaded[0];
    words[1] = loaded[is_b ? 1 : 2];
    words[2] = loaded[is_b ? 2 : 1];
    words[3] = loaded[3];
}

// For eight columns of the accumulator.
#define MULTIPLY_HALF(T, r, a, b, c, h)                                                 \
    {                                                                                   \
        u32 left[] = {a.words[0], a.words[2], a.words[1], a.words[3]};                  \
        u32 right[] = {b.words[h], b.words[h + 1]};                                     \
        __typeof__(c.e[0]) acc[] = {c.e[h], c.e[h + 1], c.e[h + 4], c.e[h + 5]};        \
        mma_##T(acc, left, right);                                                      \
        r.e[h] = acc[0], r.e[h + 1] = acc[1], r.e[h + 4] = acc[2], r.e[h + 5] = acc[3]; \
    }
#define Whole_OpCooperativeMatrixMulAddKHR(T, r, a, b, c) \
    MULTIPLY_HALF(T, r, a, b, c, 0) MULTIPLY_HALF(T, r, a, b, c, 2)
