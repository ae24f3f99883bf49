// Sorting and searching, in NumPy's order: NaN is the largest value, and -0 equals 0.
#pragma once

#include "ops/core/view.h"

// Sorts along the last axis, keeping equal elements in their order, and gives the first `keep` of
// each row in new views. Either result may be NULL. Positions have the default integer dtype.
cm_status cm_sort(const cm_view *view, bool descending, int64_t keep, cm_view *out_values,
                  cm_view *out_positions);

// For each needle, how many elements of a sorted vector of its dtype are less, or with `right`,
// not greater.
cm_status cm_search(const cm_view *haystack, const cm_view *needles, bool right, cm_view *out_view);
