// Banks: a network for each row, chosen by its id.
#pragma once

#include "ops/mlp/group.h"
#include "ops/mlp/mlp.h"

// The families' members take the slots in turn, and `ids` counts them all. They are fused, and
// agree in their device, dtype, inputs and outputs. `x` is (rows, in), of any dtype. The new view
// is (rows, out), with NaN in the rows of bad ids.
cm_status cm_bank_run(const cm_network *const *families, int count, const cm_ids *ids,
                      const cm_view *x, cm_view *out_view);
