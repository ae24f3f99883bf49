// Hopper's asynchronous instructions, for the kernels of the warpgroup tier: barriers in shared
// memory, the tensor copy engine, and products that four subgroups make together.
//
// OpenCL C compiles for a target that lacks them, so they start as comments, marked with LATER.
// csrc/gpu/opencl/pipeline.c then changes the target, and takes the marks out.
#define LATER "//!"
#define QUOTE(x) #x
#define TEXT(x) QUOTE(x)

// The context is the address of ARENA_BYTES of shared memory, aligned to the copies' swizzle.
#undef DEFINE_CONTEXT
#define DEFINE_CONTEXT                                          \
    local u8 arena[ARENA_BYTES] __attribute__((aligned(1024))); \
    int context = (int)(ulong)arena

// The same in all lanes, in a way that the compiler can see.
#define WARPGROUP shuffle_word(get_local_id(0) / 128, 0)

#define SET_REGISTERS(way, count) \
    asm volatile(LATER "setmaxnreg." way ".sync.aligned.u32 " TEXT(count) ";")
#define give_up_registers(count) SET_REGISTERS("dec", count)
#define claim_registers(count) SET_REGISTERS("inc", count)

// ---- Barriers, of 8 bytes each ----

INLINE void create_barrier(uint at, uint arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1; fence.proxy.async.shared::cta;"
                 :: "r"(at), "r"(arrivals) : "memory");
}

// Arrives once for the whole subgroup.
INLINE void arrive(uint at) {
    asm volatile("{.reg .pred p; setp.eq.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0];}"
                 :: "r"(at), "r"(LANE) : "memory");
}

INLINE void arrive_with_bytes(uint at, uint bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :: "r"(at), "r"(bytes) : "memory");
}

// Waits until the barrier has completed phase `round`, from 0; or not at all for -1. A wait that
// passes 2^36 ns, about a minute, ends the kernel with a fault, so that nothing can hang the GPU.
INLINE void await(uint at, uint round) {
    asm volatile("{.reg .pred p; .reg .u32 tries; .reg .u64 start, now;\n"
                 "mov.u32 tries, 0;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;\n"
                 "@p bra done;\n"
                 "add.u32 tries, tries, 1; setp.lt.u32 p, tries, 16; @p bra again;\n"
                 "mov.u64 now, %%globaltimer; setp.eq.u32 p, tries, 16; @p mov.u64 start, now;\n"
                 "sub.s64 now, now, start; setp.lt.s64 p, now, 1 << 36; @p bra again;\n"
                 "trap;\n"
                 "done:}"
                 :: "r"(at), "r"(round % 2) : "memory");
}

// ---- Tensor copies ----
//
// They move boxes of lines of 128 bytes, and give zeros outside the matrix. In shared memory the
// lines follow one another, swizzled.
#define LINE_BYTES 128
#define MAP_BYTES 128

#define SET_FIELD(field, text, constraint, value)                         \
    asm volatile(LATER "tensormap.replace.tile." field " [%0], " text ";" \
                 :: "r"(draft), constraint(value) : "memory")
#define SET_WORD(field, text, value) SET_FIELD(field ".shared::cta.b1024.b32", text, "r", value)
#define SET_LONG(field, text, value) SET_FIELD(field ".shared::cta.b1024.b64", text, "l", value)

// One subgroup writes the map of a matrix of `lines` lines, `length` elements long and `pitch`
// bytes apart, through MAP_BYTES at `draft`. A third axis moves the matrix by multiples of 16
// bytes.
INLINE void describe(ulong map, uint draft, ulong start, uint element_size, uint length, uint lines,
                     ulong pitch, uint box_lines) {
    asm volatile("st.shared.u32 [%0], 0;" :: "r"(draft + 4 * LANE) : "memory");
    subgroup_barrier();
    if (LANE == 0) {
        SET_LONG("global_address", "%1", start);
        SET_WORD("rank", "2", 0);
        SET_WORD("box_dim", "0, %1", LINE_BYTES / element_size);
        SET_WORD("box_dim", "1, %1", box_lines);
        SET_WORD("box_dim", "2, %1", 1);
        SET_WORD("global_dim", "0, %1", length);
        SET_WORD("global_dim", "1, %1", lines);
        SET_WORD("global_dim", "2, %1", INT_MAX);
        SET_LONG("global_stride", "0, %1", pitch);
        SET_LONG("global_stride", "1, %1", 16ul);
        SET_WORD("element_stride", "0, %1", 1);
        SET_WORD("element_stride", "1, %1", 1);
        SET_WORD("element_stride", "2, %1", 1);
        if (element_size == 2) SET_WORD("elemtype", "6", 0);
        SET_WORD("swizzle_mode", "3", 0);
    }
    subgroup_barrier();
    asm volatile(LATER "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu"
                       ".sync.aligned [%0], [%1], 128;" :: "l"(map), "r"(draft) : "memory");
    asm volatile(LATER "fence.proxy.tensormap::generic.acquire.gpu [%0], 128;"
                 :: "l"(map) : "memory");
}

// Starts the copy of a box, whose bytes count towards the barrier.
INLINE void copy_box(uint to, ulong map, int element, int line, int shift, uint barrier_at) {
    asm volatile(LATER "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                       " [%0], [%1, {%2, %3, %4}], [%5];"
                 :: "r"(to), "l"(map), "r"(element), "r"(line), "r"(shift), "r"(barrier_at)
                 : "memory");
}

// ---- Products ----

// The matrix descriptor of an operand in shared memory. Where its lines run across K, each 64 of
// its rows are one box of `box_bytes`.
INLINE ulong descriptor(uint at, uint box_bytes) {
    const ulong swizzled = 1ul << 62, eight_lines = 8 * LINE_BYTES;
    return swizzled | eight_lines / 16 << 32 | (at / 16 % 0x4000 + (box_bytes / 16 << 16));
}

#define begin_products() asm volatile(LATER "wgmma.fence.sync.aligned;" ::: "memory")
#define commit_products() asm volatile(LATER "wgmma.commit_group.sync.aligned;" ::: "memory")
#define await_products(left) \
    asm volatile(LATER "wgmma.wait_group.sync.aligned " TEXT(left) ";" ::: "memory")
// Keeps the compiler from moving a use of an array of fragments across the statements above.
#define PIN(constraint, row) \
    EACH(j, COLUMNS(row)) EACH(i, 8) asm volatile("" : constraint(row.e[j].e[i]) :: "memory")

// A subgroup's 16 rows of the accumulator lie in its registers like a row of fragments.
#define ACC_16(c, m) \
    c(m.e[0]), c(m.e[1]), c(m.e[4]), c(m.e[5]), c(m.e[2]), c(m.e[3]), c(m.e[6]), c(m.e[7])
#define FOUR(c, row, j)                           \
    ACC_16(c, row.e[j]), ACC_16(c, row.e[j + 1]), \
    ACC_16(c, row.e[j + 2]), ACC_16(c, row.e[j + 3])
#define ACC_64(c, row) FOUR(c, row, 0)
#define ACC_128(c, row) ACC_64(c, row), FOUR(c, row, 4)
#define ACC_192(c, row) ACC_128(c, row), FOUR(c, row, 8)
#define ACC_256(c, row) ACC_192(c, row), FOUR(c, row, 12)
#define TWO(d, a, b) "%" #d #a ",%" #d #b ","
#define TEN(d) TWO(d, 0, 1) TWO(d, 2, 3) TWO(d, 4, 5) TWO(d, 6, 7) TWO(d, 8, 9)
#define NAMES_64 "%7,%8,%9," TEN(1) TEN(2) "%30,%31,%32,%33,%34,%35,%36,%37,%38"
#define NAMES_128 NAMES_64 ",%39," TEN(4) TEN(5) TEN(6) "%70"
#define NAMES_192 NAMES_128 ",%71,%72,%73,%74,%75,%76,%77,%78,%79," TEN(8) TEN(9) "%100,%101,%102"
#define NAMES_256 \
    NAMES_192 ",%103,%104,%105,%106,%107,%108,%109," TEN(11) TEN(12) "%130,%131,%132,%133,%134"

// Starts row = A * B + (keeps ? row : 0), for a 64 x n accumulator. `form` has K and the types, and
// `rest` the operands after the accumulator, of which %0 is A's descriptor, %1 B's, and %3 to %6
// are A's words.
#define MULTIPLY(n, form, rest, constraint, row, a, words, b, keeps) \
    MULTIPLY_(n, form, rest, constraint, row, a, words, b, keeps)
#define MULTIPLY_(n, form, rest, constraint, row, a, words, b, keeps)                           \
    {                                                                                           \
        ulong a_ = a, b_ = b;                                                                   \
        uint keeps_ = keeps;                                                                    \
        uint4 w_ = words;                                                                       \
        asm volatile(LATER "{.reg .pred keeps; setp.ne.u32 keeps, %2, 0; "                      \
                     "wgmma.mma_async.sync.aligned.m64n" #n form " {" NAMES_##n "}, " rest ";}" \
                     : "+l"(a_), "+l"(b_), "+r"(keeps_), "+r"(w_.x), "+r"(w_.y), "+r"(w_.z),    \
                       "+r"(w_.w), ACC_##n(constraint, row));                                   \
    }
