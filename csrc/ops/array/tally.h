// Counting keys by bin, or adding up their weights, with atomic additions.
#pragma once

#include "ops/core/view.h"

// All are vectors on one device, and none overlaps `totals`. The last three may be NULL.
typedef struct {
    const cm_view *totals;  // contiguous; zeros, unless there are weights
    const cm_view *keys;    // positions as in index.h, or with `edges`, values of their dtype
    const cm_view *weights; // one for each key, of the totals' dtype
    const cm_view *edges;   // contiguous and ascending; the last bin includes its upper edge
    const cm_view *stray;   // one key, which a position that is out of range overwrites
} cm_tally;

// Whether totals can have this dtype. Sums of floats depend on the order of the threads.
bool cm_can_tally(const cm_device *device, cm_dtype dtype);

// A key outside all bins adds nothing.
cm_status cm_run_tally(const cm_tally *tally);
