// Reading and writing at the positions that an integer array holds. They count along the first
// axis of `array`, from its end if negative, and broadcast with its other axes.
#pragma once

#include "ops/view.h"

// result[p] = array[positions[p], p], or 0 for a position out of range. With `clips`, any
// position that is negative or too large reads the nearer end.
cm_status cm_gather(const cm_view *array, const cm_view *positions, bool clips, cm_view *out_view);

// array[positions[p], p] = values[p], but for positions out of range. Where two write the same
// element, their values must agree. `values` has the array's dtype; the views may overlap.
cm_status cm_scatter(const cm_view *array, const cm_view *positions, const cm_view *values);
