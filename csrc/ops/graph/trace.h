// Tracing: operations are noted in place of being run, then fused and compiled into a graph that
// can be replayed on other arrays. Every operation works unchanged, on views of placeholders.
#pragma once

#include "gpu/program.h"
#include "ops/expression/evaluate.h"
#include "ops/matmul/matmul.h"

typedef struct cm_trace cm_trace;
typedef struct cm_graph cm_graph;

// Starts tracing the calling thread, which must not be tracing already. `out_stand_ins` are new
// views that stand for the inputs. `name` is what a profile calls fused kernels; it must stay
// valid for good.
cm_status cm_trace_begin(const char *name, const cm_view *const *inputs, int count,
                         cm_view *out_stand_ins, cm_trace **out_trace);
// Either call ends and frees the trace. The first blocks to compile.
cm_status cm_trace_finish(cm_trace *trace, const cm_view *const *outputs, int count,
                          cm_graph **out_graph);
void cm_trace_abandon(cm_trace *trace);

bool cm_tracing(void);
// Notes a call of cm_evaluate_reductions, or with `factors` one of cm_multiply or cm_slide.
cm_status cm_trace_expression(const char *name, const cm_expression *expression,
                              const cm_shape *shape, uint64_t axes, const cm_factors *factors,
                              const cm_view *out);
// Notes what the last launch scatters, so that the kernel before it may do that instead.
cm_status cm_trace_scatter(const cm_scatter_views *scatter);

// Inputs fit a graph if their dtypes, shapes, strides, devices and these remainders are the same.
int64_t cm_misalignment(const cm_view *view);

bool cm_graph_writes(const cm_graph *graph, int input);
// Whether it writes anything but its outputs.
bool cm_graph_has_effects(const cm_graph *graph);
// Gives new views of the outputs. It does nothing, and clears `*out_ran`, if the graph writes
// memory that it would also see under another name. Blocks.
cm_status cm_graph_run(const cm_graph *graph, const cm_view *const *inputs,
                       const cm_run_options *options, cm_view *out_views, bool *out_ran);
// Accepts NULL.
void cm_graph_destroy(cm_graph *graph);
