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

// Disables a tier with a warning, for the rest of the process.
void cm_drop_tier(const cm_device *device, cm_tier tier, const char *reason);

// Only a self-test's pass is stored, under its name.
bool cm_passed_before(const cm_device *device, const char *name);
void cm_note_pass(const cm_device *device, const char *name);
// Whether a self-test's failure is its kernel's fault.
bool cm_is_verdict(cm_status status);

// The packed matmul kernel assumes that a fragment's layout is the same in every kernel, so it has
// a self-test of its own, on first use. Blocks.
cm_status cm_test_packing(cm_device *device, bool *out_works);
// Beside the tiers' bits, these rule that kernel out, or all others.
enum { CM_ONLY_PACKING = 1 << CM_TIER_COUNT, CM_NO_PACKING = CM_ONLY_PACKING << 1 };

// Sets the calling thread's cap, and returns the one before.
cm_tier cm_swap_max_tier(cm_tier tier);

// The subgroup-scope shape to use for these dtypes, or NULL if the device has none.
const cm_matrix_shape *cm_find_matrix_shape(const cm_device *device, cm_dtype operand,
                                            cm_dtype accumulator);
bool cm_has_matrix_shape(const cm_device *device, cm_matrix_shape shape);

// Defines MMA_M, MMA_N and MMA_K.
void cm_define_matrix_shape(cm_launch *launch, const cm_matrix_shape *shape);
