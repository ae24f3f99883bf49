// Subgroups and their cooperative matrices on cl_khr_cooperative_matrix, in place of fragments.cl.
// Each instruction calls a function of the SPIR-V that csrc/gpu/opencl/khronos_module.c writes.
// Defines: SUBGROUP_SIZE.
#define BuiltInSubgroupLocalInvocationId get_sub_group_local_id()
#define BuiltInSubgroupId get_sub_group_id()
#define BuiltInSubgroupSize SUBGROUP_SIZE

// OpenCL C has no standard way to ask for a size, so the host checks each kernel's.
#ifdef cl_intel_required_subgroup_size
#undef KERNEL
#define KERNEL                                                  \
    kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) \
    __attribute__((intel_reqd_sub_group_size(SUBGROUP_SIZE))) void run(Arguments arguments)
#endif

#define SCOPE_SUBGROUP 3
#undef Whole_OpControlBarrier
#define Whole_OpControlBarrier(T, scope, memory_scope, order) \
    if (scope == SCOPE_SUBGROUP) sub_group_barrier(FENCES);   \
    else barrier(FENCES)

// By use: A, B and the accumulator.
#define ELEMENT_0 half
#define ELEMENT_1 half
#define ELEMENT_2 float
#define MOVE(name, space, T, m, at, stride)                 \
    {                                                       \
        void name(private u32 *, space T *, uint);          \
        name(m.words, (space T *)(at), stride / sizeof(T)); \
    }
#define LOAD_FRAGMENT_local(m, at, stride, layout, use) \
    MOVE(load_local_##layout##_##use, local, ELEMENT_##use, m, at, stride)
#define LOAD_FRAGMENT_global(m, at, stride, layout, use) \
    MOVE(load_global_##layout##_##use, global, ELEMENT_##use, m, at, stride)
#define STORE_FRAGMENT_local(m, at, stride, layout, use) \
    MOVE(store_local_##layout##_##use, local, ELEMENT_##use, m, at, stride)
#define STORE_FRAGMENT_global(m, at, stride, layout, use) \
    MOVE(store_global_##layout##_##use, global, ELEMENT_##use, m, at, stride)

void multiply_add(private u32 *a, private u32 *b, private u32 *acc);
#define Whole_OpCooperativeMatrixMulAddKHR(T, r, a, b, c) \
    r = c;                                                \
    multiply_add(a.words, b.words, r.words)
