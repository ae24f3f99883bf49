// The native functions of warpgroup.comp.
//
// A stage holds one line of each row of A's slice, and then of B's. With two planes, a line has 32
// values and then their rounding errors. After the stages come the drafts of the two maps, and the
// barriers.
#define A_BYTES (TILE_M * LINE_BYTES)
#define STAGE_BYTES (A_BYTES + TILE_N * LINE_BYTES)
#define ARENA_BYTES (STAGES * STAGE_BYTES + 2 * MAP_BYTES + 8 * (2 * STAGES + 2))
#define STAGE(slice) (context + (uint)(slice) % STAGES * STAGE_BYTES)
#define DRAFT(operand) (context + STAGES * STAGE_BYTES + (operand) * MAP_BYTES)
#define FULL(slice) (DRAFT(2) + (uint)(slice) % STAGES * 8)
#define EMPTY(slice) (FULL(slice) + STAGES * 8)
#define TURN(group) (DRAFT(2) + 16 * STAGES + (group) * 8)

#define LINE (LINE_BYTES / ELEMENT_SIZE)
#define BOX_BYTES (64 * LINE_BYTES)
#define EXTENT(operand) (operand ? TILE_N : TILE_M)
#define ALONG_K(operand) (operand ? B_ALONG_K : A_ALONG_K)

#define Whole_native_begin(T, group)                 \
    if (get_local_id(0) < STAGES) {                  \
        create_barrier(FULL(LANE), 2);               \
        create_barrier(EMPTY(LANE), TURNS ? 4 : 8);  \
        if (LANE < 2) create_barrier(TURN(LANE), 4); \
    }                                                \
    barrier(FENCES);                                 \
    group = WARPGROUP
#define Whole_native_begin_feeding(T) give_up_registers(40)
#define Whole_native_begin_multiplying(T) claim_registers(232)

#define Whole_native_describe(T, operand, map, start, rows, depth, pitch)             \
    describe(AS(u64, map), DRAFT(operand), AS(u64, start), ELEMENT_SIZE,              \
             ALONG_K(operand) ? depth : rows, ALONG_K(operand) ? rows : depth, pitch, \
             ALONG_K(operand) ? EXTENT(operand) : LINE)

#define Whole_native_feed(T, operand, map, shift, row, first, count, slices) \
    feed(context, operand, AS(u64, map), shift, row, first, count, slices)
INLINE void feed(int context, int operand, ulong map, int shift, int row, int first, int count,
                 uint slice) {
#pragma unroll 1
    for (int k = first * LINE; count > 0; count--, slice++, k += LINE) {
        uint to = STAGE(slice) + operand * A_BYTES;
        await(EMPTY(slice), slice / STAGES - 1);
        arrive_with_bytes(FULL(slice), EXTENT(operand) * LINE_BYTES);
        if (ALONG_K(operand))
            copy_box(to, map, k, row, shift, FULL(slice));
        else
            EACH(i, EXTENT(operand) / 64)
                copy_box(to + i * BOX_BYTES, map, row + 64 * i, k, shift, FULL(slice));
    }
}

#if ELEMENT_SIZE == 1
#define ACC_REGISTER "+r"
#define FORM "k32.s32.s8.s8"
#define REST "%0, %1, keeps"
#else
#define ACC_REGISTER "+f"
#define FORM "k16.f32." TEXT(ELEMENT_T) "." TEXT(ELEMENT_T)
#define REST "%0, %1, keeps, 1, 1, 1 - " TEXT(A_ALONG_K) ", 1 - " TEXT(B_ALONG_K)
#endif

// The descriptor of an operand in one of the four iterations along a line.
#define OPERAND(operand, at, iteration) \
    (descriptor(at, BOX_BYTES) + (iteration) * (ALONG_K(operand) ? 32 : 16 * LINE_BYTES) / 16)
#define MULTIPLY_AT(acc, a_iteration, b_iteration, keeps)                                 \
    MULTIPLY(TILE_N, FORM, REST, ACC_REGISTER, acc, OPERAND(0, own_rows, a_iteration), 0, \
             OPERAND(1, STAGE(slice) + A_BYTES, b_iteration), keeps)

#if PLANES == 2
// The three larger of the four partial products, least first. Matrix units truncate their
// accumulators, so those move on to float32 additions at once.
#define SLICE(acc, is_first)                 \
    __typeof__(acc) partial;                 \
    begin_products();                        \
    EACH(k, 2) {                             \
        MULTIPLY_AT(partial, k + 2, k, k)    \
        MULTIPLY_AT(partial, k, k + 2, 1)    \
    }                                        \
    EACH(k, 2) MULTIPLY_AT(partial, k, k, 1) \
    commit_products();                       \
    await_products(0);                       \
    PIN(ACC_REGISTER, partial);              \
    arrive(EMPTY(slice));                    \
    EACH(i, COUNT(f32, acc)) ITEM(f32, acc, i) += ITEM(f32, partial, i)
#define FINISH(acc)
#else
// One slice's products stay in flight while the next one's are started.
#define SLICE(acc, is_first)             \
    begin_products();                    \
    EACH(k, 4) MULTIPLY_AT(acc, k, k, 1) \
    commit_products();                   \
    await_products(1);                   \
    if (!(is_first)) arrive(EMPTY(slice - 1))
#define FINISH(acc)         \
    await_products(0);      \
    PIN(ACC_REGISTER, acc); \
    arrive(EMPTY(slice - 1))
#endif

#define Whole_native_multiply(T, acc, group, turn, count, slices)           \
    {                                                                       \
        if (TURNS && turn > 0) await(TURN(group), (turn - 1) / 2);          \
        uint slice = slices;                                                \
        PIN(ACC_REGISTER, acc);                                             \
        _Pragma("unroll 1") do {                                            \
            uint own_rows = STAGE(slice) + (TURNS ? 0 : group * BOX_BYTES); \
            await(FULL(slice), slice / STAGES);                             \
            SLICE(acc, slice == slices);                                    \
        } while (++slice != slices + count);                                \
        if (TURNS) arrive(TURN(1 - group));                                 \
        FINISH(acc);                                                        \
    }
