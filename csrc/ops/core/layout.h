// The loop nest that a kernel walks: one shape, and strides for each operand, with as few
// dimensions as the strides allow.
#pragma once

#include "ops/core/view.h"

enum { CM_MAX_OPERANDS = 12 };

typedef struct {
    int operands, rank;
    int fixed; // dimensions before this one are not merged with later ones
    int64_t shape[CM_MAX_DIMS + 2];
    int64_t strides[CM_MAX_DIMS + 2][CM_MAX_OPERANDS];
} cm_layout;

static inline void cm_layout_begin(cm_layout *layout, int operands) {
    layout->operands = operands;
    layout->rank = layout->fixed = 0;
}

// Adds an inner dimension. It is dropped if its length is 1, and merged if it continues the last.
void cm_layout_add(cm_layout *layout, int64_t length, const int64_t *strides);
// The same for one axis of `shape`, to which the views are broadcast. A NULL view has no strides.
void cm_layout_add_axis(cm_layout *layout, const cm_shape *shape, int axis,
                        const cm_view *const *views);
// Ends a group of dimensions. An empty group gets one of length 1.
void cm_layout_end_group(cm_layout *layout);

void cm_layout_swap(cm_layout *layout, int first, int second);

// True if the operand's strides in the first `rank` dimensions are multiples of `elements`.
bool cm_layout_is_aligned(const cm_layout *layout, int operand, int rank, int64_t elements);

// Offsets and counts are 32 bits wide in a kernel, unless they may reach `largest`.
cm_status cm_choose_index(cm_launch *launch, int64_t largest, bool *out_wide);
void cm_pass_index(cm_launch *launch, bool wide, int64_t value);
// Passes shape[rank] and strides[operands][rank].
void cm_pass_layout(cm_launch *launch, bool wide, const cm_layout *layout);

// NULL passes a null address.
static inline void cm_pass_view(cm_launch *launch, const cm_view *view, bool written) {
    (written ? cm_pass_output : cm_pass_input)(launch, view ? view->buffer : NULL,
                                               view ? cm_view_byte_offset(view) : 0);
}
