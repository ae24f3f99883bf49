// The native functions of warpgroup.comp. A stage has a box of TILE_KEYS lines for each 64 columns
// of the keys, and then of the values.
#define BOX_BYTES (TILE_KEYS * LINE_BYTES)
#define KEY_BYTES ((KEY_SIZE + 63) / 64 * BOX_BYTES)
#define STAGE_BYTES (KEY_BYTES + VALUE_FRAGMENTS / 4 * BOX_BYTES)
#define ARENA_BYTES (STAGES * STAGE_BYTES)
#define STAGE(block) (context + (block + STAGES) % STAGES * STAGE_BYTES)
#define KEYS 1
#define PLACE(operand, line, vector)                                                  \
    ((operand == KEYS ? 0 : KEY_BYTES) + vector / 8 * BOX_BYTES + line * LINE_BYTES + \
     (vector ^ line) % 8 * 16)

#define Whole_native_copy(T, operand, block, line, vector, from, bytes)                   \
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"                          \
                 :: "r"(STAGE(block) + PLACE(operand, line, vector)), "l"(AS(u64, from)), \
                    "r"(bytes) : "memory")
#define Whole_native_end_copies(T) asm volatile("cp.async.commit_group;" ::: "memory")
#define Whole_native_await_copies(T)                                      \
    asm volatile("cp.async.wait_group %0; fence.proxy.async.shared::cta;" \
                 :: "n"(STAGES - 3) : "memory")
#define Whole_native_finish_copies(T) asm volatile("cp.async.wait_all;" ::: "memory")

#define Whole_native_any(T, any, x)                                                          \
    {                                                                                        \
        uint votes;                                                                          \
        asm volatile("{.reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, -1;}" \
                     : "=r"(votes) : "r"((uint)x));                                          \
        any = votes != 0;                                                                    \
    }
#define Whole_native_narrow(T, word, low, high) \
    asm("cvt.rn." TEXT(IN_T) "x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high))

#define FORM "k16.f32." TEXT(IN_T) "." TEXT(IN_T)
#define WORDS(x) ((uint4)(x.e[0], x.e[1], x.e[2], x.e[3]))
#if VALUE_FRAGMENTS == 4
#define VALUE_COLUMNS 64
#else
#define VALUE_COLUMNS 128
#endif

#define Whole_native_multiply_keys(T, products, queries, block)                              \
    begin_products();                                                                        \
    EACH(d, KEY_ITERATIONS)                                                                  \
        MULTIPLY(TILE_KEYS, FORM, "{%3, %4, %5, %6}, %1, keeps, 1, 1, 0", "+f", products, 0, \
                 WORDS(queries.e[d]),                                                        \
                 descriptor(STAGE(block), 0) + (d / 4 * BOX_BYTES + d % 4 * 32) / 16, d)     \
    commit_products()

#define Whole_native_add_values(T, acc, weights, block)                                     \
    PIN("+f", acc);                                                                         \
    EACH(k, BLOCK_ITERATIONS) EACH(i, 4) asm volatile("" : "+r"(weights.e[k].e[i]));        \
    begin_products();                                                                       \
    EACH(k, BLOCK_ITERATIONS)                                                               \
        MULTIPLY(VALUE_COLUMNS, FORM, "{%3, %4, %5, %6}, %1, keeps, 1, 1, 1", "+f", acc, 0, \
                 WORDS(weights.e[k]),                                                       \
                 descriptor(STAGE(block) + KEY_BYTES, BOX_BYTES) + k * LINE_BYTES, 1)       \
    commit_products()

#define Whole_native_await_products(T, products) await_products(1); PIN("+f", products)
#define Whole_native_await_acc(T, acc) await_products(0); PIN("+f", acc)
