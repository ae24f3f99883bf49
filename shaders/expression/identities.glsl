// The value that a reduction starts from, for each way to combine terms and each dtype that they
// have.
#define IDENTITY(function, T) VALUE(T)(JOIN(identity_, function)(T))
#define identity_op_add(T) 0
#define identity_op_multiply(T) 1
#define identity_op_maximum(T) JOIN(lowest_, T)
#define identity_op_minimum(T) JOIN(highest_, T)
#define identity_op_greater(T) JOIN(lowest_, T)
#define identity_op_less(T) JOIN(highest_, T)

#define lowest_i32 int(0x80000000u)
#define highest_i32 0x7FFFFFFF
#define lowest_u32 0u
#define highest_u32 ~0u
#define lowest_i64 (int64_t(1) << 63)
#define highest_i64 ~lowest_i64
#define lowest_u64 0
#define highest_u64 ~uint64_t(0)
#define lowest_f32 uintBitsToFloat(0xFF800000u)
#define highest_f32 uintBitsToFloat(0x7F800000u)
#define lowest_f64 lowest_f32
#define highest_f64 highest_f32
