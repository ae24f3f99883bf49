// Known answers for the kernels that a driver may miscompile although its tier's product is right.
#pragma once

#include "ops/core/view.h"

typedef enum {
    CM_TEST_ATTENTION,
    CM_TEST_WARPGROUP_ATTENTION,
    CM_TEST_ATTENTION_GRADIENT,
    CM_TEST_STAGED_NETWORK,
    CM_TEST_QUAD_NETWORK,
    CM_TEST_VECTOR_NETWORK,
} cm_kernel_test;

// Runs a test, aside and capped to its kernel's tier, unless it has passed before on this driver or
// failed in this process. A failure is a warning. Blocks on first use.
cm_status cm_self_test(cm_device *device, cm_kernel_test test,
                       cm_status (*run)(cm_device *device, cm_kernel_test test), bool *out_works);

// ---- For the tests themselves ----

// An integer from -3 to 3, and a new float16 matrix of them, by row-major position.
int cm_pattern(int position);
cm_status cm_upload_pattern(cm_device *device, int rows, int columns, cm_view *out_view);

// CM_FAILED unless a row-major view of float16 or float32 is close to these values.
cm_status cm_compare_known(const cm_view *view, const float *expected);
