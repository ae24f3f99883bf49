// The defines and arguments of shaders/train/losses.glsl.
#pragma once

#include "ops/core/layout.h"
#include "ops/train/train.h"

cm_status cm_check_objective(const cm_objective *objective, int64_t rows, int64_t outputs);
// The largest offset that a kernel forms in its views.
int64_t cm_objective_span(const cm_objective *objective);
// It must be the first argument.
void cm_pass_objective(cm_launch *launch, bool wide, const cm_objective *objective,
                       cm_activation activation, int64_t outputs);

static inline void cm_pass_float(cm_launch *launch, double value) {
    union {
        float value;
        uint32_t bits;
    } both = {(float)value};
    cm_pass_u32(launch, both.bits);
}
