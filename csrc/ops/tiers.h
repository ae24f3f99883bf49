// Which tiers an operation may be planned on.
#pragma once

#include "gpu/gpu.h"

// Opens the device and tests its tiers, once. A tier that fails is dropped with a warning. Every
// other call in csrc/ops needs a prepared device. Blocks.
cm_status cm_prepare_device(cm_device *device);

// A bit for each tier that passed.
unsigned cm_working_tiers(const cm_device *device);
// Those of them that the calling thread's cap allows.
unsigned cm_allowed_tiers(const cm_device *device);

// Sets the calling thread's cap, and returns the one before.
cm_tier cm_swap_max_tier(cm_tier tier);

// The subgroup-scope shape to use for these dtypes, or NULL if the device has none.
const cm_matrix_shape *cm_find_matrix_shape(const cm_device *device, cm_dtype operand,
                                            cm_dtype accumulator);
bool cm_has_matrix_shape(const cm_device *device, cm_matrix_shape shape);

// MMA_M, MMA_N and MMA_K.
void cm_define_matrix_shape(cm_launch *launch, const cm_matrix_shape *shape);
