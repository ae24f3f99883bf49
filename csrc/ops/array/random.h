// Random numbers, from a counter-based generator whose state stays on the device.
#pragma once

#include "ops/core/view.h"

typedef enum { CM_UNIFORM, CM_NORMAL, CM_INTEGERS } cm_distribution;

// Makes a new view, and advances the state: four uint32 words, a key and a count of draws.
// Integers are `low` plus up to `span`, and wrap to the dtype. The others need a float dtype.
cm_status cm_draw(const cm_view *state, cm_distribution distribution, uint64_t low, uint64_t span,
                  cm_dtype dtype, const cm_shape *shape, cm_view *out_view);
