// The launch of shaders/expression/rows.comp.
#include "ops/expression/evaluate.h"
#include "ops/expression/loop.h"

enum {
    // What one thread holds of a row that is long enough.
    FEWEST_LOADS = 4,
    FEWEST_ELEMENTS = 16,
    MOST_ELEMENTS = 32,
    SMALLEST_TEAM = 8, // unless the row has fewer loads; it keeps them together
    LARGEST_TEAM = 1024,
    FEWEST_THREADS = 128,
    // Up to here, saving launches matters more than the order of the reads.
    SMALL_ARRAY = 1 << 16,
};

static bool finds_position(const cm_expression *expression) {
    for (int n = 0; n < expression->node_count; n++)
        if (expression->nodes[n].kind == CM_NODE_REDUCE && expression->nodes[n].args[1] >= 0)
            return true;
    return false;
}

cm_status cm_launch_rows(const char *name, const cm_expression *expression, const cm_shape *shape,
                         uint64_t axes, const cm_view *out, bool *out_launched) {
    cm_loop loop;
    cm_loop_begin_reductions(&loop, expression, shape, axes, out);
    int row = loop.kept_rank;
    cm_loop_vectorise(&loop, row, loop.leader, CM_MAX_LANES);
    int64_t loads = loop.layout.shape[row], rows = cm_loop_count(&loop, 0, row);
    int largest = CM_MIN(cm_device_describe(out->device)->max_workgroup_size, LARGEST_TEAM);
    int64_t elements = CM_MAX(FEWEST_ELEMENTS, FEWEST_LOADS * loop.lanes);
    int team = 1;
    while (2 * team <= largest && team < loads &&
           (team < SMALLEST_TEAM || team * elements < loop.lane_length))
        team *= 2;
    int64_t items = CM_CEIL_DIV(loads, team);
    items = CM_ROUND_UP(items, items > 16 ? 8 : items > 8 ? 4 : items > 4 ? 2 : 1); // fewer kernels
    *out_launched = loop.layout.rank == row + 1 && items * loop.lanes <= MOST_ELEMENTS &&
                    (loop.along_rows || cm_shape_size(shape) <= SMALL_ARRAY) &&
                    !finds_position(expression);
    if (!*out_launched) return CM_OK;

    int threads = CM_MAX(team, FEWEST_THREADS);
    cm_launch launch;
    cm_launch_begin(&launch, out->device, "expression/rows.comp", name, CM_TIER_PORTABLE, threads);
    cm_define(&launch, "TEAM", team);
    cm_define(&launch, "ITEMS", (int)items);
    CM_TRY(cm_loop_pass(&loop, &launch, 0));
    cm_loop_define_result(&loop, &launch, false);
    cm_pass_index(&launch, loop.wide, rows);
    return cm_launch_run(&launch, CM_CEIL_DIV(rows, threads / team), cm_loop_cost(&loop));
}
