// What every kernel starts with: extensions and addresses.
// Defines: THREADS; the device's HAS_*, IS_CPU and MAY_SPLIT_FMA; WIDE_INDEX (64-bit offsets);
// MATRIX_TIER and SUBGROUP_SIZE above the portable tier.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_control_flow_attributes : require
#if HAS_STORAGE8
#extension GL_EXT_shader_8bit_storage : require
#endif
#if HAS_STORAGE16
#extension GL_EXT_shader_16bit_storage : require
#endif
#if HAS_FLOAT16
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#endif
#if HAS_INT64
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#endif
#ifdef MATRIX_TIER
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_bfloat16 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int16 : require
#extension GL_NV_cooperative_matrix2 : require
#pragma use_vulkan_memory_model
#endif
#define HAS_VECTORS (MATRIX_TIER == 3)
#if HAS_VECTORS
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_vote : require
#extension GL_NV_cooperative_vector : require
#endif

layout(local_size_x = THREADS) in;

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define ROUND_UP(a, b) (CEIL_DIV(a, b) * (b))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

// For loops over a tile's registers. Unrolled, they take a CPU driver many seconds to compile.
#if IS_CPU
#define UNROLL_TILE [[dont_unroll]]
#else
#define UNROLL_TILE [[unroll]]
#endif

// An offset or a stride, in elements.
#if WIDE_INDEX
#define index int64_t
#else
#define index int
#endif

#define address uvec2

address advance(address base, index elements, const int element_size) {
#if HAS_INT64
    return unpackUint2x32(packUint2x32(base) + uint64_t(int64_t(elements) * element_size));
#else
    int high, low;
    imulExtended(elements, element_size, high, low);
    uint carry;
    base.x = uaddCarry(base.x, uint(low), carry);
    return address(base.x, base.y + uint(high) + carry);
#endif
}

#include "core/memory.glsl"
#include "core/dtypes.glsl"
