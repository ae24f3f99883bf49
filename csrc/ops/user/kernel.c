#include "ops/user/kernel.h"

#include <string.h>

#include "ops/core/layout.h"

// Every Vulkan device runs a workgroup of 128, and every subgroup size divides it. On cooperative
// matrices each subgroup needs shared memory, and none may have to wait for another.
static int workgroup_size(const cm_user_kernel *kernel) {
    return kernel->tier == CM_TIER_COOPMAT ? cm_device_describe(kernel->device)->subgroup_size
                                           : 128;
}

static void flatten(const cm_view *view, cm_layout *out_layout) {
    cm_layout_begin(out_layout, 1);
    if (cm_view_is_contiguous(view) || cm_shape_size(&view->shape) == 0) return;
    for (int axis = 0; axis < view->shape.ndim; axis++)
        cm_layout_add(out_layout, view->shape.dims[axis], &view->strides[axis]);
}

void cm_user_layouts(const cm_user_arguments *arguments, cm_user_layout *out_layouts) {
    for (int i = 0; i < arguments->count; i++) {
        const cm_view *view = arguments->arrays[i];
        cm_layout layout;
        flatten(view, &layout);
        out_layouts[i] = (cm_user_layout){.dtype = (uint8_t)view->dtype,
                                          .rank = (uint8_t)layout.rank,
                                          .is_scalar = view->shape.ndim == 0};
        for (int other = 0; other < i; other++)
            if (cm_views_overlap(view, arguments->arrays[other]))
                out_layouts[i].is_aliased = out_layouts[other].is_aliased = true;
    }
}

// The `Arguments` of shaders/user/kernel.comp.
static cm_status describe(const cm_user_kernel *kernel, const cm_user_arguments *arguments,
                          int threads, cm_launch *launch) {
    cm_launch_begin(launch, kernel->device, "user/kernel.comp", kernel->name, kernel->tier,
                    workgroup_size(kernel));
    cm_define_source(launch, kernel->source, kernel->digest);
    for (int i = 0; i < arguments->count; i++) {
        const cm_view *view = arguments->arrays[i];
        if (cm_shape_size(&view->shape) > INT32_MAX || cm_view_span(view) >= INT32_MAX)
            return cm_fail(CM_BAD_VALUE,
                           "%s: the array of shape %s reaches past %d elements: pass it in parts",
                           kernel->name, cm_format_shape(&view->shape).text, INT32_MAX);
        if (kernel->written >> i & 1) {
            CM_TRY(cm_require_writable(view));
            cm_pass_output(launch, view->buffer, cm_view_byte_offset(view));
        } else {
            cm_pass_input(launch, view->buffer, cm_view_byte_offset(view));
        }
    }
    cm_pass_check_record(launch);
    cm_pass_u32(launch, (uint32_t)threads);
    int words = arguments->word_count;
    for (int i = 0; i < arguments->count; i++) {
        cm_layout layout;
        flatten(arguments->arrays[i], &layout);
        cm_pass_u32(launch, (uint32_t)cm_shape_size(&arguments->arrays[i]->shape));
        cm_pass_layout(launch, false, &layout);
        words += 1 + 2 * layout.rank;
    }
    for (int i = 0; i < arguments->word_count; i++) {
        uint32_t word;
        memcpy(&word, (const char *)arguments->words + i * sizeof word, sizeof word);
        cm_pass_u32(launch, word);
    }
    cm_define(launch, "ARRAYS", arguments->count);
    cm_define(launch, "WORDS", words);
    cm_define(launch, "HAS_FLOAT_ATOMICS", cm_device_describe(kernel->device)->float_atomics);
    return CM_OK;
}

cm_status cm_user_kernel_compile(const cm_user_kernel *kernel, const cm_user_arguments *arguments) {
    cm_launch launch;
    CM_TRY(describe(kernel, arguments, 0, &launch));
    return cm_launch_compile(&launch, NULL);
}

cm_status cm_user_kernel_run(const cm_user_kernel *kernel, const cm_user_arguments *arguments,
                             int threads, double cost) {
    cm_launch launch;
    CM_TRY(describe(kernel, arguments, threads, &launch));
    return cm_launch_run(&launch, CM_CEIL_DIV((int64_t)threads, launch.workgroup_size),
                         cost * threads);
}
