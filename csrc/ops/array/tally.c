#include "ops/array/tally.h"

#include "ops/core/promotion.h"
#include "ops/expression/loop.h"

enum {
    ITEMS = 8,          // loads that a thread has in flight
    LEAST_WORDS = 4096, // of shared memory: every device has these
    MOST_WORDS = 12288,
    LONG_SPAN = 32768, // keys for a workgroup, when there are enough to fill the device
    KEYS_PER_BIN = 8,  // in a span, so that adding its bins to the totals costs little
    GROUPS_PER_UNIT = 8,
};

bool cm_can_tally(const cm_device *device, cm_dtype dtype) {
    if (dtype == CM_FLOAT32) return cm_device_describe(device)->float_atomics;
    return dtype == CM_INT32 || dtype == CM_UINT32 || dtype == CM_INT64 || dtype == CM_UINT64;
}

static bool is_valid(const cm_tally *tally) {
    const cm_view *totals = tally->totals, *keys = tally->keys, *weights = tally->weights;
    if (totals->shape.ndim != 1 || keys->shape.ndim != 1 || !cm_view_is_contiguous(totals) ||
        !cm_can_tally(totals->device, totals->dtype))
        return false;
    if (weights ? weights->dtype != totals->dtype || !cm_shapes_equal(&weights->shape, &keys->shape)
                : cm_is_float(totals->dtype))
        return false;
    if (tally->stray && !cm_view_holds(tally->stray, keys->dtype, 1)) return false;
    return tally->edges ? cm_view_holds(tally->edges, keys->dtype, totals->shape.dims[0] + 1)
                        : keys->dtype != CM_BOOL && !cm_is_float(keys->dtype);
}

cm_status cm_run_tally(const cm_tally *tally) {
    if (!is_valid(tally)) return cm_fail(CM_BAD_VALUE, "tally: the operands do not match");
    const cm_view *totals = tally->totals, *keys = tally->keys, *weights = tally->weights;
    int64_t count = keys->shape.dims[0], bins = totals->shape.dims[0];
    if (count == 0 || bins == 0) return CM_OK;

    const cm_device_info *info = cm_device_describe(totals->device);
    int threads = cm_streaming_threads(totals->device), size = cm_dtypes[totals->dtype].size;
    int64_t words = weights ? bins * (size / 4) : bins;
    int shared = words <= LEAST_WORDS ? LEAST_WORDS : MOST_WORDS;
    if (words > shared || 4 * shared > info->max_shared_memory) shared = 0;
    int64_t tile = (int64_t)threads * ITEMS, span = tile;
    if (shared) {
        int64_t even = count / ((int64_t)GROUPS_PER_UNIT * info->compute_units);
        span = CM_CEIL_DIV(CM_MAX(CM_MIN(even, LONG_SPAN), KEYS_PER_BIN * bins), tile) * tile;
    }

    cm_launch launch;
    cm_launch_begin(&launch, totals->device, "array/tally.comp", "tally", CM_TIER_PORTABLE,
                    threads);
    cm_define_text(&launch, "KEY_T", cm_dtypes[keys->dtype].tag);
    cm_define(&launch, "HAS_EDGES", tally->edges != NULL);
    cm_define(&launch, "WEIGHTED", weights != NULL);
    cm_define(&launch, "FLOATS", cm_is_float(totals->dtype));
    cm_define(&launch, "TOTAL_SIZE", size);
    cm_define(&launch, "REPORTS", tally->stray != NULL);
    cm_define(&launch, "SHARED_WORDS", shared);
    cm_define(&launch, "ITEMS", ITEMS);
    int64_t reach = CM_MAX(cm_view_span(keys), weights ? cm_view_span(weights) : 0);
    bool wide;
    CM_TRY(cm_choose_index(&launch, CM_MAX(reach, CM_MAX(count, bins + 1)), &wide));
    cm_pass_view(&launch, totals, true);
    cm_pass_view(&launch, keys, false);
    cm_pass_view(&launch, weights, false);
    cm_pass_view(&launch, tally->edges, false);
    cm_pass_view(&launch, tally->stray, true);
    cm_pass_index(&launch, wide, count);
    cm_pass_index(&launch, wide, span);
    cm_pass_index(&launch, wide, bins);
    cm_pass_index(&launch, wide, keys->strides[0]);
    cm_pass_index(&launch, wide, weights ? weights->strides[0] : 0);
    // An atomic outside shared memory costs a whole line.
    return cm_launch_run(&launch, CM_CEIL_DIV(count, span),
                         (shared ? 16 : 64) * CM_COST_OF_BYTE * (double)count);
}
