// Cumulative operations. The order of their terms is fixed, so results are repeatable.
#pragma once

#include "ops/array/reduce.h"

// The reduction of each prefix along an axis, in a new view. `dtype` may be NULL. With `initial`,
// the empty prefix comes first.
cm_status cm_scan(const cm_reduction *reduction, const cm_view *view, int axis,
                  const cm_dtype *dtype, bool initial, cm_view *out_view);
