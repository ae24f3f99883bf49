// The launches of shaders/mlp/group_*.comp.
#include "ops/mlp/group.h"

#include "ops/core/promotion.h"
#include "ops/expression/elementwise.h"
#include "ops/expression/loop.h"

enum { ITEMS = 16, LOCAL_SLOTS = 1024, MOST_ROWS = INT32_MAX / 2 };

cm_status cm_check_ids(const cm_ids *ids) {
    const cm_view *values = ids->values, *slots = ids->slots;
    if (cm_is_float(values->dtype) || values->dtype == CM_BOOL)
        return cm_fail(CM_BAD_TYPE, "ids are integers, not %s", cm_dtypes[values->dtype].name);
    if (values->shape.ndim != 1 || ids->count < 1 || ids->count > CM_MOST_SLOTS ||
        (slots && (slots->device != values->device || !cm_view_holds(slots, CM_INT32, ids->count))))
        return cm_fail(CM_BAD_VALUE, "the ids or the slots do not fit the bank");
    if (values->shape.dims[0] > MOST_ROWS)
        return cm_fail(CM_BAD_VALUE, "a bank takes fewer than 2^30 rows at a time");
    return CM_OK;
}

void cm_pass_ids(cm_launch *launch, bool wide, const cm_ids *ids) {
    cm_define_text(launch, "ID_T", cm_dtypes[ids->values->dtype].tag);
    cm_define(launch, "HAS_SLOTS", ids->slots != NULL);
    cm_pass_view(launch, ids->values, false);
    cm_pass_view(launch, ids->slots, false);
    cm_pass_index(launch, wide, ids->values->strides[0]);
    cm_pass_u32(launch, (uint32_t)ids->count);
}

int64_t cm_most_tiles(int64_t rows, int tile_rows, int members) {
    return CM_MIN(rows, rows / tile_rows + members);
}

cm_status cm_grouping_begin(const cm_ids *ids, int tile_rows, cm_grouping *out_grouping) {
    cm_device *device = ids->values->device;
    int64_t rows = ids->values->shape.dims[0];
    int64_t padded = CM_ROUND_UP((int64_t)ids->count + 1, 4);
    cm_grouping *made = out_grouping;
    made->tile_rows = tile_rows;
    const struct {
        cm_view *view;
        int64_t words;
    } parts[] = {
        {&made->order, rows},
        {&made->starts, padded},
        {&made->first_tiles, padded},
        {&made->cursors, padded},
        {&made->tiles, tile_rows ? 2 * cm_most_tiles(rows, tile_rows, ids->count) : 0},
    };
    for (int i = 0; i < CM_COUNT(parts); i++) parts[i].view->buffer = NULL;
    for (int i = 0; i < CM_COUNT(parts); i++)
        CM_TRY(cm_view_create(device, CM_INT32, &(cm_shape){1, {parts[i].words}}, parts[i].view));
    made->starts.shape.dims[0] = ids->count + 1;
    return cm_assign(&made->cursors, (cm_input){.dtype = CM_INT32});
}

void cm_grouping_release(cm_grouping *grouping) {
    cm_buffer_release(grouping->order.buffer);
    cm_buffer_release(grouping->starts.buffer);
    cm_buffer_release(grouping->first_tiles.buffer);
    cm_buffer_release(grouping->cursors.buffer);
    cm_buffer_release(grouping->tiles.buffer);
}

static cm_status pass_over_rows(const cm_grouping *grouping, const cm_ids *ids, bool places,
                                const cm_view *left, const cm_view *results) {
    cm_device *device = ids->values->device;
    int threads = cm_streaming_threads(device), items = ITEMS;
    while (4 * (threads * items + 2 * LOCAL_SLOTS + 2) >
           cm_device_describe(device)->max_shared_memory)
        items /= 2;
    int64_t rows = ids->values->shape.dims[0];
    int64_t tile_groups = places ? CM_CEIL_DIV(grouping->tiles.shape.dims[0] / 2, threads) : 0;
    cm_launch launch;
    cm_launch_begin(&launch, device, "mlp/group_rows.comp", places ? "group" : "count",
                    CM_TIER_PORTABLE, threads);
    cm_define(&launch, "PLACES", places);
    cm_define(&launch, "ITEMS", items);
    cm_define(&launch, "LOCAL_SLOTS", ids->count <= LOCAL_SLOTS ? LOCAL_SLOTS : 0);
    cm_define(&launch, "STRETCH", left ? grouping->tile_rows : 0);
    if (results) cm_define_text(&launch, "NAN_T", cm_dtypes[results->dtype].tag);
    bool wide;
    CM_TRY(cm_choose_index(&launch, cm_view_span(ids->values), &wide));
    cm_pass_ids(&launch, wide, ids);
    cm_pass_view(&launch, &grouping->cursors, true);
    cm_pass_view(&launch, left, false);
    cm_pass_view(&launch, places ? &grouping->order : NULL, true);
    cm_pass_view(&launch, results, true);
    cm_pass_view(&launch, places ? &grouping->starts : NULL, false);
    cm_pass_view(&launch, places ? &grouping->first_tiles : NULL, false);
    cm_pass_view(&launch, places ? &grouping->tiles : NULL, true);
    const int64_t counts[] = {rows, results ? results->shape.dims[1] : 0, grouping->tile_rows,
                              tile_groups};
    for (int i = 0; i < CM_COUNT(counts); i++) cm_pass_u32(&launch, (uint32_t)counts[i]);
    return cm_launch_run(&launch, tile_groups + CM_CEIL_DIV(rows, (int64_t)threads * items),
                         32 * CM_COST_OF_BYTE * (double)rows);
}

static cm_status find_starts(const cm_grouping *grouping, int count) {
    cm_device *device = grouping->starts.device;
    bool few = count <= LOCAL_SLOTS;
    int threads = few ? cm_streaming_threads(device)
                      : CM_MIN(cm_device_describe(device)->max_workgroup_size, 1024);
    cm_launch launch;
    cm_launch_begin(&launch, device, "mlp/group_starts.comp", "starts", CM_TIER_PORTABLE, threads);
    cm_pass_view(&launch, &grouping->cursors, true);
    cm_pass_view(&launch, &grouping->starts, true);
    cm_pass_view(&launch, &grouping->first_tiles, true);
    cm_pass_u32(&launch, (uint32_t)count);
    cm_pass_u32(&launch, (uint32_t)CM_MAX(grouping->tile_rows, 1));
    return cm_launch_run(&launch, 1, 16 * CM_COST_OF_BYTE * count);
}

cm_status cm_grouping_fill(const cm_grouping *grouping, const cm_ids *ids, const cm_view *left,
                           const cm_view *results) {
    CM_TRY(pass_over_rows(grouping, ids, false, left, NULL));
    CM_TRY(find_starts(grouping, ids->count));
    return pass_over_rows(grouping, ids, true, left, results);
}
