#include "ops/array/random.h"

#include "ops/core/promotion.h"
#include "ops/expression/loop.h"

enum { ADVANCE = CM_INTEGERS + 1 }; // as in shaders/array/random.comp

static cm_status launch_draw(const cm_view *state, int task, uint64_t low, uint64_t span,
                             const cm_view *out) {
    int threads = cm_streaming_threads(out->device);
    int lanes = task == CM_INTEGERS ? 1 : cm_dtypes[out->dtype].size == 8 ? 2 : 4;
    int64_t count = cm_shape_size(&out->shape);
    cm_launch launch;
    cm_launch_begin(&launch, out->device, "array/random.comp", "random", CM_TIER_PORTABLE, threads);
    cm_define(&launch, "TASK", task);
    cm_define(&launch, "LANES", lanes);
    cm_define_text(&launch, "OUT_T", cm_dtypes[out->dtype].tag);
    cm_pass_input(&launch, state->buffer, cm_view_byte_offset(state));
    cm_pass_output(&launch, out->buffer, cm_view_byte_offset(out));
    cm_pass_u64(&launch, low);
    cm_pass_u64(&launch, span);
    bool wide;
    CM_TRY(cm_choose_index(&launch, count, &wide));
    cm_pass_index(&launch, wide, count);
    return cm_launch_run(&launch, CM_CEIL_DIV(count, (int64_t)threads * lanes),
                         64.0 * cm_dtypes[out->dtype].size * (double)count);
}

cm_status cm_draw(const cm_view *state, cm_distribution distribution, uint64_t low, uint64_t span,
                  cm_dtype dtype, const cm_shape *shape, cm_view *out_view) {
    if (state->dtype != CM_UINT32 || cm_shape_size(&state->shape) != 4 || state->offset != 0 ||
        !cm_view_is_contiguous(state))
        return cm_fail(CM_BAD_VALUE, "a generator's state is four uint32 words");
    if (cm_is_float(dtype) == (distribution == CM_INTEGERS))
        return cm_fail(CM_BAD_TYPE, "random %s cannot have dtype %s",
                       distribution == CM_INTEGERS ? "integers" : "floats", cm_dtypes[dtype].name);
    CM_TRY(cm_view_create(state->device, dtype, shape, out_view));
    cm_status status = launch_draw(state, (int)distribution, low, span, out_view);
    if (status == CM_OK) status = launch_draw(state, ADVANCE, 0, 0, state);
    return cm_keep_if_ok(status, out_view);
}
