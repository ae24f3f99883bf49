#include "ops/expression/loop.h"

#include <stdlib.h>

enum { VECTOR_BYTES = 16 };

static void take_views(cm_loop *loop, const cm_expression *expression, const cm_view *out) {
    loop->expression = expression;
    loop->out = expression->view_count;
    for (int i = 0; i < loop->out; i++) loop->views[i] = expression->views[i];
    loop->views[loop->out] = out;
    cm_layout_begin(&loop->layout, loop->out + 1);
}

// Axes along which the view does not move sort as the widest.
static uint64_t spacing(const cm_view *view, int ndim, int axis) {
    return (uint64_t)llabs(cm_broadcast_stride(view, ndim, axis)) - 1;
}

static void add_group(cm_loop *loop, const cm_shape *shape, uint64_t axes, const cm_view *leader) {
    int order[CM_MAX_DIMS], count = 0, ndim = shape->ndim;
    for (int axis = 0; axis < ndim; axis++) {
        if (!(axes >> axis & 1)) continue;
        int at = count++;
        for (; at > 0 && spacing(leader, ndim, order[at - 1]) < spacing(leader, ndim, axis); at--)
            order[at] = order[at - 1];
        order[at] = axis;
    }
    for (int i = 0; i < count; i++) cm_layout_add_axis(&loop->layout, shape, order[i], loop->views);
    cm_layout_end_group(&loop->layout);
}

void cm_loop_begin(cm_loop *loop, const cm_expression *expression, const cm_view *out) {
    take_views(loop, expression, out);
    add_group(loop, &out->shape, UINT64_MAX, out);
}

void cm_loop_begin_reductions(cm_loop *loop, const cm_expression *expression, const cm_shape *shape,
                              uint64_t axes, const cm_view *out) {
    take_views(loop, expression, out);
    loop->leader = 0;
    for (int i = 1; i < loop->out; i++)
        if (cm_view_bytes(loop->views[i]) > cm_view_bytes(loop->views[loop->leader]))
            loop->leader = i;
    const cm_layout *layout = &loop->layout;
    add_group(loop, shape, ~axes, loop->views[loop->leader]);
    loop->kept_rank = layout->rank;
    add_group(loop, shape, axes, loop->views[loop->leader]);
    int64_t between = llabs(layout->strides[loop->kept_rank - 1][loop->leader]);
    loop->along_rows =
        !between || llabs(layout->strides[layout->rank - 1][loop->leader]) <= between;
}

static cm_lane_access access_of(const cm_loop *loop, int operand, int lanes) {
    const cm_layout *layout = &loop->layout;
    int64_t stride = layout->strides[loop->lane_dim][operand];
    if (stride == 0) return CM_REPEATED;
    if (lanes == 1) return CM_CONTIGUOUS;
    bool aligned = stride == 1 && loop->views[operand]->offset % lanes == 0;
    for (int d = 0; d < layout->rank && aligned; d++)
        aligned = d == loop->lane_dim || layout->strides[d][operand] % lanes == 0;
    return aligned ? CM_CONTIGUOUS : CM_STRIDED;
}

void cm_loop_vectorise(cm_loop *loop, int dim, int leader, int most) {
    cm_layout *layout = &loop->layout;
    int64_t *strides = layout->strides[dim];
    // Rows of two, such as the parts of complex numbers, are aligned for no more.
    int lanes = layout->shape[dim] == 2 ? CM_MIN(most, 2) : most;
    for (int i = 0; i < layout->operands; i++)
        if (strides[i] && loop->views[i]->buffer)
            lanes = CM_MIN(lanes, VECTOR_BYTES / cm_dtypes[loop->views[i]->dtype].size);
    loop->lane_dim = dim;
    loop->lanes = access_of(loop, leader, lanes) == CM_CONTIGUOUS ? lanes : 1;
    for (int i = 0; i < layout->operands; i++) loop->accesses[i] = access_of(loop, i, loop->lanes);

    loop->lane_length = layout->shape[dim];
    layout->shape[dim] = CM_CEIL_DIV(loop->lane_length, loop->lanes);
}

int64_t cm_loop_count(const cm_loop *loop, int first, int end) {
    int64_t count = 1;
    for (int d = first; d < end; d++) count *= loop->layout.shape[d];
    return count;
}

static int64_t elements_of(const cm_loop *loop) {
    return cm_loop_count(loop, 0, loop->layout.rank) * loop->lanes;
}

cm_status cm_loop_pass(cm_loop *loop, cm_launch *launch, int64_t reach) {
    const cm_expression *expression = loop->expression;
    cm_define(launch, "OPERANDS", loop->layout.operands);
    cm_define(launch, "CONSTANTS", expression->constant_count);
    cm_define(launch, "RANK", loop->layout.rank);
    cm_define(launch, "LANES", loop->lanes);
    cm_define(launch, "LANE_DIM", loop->lane_dim);
    cm_define_text(launch, "OUT_T", cm_dtypes[loop->views[loop->out]->dtype].tag);
    cm_define(launch, "OUT_ACCESS", loop->accesses[loop->out]);

    reach = CM_MAX(reach, elements_of(loop));
    for (int i = 0; i <= loop->out; i++) {
        const cm_view *view = loop->views[i];
        if (view->buffer)
            (i == loop->out ? cm_pass_output : cm_pass_input)(launch, view->buffer,
                                                              cm_view_byte_offset(view));
        else
            cm_pass_u64(launch, (uint64_t)view->offset);
        reach = CM_MAX(reach, cm_view_span(view) + (view->buffer ? 0 : view->offset));
    }
    for (int i = 0; i < expression->constant_count; i++)
        cm_pass_u64(launch, expression->constants[i]);
    CM_TRY(cm_choose_index(launch, reach, &loop->wide));
    cm_pass_layout(launch, loop->wide, &loop->layout);
    cm_pass_index(launch, loop->wide, loop->lane_length);
    return CM_OK;
}

void cm_loop_define_result(const cm_loop *loop, cm_launch *launch, bool given_reductions) {
    int result = cm_expression_uncast(loop->expression);
    cm_define_nodes(launch, "NODES", loop->expression, result, given_reductions, loop->accesses);
    cm_define(launch, "RESULT_NODE", result);
}

double cm_loop_cost(const cm_loop *loop) {
    // Most GPUs have a sixteenth or less of their float32 rate in 64 bits.
    enum { HEAVY = 32, WIDE = 16 };
    double cost = 0;
    for (int i = 0; i <= loop->out; i++)
        cost += CM_COST_OF_BYTE * cm_dtypes[loop->views[i]->dtype].size;
    for (int n = 0; n < loop->expression->node_count; n++) {
        const cm_node *node = &loop->expression->nodes[n];
        if (node->heavy) cost += cm_dtypes[node->dtype].size == 8 ? HEAVY * WIDE : HEAVY;
    }
    return cost * (double)elements_of(loop);
}

int cm_streaming_threads(const cm_device *device) {
    return CM_MIN(cm_device_describe(device)->max_workgroup_size, 256);
}
