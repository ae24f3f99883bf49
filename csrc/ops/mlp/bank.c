// Where cooperative vectors are the fastest way to run its networks, coherent rows go straight to
// them. All others are grouped, and each family then runs its own in one kernel.
#include "ops/mlp/bank.h"

#include "ops/mlp/internal.h"

static cm_status check_bank(const cm_network *const *families, int count, const cm_ids *ids,
                            const cm_view *x) {
    CM_TRY(cm_check_ids(ids));
    for (int i = 0; i < count; i++) {
        const cm_network *family = families[i];
        CM_TRY(cm_check_network_input(family, x));
        if (!family->fused || family->weights.dtype != families[0]->weights.dtype ||
            cm_last_layer(family)->outputs != cm_last_layer(families[0])->outputs)
            return cm_fail(CM_BAD_VALUE, "a bank's networks must each run in one kernel, and agree "
                                         "in their dtype and outputs");
        if (family->weights.device != x->device || ids->values->device != x->device)
            return cm_fail(CM_BAD_VALUE, "the bank, x and the ids are not on one device");
    }
    if (x->shape.ndim != 2 || x->shape.dims[0] != ids->values->shape.dims[0])
        return cm_fail(CM_BAD_VALUE, "a bank takes one id for each row");
    return CM_OK;
}

static cm_status run_families(const cm_network *const *families, int count, cm_route route,
                              const cm_view *x, const cm_view *y) {
    for (int i = 0; i < count; route.first_slot += families[i++]->members)
        CM_TRY(cm_network_run_fused(families[i], &route, x, y));
    return CM_OK;
}

// `left` is NULL if all rows are to be grouped.
static cm_status run_rows(const cm_network *const *families, int count, const cm_ids *ids,
                          const cm_grouping *grouping, const cm_view *left, const cm_view *x,
                          const cm_view *y) {
    if (left) CM_TRY(run_families(families, count, (cm_route){.ids = ids, .left = left}, x, y));
    CM_TRY(cm_grouping_fill(grouping, ids, left, y));
    return run_families(families, count, (cm_route){.ids = ids, .grouping = grouping}, x, y);
}

cm_status cm_bank_run(const cm_network *const *families, int count, const cm_ids *ids,
                      const cm_view *x, cm_view *out_view) {
    CM_TRY(check_bank(families, count, ids, x));
    int64_t rows = x->shape.dims[0];
    cm_shape shape = {2, {rows, cm_last_layer(families[0])->outputs}};
    CM_TRY(cm_view_create(x->device, families[0]->weights.dtype, &shape, out_view));
    if (rows == 0) return CM_OK;

    int tile_rows = INT32_MAX;
    bool vectors = true;
    for (int i = 0; i < count; i++) {
        cm_network_plan plan;
        CM_TRY(cm_keep_if_ok(cm_plan_trusted_network(families[i], CM_GROUPED_ROWS, rows, &plan),
                             out_view));
        tile_rows = CM_MIN(tile_rows, plan.rows);
        vectors &= plan.kernel == CM_VECTOR_NETWORK;
    }
    cm_grouping grouping;
    cm_view left = {0};
    cm_shape tiles = {1, {CM_CEIL_DIV(rows, tile_rows)}};
    cm_status status = cm_grouping_begin(ids, tile_rows, &grouping);
    if (status == CM_OK && vectors) status = cm_view_create(x->device, CM_UINT32, &tiles, &left);
    if (status == CM_OK)
        status = run_rows(families, count, ids, &grouping, vectors ? &left : NULL, x, out_view);
    cm_grouping_release(&grouping);
    cm_buffer_release(left.buffer);
    return cm_keep_if_ok(status, out_view);
}
