// The coopmat tier on cl_khr_cooperative_matrix, whose matrices exist only in SPIR-V. A kernel is
// still OpenCL C, in which a fragment is an array of the thread's own elements. It is linked with a
// small module of SPIR-V that loads, stores and multiplies those. No call needs the lock.
//
// This assumes that the threads hold one copy of each element, which the extension does not
// promise. So it offers only what the tier's self-test checks: float16 with float32 accumulators.
#pragma once

#include "gpu/opencl/module.h"
#include "gpu/opencl/opencl.h"

// ---- khronos.c ----

// Adds the tier, its shapes and its subgroup size, if the driver has any that the kernels can use.
void cm_khronos_describe(cm_opencl *device, cl_platform_id platform);

static inline bool cm_khronos_links(const cm_launch *launch) {
    return launch->tier != CM_TIER_PORTABLE && cm_opencl_of(launch->device)->is_khronos;
}

cm_status cm_khronos_add_prelude(const cm_launch *launch, cm_text *out);

// Whatever the driver refuses is CM_COMPILE_FAILED.
cm_status cm_khronos_link(const cm_launch *launch, const char *source, const cm_text *spirv,
                          cl_program *out_program);

// ---- khronos_module.c ----

// Keeps a thread's part of a matrix, of at most 16 x 16, to 64 elements.
enum { CM_SMALLEST_SUBGROUP = 4, CM_LONGEST_SIDE = 16 };

// The module for the kernel that glslang compiled to `words`. A failure is left in its `status`.
void cm_khronos_write(const cm_launch *launch, const uint32_t *words, size_t count,
                      cm_text *out_spirv);
