// Merges two operations of a trace into one.
#pragma once

#include "ops/graph/trace_op.h"

// The most operations that may each compute a result again, and the most views of it in one
// operation.
enum { CM_MAX_MERGED_READS = 4 };

// A new operation that does what `reader` does, but computes what it reads of the producer's
// result.
// `reader` is an expression. `*out_op` is NULL where no kernel can do that, or it would be
// slower. `shared` says that other operations compute the result too.
cm_status cm_merge_ops(const char *name, const cm_trace_op *producer, const cm_trace_op *reader,
                       bool shared, cm_trace_op **out_op);
