// Moving a run of consecutive elements between a user's array and a local one, up to 16 bytes at a
// time. coopml/_kernel/_runs.py finds the loops that this serves.

// With constant indices, the user's arrays stay in registers. A CPU driver decides for itself.
#if IS_CPU
#define UNROLL_RUN
#else
#define UNROLL_RUN [[unroll]]
#endif

// Whether the run between these results of cm_locate is in bounds, contiguous and aligned. The
// array has rank 0 or 2, so a run that leaves its row ends elsewhere than a contiguous one.
bool cm_is_whole(const cm_Access access, address first, address last, const int count,
                 const int width) {
    address outside = cm_outside(access);
    bvec4 holds = bvec4(first != outside, last != outside, first.x % width == 0,
                        last == advance(first, count - 1, access.size));
    bool is_dense = access.rank == 0 || args.words[access.word + 2 * access.rank] == 1;
    // On cooperative matrices the subgroup takes one path, and so reaches a network together.
    return !cm_should_call(!(all(holds) && is_dense));
}

// As load_bytes, for an array that the kernel may also write.
uvec4 cm_load_changing(address at, const int size) {
    if (size == 16) return Bytes16(at).value;
    if (size == 8) return uvec4(Bytes8(at).value, 0, 0);
    return uvec4(size == 4 ? uvec2(Bytes4(at).value, 0) : cm_load_narrow(at, size), 0, 0);
}

// Runs `wide` for each `piece` of `width` bytes, or else `narrow` for each element `n`, with `at` as
// its address. `position` is the user's index, in terms of their counter `k` of the type K.
#define EACH_ACCESS(T, count, width, access, K, k, start, position, wide, narrow)          \
    {                                                                                      \
        const int LANES = width / SIZE(T);                                                 \
        address first, last;                                                               \
        { K k = K(start); first = cm_locate(access, position); }                           \
        { K k = K(start + count - 1); last = cm_locate(access, position); }                \
        if (cm_is_whole(access, first, last, count, width)) {                              \
            UNROLL_RUN for (int piece = 0; piece < count / LANES; piece++) {               \
                address at = advance(first, piece, width);                                 \
                wide;                                                                      \
            }                                                                              \
        } else {                                                                           \
            UNROLL_RUN for (int n = 0; n < count; n++) {                                   \
                K k = K(start + n);                                                        \
                address at = cm_locate(access, position);                                  \
                narrow;                                                                    \
            }                                                                              \
        }                                                                                  \
    }
#define EACH_LANE [[unroll]] for (int lane = 0; lane < LANES; lane++)

#define LOAD_RUN(load, TYPE, values, T, count, width, access, K, k, start, position) \
    EACH_ACCESS(T, count, width, access, K, k, start, position,                      \
                uvec4 bytes = load(at, width);                                       \
                EACH_LANE values[piece * LANES + lane] = TYPE(LANE(T, bytes, lane)), \
                values[n] = TYPE(DECODE(T, load(at, SIZE(T)).xy)))

#define STORE_RUN(values, T, count, width, access, K, k, start, position)                          \
    EACH_ACCESS(T, count, width, access, K, k, start, position,                                    \
                uvec4 bytes = uvec4(0);                                                            \
                EACH_LANE set_lane(bytes, SIZE(T), lane, ENCODE(T, values[piece * LANES + lane])); \
                store_bytes(at, width, bytes),                                                     \
                store_bytes(at, SIZE(T), uvec4(ENCODE(T, values[n]), 0, 0)))
