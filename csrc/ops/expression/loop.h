// How a kernel walks the views of an expression and its result: see shaders/expression/loop.glsl.
#pragma once

#include "ops/expression/expression.h"

// How a thread reaches its lanes of an operand.
typedef enum { CM_REPEATED, CM_CONTIGUOUS, CM_STRIDED } cm_lane_access;

typedef struct {
    const cm_expression *expression;
    const cm_view *views[CM_MAX_OPERANDS]; // the inputs, then the result
    int out;
    cm_layout layout;
    int lanes, lane_dim;
    int64_t lane_length; // the elements along that dimension; the layout counts groups of lanes
    int accesses[CM_MAX_OPERANDS];
    bool wide;

    // For reductions. The dimensions from `kept_rank` on are reduced.
    int kept_rank;
    int leader;      // the operand with the most bytes to read
    bool along_rows; // it is closer together within a reduction than between two
} cm_loop;

// Starts a loop with one group of dimensions, in the result's order.
void cm_loop_begin(cm_loop *loop, const cm_expression *expression, const cm_view *out);
// Starts a loop with two groups, the kept axes and then the reduced ones, in the leader's order.
void cm_loop_begin_reductions(cm_loop *loop, const cm_expression *expression, const cm_shape *shape,
                              uint64_t axes, const cm_view *out);

// Gives a thread up to `most` adjacent elements of one dimension, if that is one access to the
// operand `leader`. Every loop needs this call.
void cm_loop_vectorise(cm_loop *loop, int dim, int leader, int most);
enum { CM_MAX_LANES = 8 };

// The product of the layout's lengths from `first` up to `end`.
int64_t cm_loop_count(const cm_loop *loop, int first, int end);

// Adds the defines and the first arguments. No count or offset of the kernel's own exceeds `reach`.
cm_status cm_loop_pass(cm_loop *loop, cm_launch *launch, int64_t reach);
// Defines NODES, which lead to the result, and RESULT_NODE.
void cm_loop_define_result(const cm_loop *loop, cm_launch *launch, bool given_reductions);

double cm_loop_cost(const cm_loop *loop);

// The workgroup size for kernels that stream through memory.
int cm_streaming_threads(const cm_device *device);
