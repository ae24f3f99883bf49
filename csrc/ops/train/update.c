// The launch of shaders/train/update.comp.
#include "ops/expression/loop.h"
#include "ops/mlp/internal.h"
#include "ops/train/loss.h"

enum { COLLECT = CM_ADAMW + 1, SHARERS = 8, FEW_MEMBERS = 16, TABLE_ITEMS = 4 };

static int64_t size_of(const cm_view *view) {
    return view ? cm_shape_size(&view->shape) : 0;
}

static cm_status launch_update(const cm_network *network, int rule, const cm_update *update,
                               int segment_rows) {
    cm_device *device = network->weights.device;
    int64_t count = cm_network_size(network), partials = size_of(update->summary) / 4 - 1;
    bool is_partial = update->gradient->shape.ndim == 2;
    if (network->weight_count > INT32_MAX / 2)
        return cm_fail(CM_BAD_VALUE, "a network that trains has at most 2^30 weights");
    if (partials < 1 || !cm_view_holds(update->summary, CM_INT32, 4 * (partials + 1)) ||
        update->summary->offset != 0 ||
        (update->starts && !cm_view_holds(update->starts, CM_INT32, network->members + 1)) ||
        !cm_view_holds(update->gradient, CM_FLOAT32,
                       is_partial ? partials * network->partial_size : count))
        return cm_fail(CM_BAD_VALUE, "the gradient does not fit the network");

    int threads = cm_streaming_threads(device),
        sharers = is_partial && network->members <= FEW_MEMBERS ? SHARERS : 1;
    cm_launch launch;
    cm_launch_begin(&launch, device, "train/update.comp", rule == COLLECT ? "collect" : "update",
                    CM_TIER_PORTABLE, threads);
    cm_define(&launch, "RULE", rule);
    cm_define(&launch, "PARTIALS", is_partial);
    cm_define(&launch, "GROUPED", update->starts != NULL);
    cm_define(&launch, "SPARSE", update->sparse);
    cm_define(&launch, "SHARERS", sharers);
    cm_define(&launch, "TABLE_ITEMS", TABLE_ITEMS);
    cm_pass_copies(&launch, network, rule != COLLECT);
    const struct {
        const cm_view *view;
        bool written;
    } views[] = {
        {update->gradient, false},  {update->summary, false}, {update->starts, false},
        {update->parameters, true}, {update->table, true},    {update->table_gradient, false},
        {update->moments, true},    {update->counters, true}, {update->squared_norm, false},
        {update->loss, true},
    };
    for (int i = 0; i < CM_COUNT(views); i++)
        cm_pass_view(&launch, views[i].view, views[i].written);
    cm_pass_check_record(&launch);
    const cm_view *moments = update->moments;
    bool wide;
    CM_TRY(cm_choose_index(
        &launch,
        CM_MAX(CM_MAX(size_of(update->gradient), count), moments ? cm_view_span(moments) : 0),
        &wide));
    cm_pass_index(&launch, wide, count);
    cm_pass_index(&launch, wide, size_of(update->table));
    cm_pass_index(&launch, wide, moments ? moments->strides[0] : 0);
    cm_pass_index(&launch, wide, network->partial_size);
    cm_pass_u32(&launch, (uint32_t)partials);
    cm_pass_u32(&launch, (uint32_t)segment_rows);
    cm_pass_u32(&launch, update->weighted);
    cm_pass_late(&launch, update->numbers, sizeof update->numbers, update->late_offset);

    int64_t groups = network->members * CM_CEIL_DIV(network->parameter_count, threads / sharers) +
                     CM_CEIL_DIV(size_of(update->table), (int64_t)threads * TABLE_ITEMS);
    double words = (double)(size_of(update->gradient) + 4 * size_of(update->moments));
    return cm_launch_run(&launch, groups, 4 * CM_COST_OF_BYTE * words);
}

cm_status cm_collect_partials(const cm_network *network, const cm_view *partials,
                              const cm_view *summary, const cm_view *starts, int segment_rows,
                              const cm_view *gradient) {
    if (!cm_view_holds(gradient, CM_FLOAT32, cm_network_size(network)))
        return cm_fail(CM_BAD_VALUE, "the gradient does not fit the network");
    cm_update update = {.gradient = partials,
                        .summary = summary,
                        .parameters = gradient,
                        .starts = starts,
                        .late_offset = -1};
    return launch_update(network, COLLECT, &update, segment_rows);
}

cm_status cm_network_collect(const cm_network *network, const cm_view *partials,
                             const cm_view *summary, cm_view *out_view) {
    cm_shape shape = {1, {network->parameter_count}};
    CM_TRY(cm_view_create(network->weights.device, CM_FLOAT32, &shape, out_view));
    return cm_keep_if_ok(cm_collect_partials(network, partials, summary, NULL, 1, out_view),
                         out_view);
}

cm_status cm_network_update(const cm_network *network, const cm_update *update) {
    const cm_network none = {.weights = *update->moments, .parameter_count = 1};
    if (!network) network = &none;
    int64_t count = cm_network_size(network), table = size_of(update->table);
    const cm_view *moments = update->moments;
    cm_shape shape = {2, {1 + (update->rule >= CM_ADAM) + update->averages, count + table}};
    if ((unsigned)update->rule > CM_ADAMW ||
        !cm_view_holds(update->parameters, CM_FLOAT32, count) ||
        !cm_view_holds(update->table, CM_FLOAT32, table) ||
        !cm_view_holds(update->table_gradient, CM_FLOAT32, table) || moments->dtype != CM_FLOAT32 ||
        !cm_shapes_equal(&moments->shape, &shape) ||
        (count + table > 1 && moments->strides[1] != 1) ||
        (network->members > 1 && update->gradient->shape.ndim != 1) ||
        !cm_view_holds(update->counters, CM_INT32, 4) || update->counters->offset != 0 ||
        !cm_view_holds(update->squared_norm, CM_FLOAT32, update->squared_norm != NULL) ||
        !cm_view_holds(update->loss, CM_FLOAT32, update->loss != NULL))
        return cm_fail(CM_BAD_VALUE, "the optimiser's state does not fit the network");
    return launch_update(network, (int)update->rule, update, 1);
}
