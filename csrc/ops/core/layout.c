#include "ops/core/layout.h"

// Leaves room for a kernel's tiles to reach past the end.
enum { LARGEST_NARROW_INDEX = INT32_MAX - (1 << 24) };

void cm_layout_add(cm_layout *layout, int64_t length, const int64_t *strides) {
    if (length == 1) return;
    bool merges = layout->rank > layout->fixed;
    for (int i = 0; i < layout->operands && merges; i++)
        merges = layout->strides[layout->rank - 1][i] == strides[i] * length;
    if (!merges) layout->shape[layout->rank++] = 1;
    layout->shape[layout->rank - 1] *= length;
    for (int i = 0; i < layout->operands; i++) layout->strides[layout->rank - 1][i] = strides[i];
}

void cm_layout_add_axis(cm_layout *layout, const cm_shape *shape, int axis,
                        const cm_view *const *views) {
    int64_t strides[CM_MAX_OPERANDS];
    for (int i = 0; i < layout->operands; i++)
        strides[i] = views[i] ? cm_broadcast_stride(views[i], shape->ndim, axis) : 0;
    cm_layout_add(layout, shape->dims[axis], strides);
}

void cm_layout_end_group(cm_layout *layout) {
    if (layout->rank == layout->fixed) {
        layout->shape[layout->rank] = 1;
        for (int i = 0; i < layout->operands; i++) layout->strides[layout->rank][i] = 0;
        layout->rank++;
    }
    layout->fixed = layout->rank;
}

void cm_layout_swap(cm_layout *layout, int first, int second) {
    cm_swap(&layout->shape[first], &layout->shape[second]);
    for (int i = 0; i < layout->operands; i++)
        cm_swap(&layout->strides[first][i], &layout->strides[second][i]);
}

bool cm_layout_is_aligned(const cm_layout *layout, int operand, int rank, int64_t elements) {
    for (int d = 0; d < rank; d++)
        if (layout->strides[d][operand] % elements != 0) return false;
    return true;
}

cm_status cm_choose_index(cm_launch *launch, int64_t largest, bool *out_wide) {
    *out_wide = largest > LARGEST_NARROW_INDEX || cm_debug_option("wide_index", 0);
    if (!*out_wide) return CM_OK;
    const cm_device_info *info = cm_device_describe(launch->device);
    if (!info->int64)
        return cm_fail(CM_BAD_VALUE, "%s: %s has no int64 arithmetic, so arrays end at %d elements",
                       launch->name, info->name, LARGEST_NARROW_INDEX);
    cm_define(launch, "WIDE_INDEX", 1);
    return CM_OK;
}

void cm_pass_index(cm_launch *launch, bool wide, int64_t value) {
    if (wide)
        cm_pass_u64(launch, (uint64_t)value);
    else
        cm_pass_u32(launch, (uint32_t)value);
}

void cm_pass_layout(cm_launch *launch, bool wide, const cm_layout *layout) {
    for (int d = 0; d < layout->rank; d++) cm_pass_index(launch, wide, layout->shape[d]);
    for (int i = 0; i < layout->operands; i++)
        for (int d = 0; d < layout->rank; d++) cm_pass_index(launch, wide, layout->strides[d][i]);
}
