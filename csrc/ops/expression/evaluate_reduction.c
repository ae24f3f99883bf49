// The passes of shaders/expression/reduce.comp.
#include "ops/expression/evaluate.h"
#include "ops/expression/loop.h"

enum {
    // Iterations of a thread's loop in one pass. The most also bounds the rounding error of a sum.
    FEWEST_ITERATIONS = 16,
    MOST_ITERATIONS = 256,
    GROUPS_PER_UNIT = 16,
    LOADS_IN_FLIGHT = 4,
    LONGEST_UNROLLED = 12, // nodes
};

// One kernel, which leaves `splits` partial results for each output.
typedef struct {
    cm_loop loop;
    int threads, team;
    int64_t outputs, terms, stretch, splits; // in groups of lanes
} pass;

static void lay_out(pass *plan, const cm_expression *expression, const cm_shape *shape,
                    uint64_t axes, const cm_view *out) {
    cm_loop *loop = &plan->loop;
    cm_loop_begin_reductions(loop, expression, shape, axes, out);
    cm_loop_vectorise(loop, (loop->along_rows ? loop->layout.rank : loop->kept_rank) - 1,
                      loop->leader, CM_MAX_LANES);
    plan->outputs = cm_loop_count(loop, 0, loop->kept_rank);
    plan->terms = cm_loop_count(loop, loop->kept_rank, loop->layout.rank);
}

static void share_out(pass *plan, const cm_device *device) {
    // Across rows, a subgroup's worth of outputs keeps the reads together.
    int teams = 1;
    while (!plan->loop.along_rows && teams < 32 && teams < plan->outputs) teams *= 2;
    plan->threads = cm_streaming_threads(device);
    plan->team = 1;
    while (plan->team * teams < plan->threads &&
           2 * (int64_t)LOADS_IN_FLIGHT * plan->team <= plan->terms)
        plan->team *= 2;

    int64_t groups = CM_CEIL_DIV(plan->outputs, plan->threads / plan->team);
    int64_t wanted = (int64_t)GROUPS_PER_UNIT * cm_device_describe(device)->compute_units;
    int64_t iterations =
        CM_CEIL_DIV(CM_CEIL_DIV(plan->terms, plan->team), CM_CEIL_DIV(wanted, groups));
    // A row that needs a second pass anyway may as well spread over all the compute units.
    bool spreads = plan->loop.along_rows && plan->terms > (int64_t)FEWEST_ITERATIONS * plan->team;
    iterations = CM_ROUND_UP(iterations, LOADS_IN_FLIGHT);
    iterations = CM_MIN(CM_MAX(iterations, spreads ? 1 : FEWEST_ITERATIONS), MOST_ITERATIONS);
    plan->stretch = iterations * plan->team;
    plan->splits = CM_CEIL_DIV(plan->terms, plan->stretch);
}

// `best` takes the terms at the positions that were found, and is laid out like the result.
static cm_status launch_pass(const char *name, pass *plan, int64_t split_stride, cm_buffer *best) {
    cm_loop *loop = &plan->loop;
    const cm_expression *expression = loop->expression;
    cm_device *device = loop->views[loop->out]->device;
    int reduction = cm_first_reduction(expression);
    const cm_node *node = &expression->nodes[reduction];
    bool unrolls =
        expression->node_count <= LONGEST_UNROLLED && cm_device_describe(device)->kind != CM_CPU;

    cm_launch launch;
    cm_launch_begin(&launch, device, "expression/reduce.comp", name, CM_TIER_PORTABLE,
                    plan->threads);
    cm_define_text(&launch, "COMBINE", node->function);
    cm_define_text(&launch, "TERM_T", cm_dtypes[expression->nodes[node->args[0]].dtype].tag);
    if (node->args[1] >= 0) cm_define_text(&launch, "POSITION_T", cm_dtypes[node->dtype].tag);
    cm_define(&launch, "KEPT_RANK", loop->kept_rank);
    cm_define(&launch, "UNROLL", unrolls ? LOADS_IN_FLIGHT : 1);
    CM_TRY(cm_loop_pass(loop, &launch, plan->splits * split_stride));
    cm_define_nodes(&launch, "TERM_NODES", expression, reduction, false, loop->accesses);
    cm_loop_define_result(loop, &launch, true);
    const int64_t sizes[] = {plan->outputs, plan->terms, plan->stretch, split_stride};
    for (int i = 0; i < CM_COUNT(sizes); i++) cm_pass_index(&launch, loop->wide, sizes[i]);
    cm_pass_u32(&launch, (uint32_t)plan->splits);
    cm_pass_u32(&launch, (uint32_t)plan->team);
    cm_pass_output(&launch, best, 0);
    int64_t groups = CM_CEIL_DIV(plan->outputs, plan->threads / plan->team) * plan->splits;
    return cm_launch_run(&launch, groups, cm_loop_cost(loop));
}

// Reduces the stretches into `partials`, along `axis`: the reduced values, and the best terms.
static cm_status reduce_stretches(const char *name, const pass *whole, const cm_shape *shape,
                                  uint64_t axes, int axis, const cm_view partials[2]) {
    const cm_expression *expression = whole->loop.expression;
    cm_expression terms;
    cm_expression_begin(&terms);
    cm_node_map map = cm_empty_node_map();
    cm_expression_copy(&terms, expression, cm_first_reduction(expression), &map);
    cm_view first = partials[0];
    first.shape.dims[axis] = 1;

    // Other operands may give other lanes, so the same number of splits needs another stretch.
    pass plan;
    lay_out(&plan, &terms, shape, axes, &first);
    share_out(&plan, first.device);
    plan.splits = whole->splits;
    plan.stretch = CM_ROUND_UP(CM_CEIL_DIV(plan.terms, plan.splits), plan.team);
    int *access = &plan.loop.accesses[plan.loop.out];
    if (*access == CM_CONTIGUOUS && first.strides[axis] % plan.loop.lanes != 0)
        *access = CM_STRIDED;
    return launch_pass(name, &plan, first.strides[axis], partials[1].buffer);
}

// NOLINTNEXTLINE(misc-no-recursion): each pass shortens the rows at least sixteenfold
cm_status cm_launch_reduction(const char *name, const cm_expression *expression,
                              const cm_shape *shape, uint64_t axes, const cm_view *out) {
    pass plan;
    lay_out(&plan, expression, shape, axes, out);
    share_out(&plan, out->device);
    if (plan.splits == 1) return launch_pass(name, &plan, 0, NULL);

    int reduction = cm_first_reduction(expression), axis = __builtin_ctzll(axes);
    const cm_node *node = &expression->nodes[reduction];
    bool finds = node->args[1] >= 0;
    cm_shape splits = out->shape;
    splits.dims[axis] = plan.splits;
    cm_view partials[2] = {0};
    cm_status status = cm_view_create(out->device, node->dtype, &splits, &partials[0]);
    if (status == CM_OK && finds)
        status = cm_view_create(out->device, expression->nodes[node->args[0]].dtype, &splits,
                                &partials[1]);
    if (status == CM_OK) status = reduce_stretches(name, &plan, shape, axes, axis, partials);
    if (status == CM_OK) {
        cm_expression rest;
        cm_expression_begin(&rest);
        int term = cm_expression_read(&rest, cm_input_of(&partials[finds]));
        int position = finds ? cm_expression_read(&rest, cm_input_of(&partials[0])) : -1;
        cm_node_map map = cm_empty_node_map();
        map.to[reduction] = cm_expression_reduce(&rest, (cm_op)node->source, term, position);
        cm_expression_copy(&rest, expression, expression->result, &map);
        status = cm_launch_reduction(name, &rest, &splits, axes, out);
    }
    cm_buffer_release(partials[0].buffer);
    cm_buffer_release(partials[1].buffer);
    return status;
}
