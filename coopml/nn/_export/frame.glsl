// What _source.py puts before an export's functions, in GLSL or in HLSL.
//// start
// From coopml: $summary.
//
$signatures
//
// Its data takes $size bytes of a storage buffer. `offset` is where that starts, in bytes, and is
// a multiple of 64. To use a buffer of your own, define ${name}_WEIGHTS as its array of uint.
//// cooperative
//
// It needs the features cooperativeVector, shaderFloat16 and vulkanMemoryModel, SPIR-V 1.6, and a
// maxCooperativeVectorComponents of $widest. The buffer must start at a multiple of 64 bytes.
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_NV_cooperative_vector : require
#pragma use_vulkan_memory_model
//// convertible

// The matrices are row-major float16. For more speed, convert each to the inferencing-optimal
// layout, put the results in the same buffer at multiples of 64 bytes, and define
// ${name}_OPTIMAL_OFFSETS as their distances from `offset`, with commas between them.
$table
#ifdef ${name}_OPTIMAL_OFFSETS
#define ${name}_LAYOUT gl_CooperativeVectorMatrixLayoutInferencingOptimalNV
#define ${name}_OFFSETS ${name}_OPTIMAL_OFFSETS
#else
#define ${name}_LAYOUT gl_CooperativeVectorMatrixLayoutRowMajorNV
#define ${name}_OFFSETS $offsets
#endif
//// glsl

#ifndef ${name}_WEIGHTS
layout(set = $set, binding = $binding, std430) restrict readonly buffer ${name}_Buffer {
    uint ${name}_words[];
};
#define ${name}_WEIGHTS ${name}_words
#endif

uint ${name}_BASE;

//// hlsl

// Before that, both sides of ?: are evaluated.
#if !defined(__SLANG__) && __HLSL_VERSION < 2021
#error This needs HLSL 2021 or Slang.
#endif

#ifndef ${name}_WEIGHTS
#if defined(__SLANG__) || defined(__spirv__)
[[vk::binding($binding, $set)]]
#endif
StructuredBuffer<uint> ${name}_words : register(t$binding, space$set);
#define ${name}_WEIGHTS ${name}_words
#endif

static uint ${name}_BASE;

