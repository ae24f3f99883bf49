// Reading and writing at the positions that an integer array holds. They count along the first
// axis of `array`, from its end if negative, and broadcast with its other axes.
#pragma once

#include "ops/core/view.h"

// result[p] = array[positions[p], p], or 0 for a position out of range. With `clips`, any
// position that is negative or too large reads the nearer end.
cm_status cm_gather(const cm_view *array, const cm_view *positions, bool clips, cm_view *out_view);

// array[positions[p], p] = values[p], but for positions out of range. Where two write the same
// element, their values must agree. `values` has the array's dtype; the views may overlap.
cm_status cm_scatter(const cm_view *array, const cm_view *positions, const cm_view *values);

// Sums each run of a matrix's rows into its first row, and leaves the others undefined. For each
// row, `starts` and `ends` have the bounds of its run. All are row-major, and on one device.
cm_status cm_sum_runs(const cm_view *values, const cm_view *starts, const cm_view *ends);

// A check, as gpu.h describes them, that integers are from `low`, at most 0, up to `end`. A failure
// has this kind, and twice this detail plus 1 if the integers are signed.
typedef struct {
    const cm_view *values;
    int64_t low, end;
    uint32_t kind, detail;
    const cm_view *dependents[2]; // what is wrong if it fails; the second may be NULL
} cm_range_check;

cm_status cm_check_range(const cm_range_check *check);
