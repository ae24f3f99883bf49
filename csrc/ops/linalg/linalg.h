// Launches the kernels of shaders/linalg, which all take the arguments of matrices.glsl. The
// blocked algorithms around them are in coopml/linalg.
#pragma once

#include "ops/core/view.h"

enum { CM_MAX_LINALG_OPERANDS = 5, CM_LINALG_NUMBERS = 3 };

typedef struct {
    // Batches of matrices, with three axes each and one dtype.
    const cm_view *operands[CM_MAX_LINALG_OPERANDS];
    int operand_count;
    int input_count; // the first operands, which the kernel only reads
    int team;        // the threads that share a task
    int64_t tasks;
    int numbers[CM_LINALG_NUMBERS];
    double cost;
} cm_linalg_work;

// Runs a launch that has been begun, and given the kernel's own defines.
cm_status cm_linalg_run(cm_launch *launch, const cm_linalg_work *work);
