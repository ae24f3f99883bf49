// What every translated program starts with: the types of csrc/gpu/opencl/module.h, and the
// kernel's head. Defines: THREADS, ARGUMENT_WORDS, IS_CPU, HAS_FLOAT64, IS_USERS (a Kernel).
#pragma OPENCL FP_CONTRACT OFF
#if HAS_FLOAT64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define INLINE static inline __attribute__((always_inline))
#define OVERLOAD INLINE __attribute__((overloadable))

// Kernels read the same memory as many types.
#define SCALAR(type, name) typedef type __attribute__((may_alias)) name
SCALAR(uchar, u8);
SCALAR(ushort, u16);
SCALAR(uint, u32);
SCALAR(ulong, u64);
SCALAR(float, f32);
typedef char i8;
typedef short i16;
typedef int i32;
typedef long i64;
// Few drivers have float16 arithmetic, but all convert.
typedef struct { u16 bits; } f16;
typedef struct { u16 bits; } bf16;

#define ARRAY(T, count) struct { T e[count]; }
#define VECTOR(T, count) struct __attribute__((aligned(count * sizeof(T)))) { T e[count]; }
#define FRAGMENT(T, count) \
    union __attribute__((aligned(8))) { T e[count]; u32 words[count * sizeof(T) / 4]; }
#define AS(T, place) (*(T *)&(place))

OVERLOAD i8 SIGNED(u8 x) { return x; }
OVERLOAD i16 SIGNED(u16 x) { return x; }
OVERLOAD i32 SIGNED(u32 x) { return x; }
OVERLOAD i64 SIGNED(u64 x) { return x; }

// PoCL converts in software even where the CPU can, which takes it many times longer to compile.
#if IS_CPU && defined __F16C__
#define LOAD_HALF(at) __builtin_load_halff(at)
#define STORE_HALF(x, at) __builtin_store_halff(x, at)
#else
#define LOAD_HALF(at) vload_half(0, at)
#define STORE_HALF(x, at) vstore_half(x, 0, at)
#endif

// These two leave any other type as it is, so that a macro can take all.
OVERLOAD float widen(f16 x) { return LOAD_HALF((const half *)&x); }
OVERLOAD float widen(float x) { return x; }
OVERLOAD void put(f32 *to, float x) { *to = x; }

OVERLOAD f16 narrow(float x) {
    f16 rounded;
    STORE_HALF(x, (half *)&rounded);
    return rounded;
}
OVERLOAD f16 narrow(int x) { return narrow((float)x); }
OVERLOAD f16 narrow(uint x) { return narrow((float)x); }
OVERLOAD f16 narrow(long x) { return narrow((float)x); }
OVERLOAD f16 narrow(ulong x) { return narrow((float)x); }
OVERLOAD void put(f16 *to, float x) { *to = narrow(x); }

#if HAS_FLOAT64
SCALAR(double, f64);
OVERLOAD f16 narrow(double x) {
    f16 rounded;
    vstore_half(x, 0, (half *)&rounded);
    return rounded;
}
OVERLOAD double widen(double x) { return x; }
OVERLOAD void put(f64 *to, double x) { *to = x; }
#endif

// For memory that the kernel does not write.
#define load_constant(at) (*(at))

// Every function is given a `context`, for the macros that it may use.
#define Context int
#define DEFINE_CONTEXT int context = 0

#if IS_CPU && IS_USERS && !defined MATRIX_TIER
// A CPU driver keeps the arrays of all a workgroup's threads on one stack, which would overflow.
// Without matrices, a user's threads have no barriers, so one work-item runs them in turn.
#define WORK_ITEMS 1
#define THREAD thread
#define BEGIN_KERNEL for (uint thread = 0; thread < THREADS; thread++) {
#define END_KERNEL }
#else
#define WORK_ITEMS THREADS
#define THREAD get_local_id(0)
#define BEGIN_KERNEL choose_method();
#define END_KERNEL
#endif

// PoCL's usual method of running threads in loops is wrong for a branch that follows a conditional
// barrier, even one that it has added to a loop itself: all threads go where the first one goes.
// It takes another method if a loop with a barrier has two exits, so here is one that never runs.
INLINE void choose_method() {
#if IS_CPU && defined POCL_DEVICE_ADDRESS_BITS
    for (uint turn = 0; turn < get_group_id(1); turn++) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (turn == get_group_id(2)) break;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
#endif
}

#define BuiltInLocalInvocationIndex THREAD
#define BuiltInLocalInvocationId {{THREAD, 0, 0}}
#define BuiltInWorkgroupId {{get_group_id(0), 0, 0}}
#define BuiltInNumWorkgroups {{get_num_groups(0), 1, 1}}

typedef struct { u64 words[ARGUMENT_WORDS]; } Arguments;
#define KERNEL \
    kernel __attribute__((reqd_work_group_size(WORK_ITEMS, 1, 1))) void run(Arguments arguments)
