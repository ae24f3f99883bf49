// The format that pack.comp writes and packed.comp reads. An operand is cut into panels of PART_M
// (for B, PART_N) rows. A panel holds, for each MMA_K terms along K, PLANES planes of its
// fragments.
//
// A fragment is stored as its threads hold it, one after another. Reading it is then one wide,
// coalesced load a thread, straight into the registers, and nobody needs to know which element is
// where. A device that keeps several copies of each element stores plain matrices instead.
// Defines: PACKED_T; PLANES (2 for a value and its rounding error); PLAIN_FRAGMENTS (for tests).
#define unpack_f16(word) unpackFloat2x16(word)
#define unpack_bf16(word) uintBitsToBFloat16EXT(unpack16(word))
#define bits_f16(x) packFloat2x16(f16vec2(x, 0))
#define bits_bf16(x) uint(bfloat16BitsToUintEXT(x))

layout(buffer_reference, std430, buffer_reference_align = 16) buffer Elements {
    ELEMENT(PACKED_T) values[];
};

#define FRAGMENT_BYTES(rows) (rows * MMA_K * SIZE(PACKED_T))
#define THREAD_BYTES(rows) MAX(FRAGMENT_BYTES(rows) / SUBGROUP_SIZE, 1)
#define IS_PLAIN(fragment, rows)                                     \
    (PLAIN_FRAGMENTS != 0 || THREAD_BYTES(rows) > 16 ||              \
     fragment.length() * SUBGROUP_SIZE != rows * MMA_K)
#define OWN_PART(at, rows) advance(at, int(gl_SubgroupInvocationID), THREAD_BYTES(rows))
#define FOR_EACH_ELEMENT(fragment) [[unroll]] for (int e = 0; e < fragment.length(); e++)

// Any order of words is right. This one is that of NVIDIA's registers, which saves moving them.
uvec4 reorder(uvec4 words, const int thread_bytes, const int order) {
    return thread_bytes == 16 && order == ROW_MAJOR ? words.xzyw : words;
}

#define FRAGMENT_FROM_WORDS(fragment, rows, order, words)                                          \
    FOR_EACH_ELEMENT(fragment) fragment[e] =                                                       \
        JOIN(unpack_, PACKED_T)(reorder(words, THREAD_BYTES(rows), order)[e / 2 % 4])[e % 2]

#define WRITE_FRAGMENT(fragment, rows, order, at)                                                  \
    if (IS_PLAIN(fragment, rows)) {                                                                \
        coopMatStore(fragment, Elements(at).values, 0, MMA_K, order);                              \
    } else {                                                                                       \
        uvec4 words = uvec4(0);                                                                    \
        FOR_EACH_ELEMENT(fragment)                                                                 \
            set_lane(words, SIZE(PACKED_T), e, uvec2(JOIN(bits_, PACKED_T)(fragment[e]), 0));      \
        store_bytes(OWN_PART(at, rows), THREAD_BYTES(rows),                                        \
                    reorder(words, THREAD_BYTES(rows), order));                                    \
    }
