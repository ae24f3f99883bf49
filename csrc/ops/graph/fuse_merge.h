// Making one step of two.
#pragma once

#include "ops/graph/trace_step.h"

// The most steps that may each compute a result again, and the most views of it in one step.
enum { CM_MAX_MERGED_READS = 4 };

// A new step that does what `reader` does, but computes what it reads of the producer's result.
// `reader` is an expression. `*out_step` is NULL where no kernel can do that, or it would be
// slower. `shared` says that other steps compute the result too.
cm_status cm_merge_steps(const char *name, const cm_step *producer, const cm_step *reader,
                         bool shared, cm_step **out_step);
