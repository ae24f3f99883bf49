// The passes of shaders/array/scan.comp.
#include "ops/array/scan.h"

#include "ops/expression/evaluate.h"
#include "ops/expression/loop.h"

enum {
    RUN = 16, // the elements that a thread takes at once
    GROUPS_PER_UNIT = 32,
    LONGEST_UNSPLIT = 4, // rounds; so few are quicker than two more launches
};

typedef struct {
    cm_loop loop;
    cm_op combine;
    int threads, team;
    int64_t rows, rounds, splits; // a team scans one split, in this many rounds
} pass;

static void plan_pass(pass *plan, const cm_expression *terms, int axis, const cm_view *out) {
    cm_loop *loop = &plan->loop;
    cm_loop_begin_reductions(loop, terms, &out->shape, (uint64_t)1 << axis, out);
    cm_loop_vectorise(loop, loop->kept_rank, loop->leader, loop->along_rows ? CM_MAX_LANES : 1);
    plan->rows = cm_loop_count(loop, 0, loop->kept_rank);
    plan->threads = cm_streaming_threads(out->device);
    int64_t runs = CM_CEIL_DIV(loop->lane_length, RUN);
    // Across rows, a subgroup's worth of them keeps the reads together.
    int largest = plan->threads / (loop->along_rows ? 1 : plan->rows > 4 ? 32 : 4);
    // Sizes go up fourfold, so that there are few kernels.
    plan->team = 1;
    while (plan->team < largest && plan->team < runs) plan->team = CM_MIN(4 * plan->team, largest);

    int64_t groups = CM_CEIL_DIV(plan->rows, plan->threads / plan->team);
    int64_t wanted = (int64_t)GROUPS_PER_UNIT * cm_device_describe(out->device)->compute_units;
    int64_t rounds = CM_CEIL_DIV(runs, plan->team);
    bool splits = rounds > LONGEST_UNSPLIT && 8 * groups < wanted;
    plan->rounds = splits ? CM_CEIL_DIV(rounds, CM_CEIL_DIV(wanted, groups)) : rounds;
    plan->splits = CM_CEIL_DIV(rounds, plan->rounds);
}

// `totals` has a value for each split of each row. It is either written, or read once scanned.
static cm_status launch_pass(const char *name, pass *plan, cm_buffer *totals, bool writes_totals) {
    cm_loop *loop = &plan->loop;
    const cm_expression *terms = loop->expression;
    cm_launch launch;
    cm_launch_begin(&launch, loop->views[loop->out]->device, "array/scan.comp", name,
                    CM_TIER_PORTABLE, plan->threads);
    cm_define_text(&launch, "COMBINE", cm_ops[plan->combine].function);
    cm_define_text(&launch, "TERM_T", cm_dtypes[cm_expression_dtype(terms)].tag);
    cm_define(&launch, "TEAM", plan->team);
    cm_define(&launch, "ITEMS", RUN / loop->lanes);
    cm_define(&launch, "ALONG_ROWS", loop->along_rows);
    cm_define(&launch, "WRITES_TOTALS", writes_totals);
    CM_TRY(cm_loop_pass(loop, &launch, 0));
    cm_loop_define_result(loop, &launch, false);
    int64_t groups = CM_CEIL_DIV(plan->rows, plan->threads / plan->team) * plan->splits;
    cm_pass_index(&launch, loop->wide, plan->rows);
    const int64_t counts[] = {plan->rounds, plan->splits, groups};
    for (int i = 0; i < CM_COUNT(counts); i++) cm_pass_u32(&launch, (uint32_t)counts[i]);
    (writes_totals ? cm_pass_output : cm_pass_input)(&launch, totals, 0);
    return cm_launch_run(&launch, groups, cm_loop_cost(loop));
}

// NOLINTNEXTLINE(misc-no-recursion): each pass shortens the rows at least sixteenfold
static cm_status scan_into(const char *name, cm_op combine, const cm_expression *terms, int axis,
                           const cm_view *out) {
    if (cm_shape_size(&out->shape) == 0) return CM_OK;
    pass plan = {.combine = combine};
    plan_pass(&plan, terms, axis, out);
    if (plan.splits == 1) return launch_pass(name, &plan, NULL, false);

    cm_view totals;
    cm_shape shape = {2, {plan.rows, plan.splits}};
    CM_TRY(cm_view_create(out->device, cm_expression_dtype(terms), &shape, &totals));
    cm_expression read;
    cm_expression_begin(&read);
    cm_expression_read(&read, cm_input_of(&totals));
    cm_status status = launch_pass(name, &plan, totals.buffer, true);
    if (status == CM_OK) status = scan_into(name, combine, &read, 1, &totals);
    if (status == CM_OK) status = launch_pass(name, &plan, totals.buffer, false);
    cm_buffer_release(totals.buffer);
    return status;
}

cm_status cm_scan(const cm_reduction *reduction, const cm_view *view, int axis,
                  const cm_dtype *dtype, bool initial, cm_view *out_view) {
    if (reduction->rule != CM_WIDENS_INTEGERS && (reduction->rule != CM_KEEPS_DTYPE || initial))
        return cm_fail(CM_BAD_VALUE, "%s has no such cumulative form", reduction->name);
    cm_expression terms;
    cm_dtype result = cm_express_terms(reduction, view, dtype, &terms);
    cm_shape shape = view->shape;
    shape.dims[axis] += initial;
    CM_TRY(cm_view_create(view->device, result, &shape, out_view));

    cm_view part = *out_view;
    if (initial) {
        cm_expression start;
        cm_expression_begin(&start);
        cm_expression_number(&start, reduction->combine == CM_OP_MULTIPLY, result);
        part.shape.dims[axis] = 1;
        CM_TRY(cm_keep_if_ok(cm_evaluate("fill", &start, &part), out_view));
        part.shape = view->shape;
        part.offset = part.strides[axis];
    }
    return cm_keep_if_ok(scan_into("scan", reduction->combine, &terms, axis, &part), out_view);
}
