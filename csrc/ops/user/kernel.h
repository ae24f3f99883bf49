// Kernels whose text a user wrote. coopml/_kernel/_source.py turns that text into the source that
// shaders/user/kernel.comp includes.
#pragma once

#include "ops/core/view.h"

// One access is left for spilled arguments.
enum { CM_MAX_USER_ARRAYS = CM_MAX_ACCESSES - 1 };

typedef struct {
    cm_device *device;
    const char *name, *source, *digest; // as cm_launch_begin and cm_define_source take them
    cm_tier tier;
    uint32_t written; // a bit for each array
} cm_user_kernel;

typedef struct {
    int count, word_count;
    const cm_view *arrays[CM_MAX_USER_ARRAYS];
    const void *words; // the scalars
} cm_user_arguments;

// All that a source may assume about an array.
typedef struct {
    uint8_t dtype;
    uint8_t rank;       // the dimensions that its strides need, or 0 if it is contiguous
    uint8_t is_scalar;  // it has no axes
    uint8_t is_aliased; // it may share elements with another of the arrays
} cm_user_layout;

void cm_user_layouts(const cm_user_arguments *arguments, cm_user_layout *out_layouts);

// `cost` is one thread's. Both block.
cm_status cm_user_kernel_compile(const cm_user_kernel *kernel, const cm_user_arguments *arguments);
cm_status cm_user_kernel_run(const cm_user_kernel *kernel, const cm_user_arguments *arguments,
                             int threads, double cost);
