#include "ops/graph/fuse_merge.h"

#include <stdlib.h>

// Up to this many elements, a launch costs more than computing anything again.
enum { SMALL_OP = 1 << 16 };

// The reader's side of a merge.
typedef struct {
    cm_expression expression;
    cm_shape shape;
    uint64_t axes;
    cm_view out, views[CM_MAX_INPUTS];
    // The producer's expression for each view of its result.
    int read_count, reads[CM_MAX_MERGED_READS];
    cm_expression sources[CM_MAX_MERGED_READS];
    cm_view source_views[CM_MAX_MERGED_READS][CM_MAX_INPUTS];
} merge;

static bool begin_merge(merge *m, const cm_trace_op *producer, const cm_trace_op *reader) {
    m->expression = reader->expression;
    m->shape = reader->shape;
    m->axes = reader->axes;
    m->out = reader->out;
    m->read_count = 0;
    for (int i = 0; i < m->expression.view_count; i++) {
        m->views[i] = reader->views[i];
        m->expression.views[i] = &m->views[i];
        if (m->views[i].buffer != producer->out.buffer) continue;
        if (m->read_count == CM_MAX_MERGED_READS || m->views[i].dtype != producer->out.dtype)
            return false;
        m->sources[m->read_count] = producer->expression;
        m->reads[m->read_count++] = i;
    }
    return true;
}

// Sets `out_views` to the elements of the producer's inputs that lie behind those of `read`. That
// works where each axis of `read` runs along one dimension of the producer's loop.
static bool see_through(const cm_trace_op *producer, const cm_view *read, cm_view *out_views) {
    int result = producer->expression.view_count;
    const cm_view *views[CM_MAX_OPERANDS];
    for (int i = 0; i < result; i++) out_views[i] = *(views[i] = &producer->views[i]);
    views[result] = &producer->out;
    if (cm_views_equal(read, &producer->out)) return true;
    if (!cm_view_is_contiguous(&producer->out)) return false;

    cm_layout loop;
    cm_layout_begin(&loop, result + 1);
    for (int axis = 0; axis < producer->shape.ndim; axis++)
        cm_layout_add_axis(&loop, &producer->shape, axis, views);
    int64_t rest = read->offset - producer->out.offset;
    int64_t low[CM_MAX_DIMS] = {0}, high[CM_MAX_DIMS] = {0};
    if (rest < 0 || rest >= cm_shape_size(&producer->shape)) return false;
    for (int d = 0; d < loop.rank; rest %= loop.strides[d++][result]) {
        low[d] = high[d] = rest / loop.strides[d][result];
        for (int i = 0; i < result; i++) out_views[i].offset += low[d] * loop.strides[d][i];
    }
    for (int i = 0; i < result; i++) out_views[i].shape = read->shape;
    for (int axis = 0; axis < read->shape.ndim; axis++) {
        int64_t stride = cm_broadcast_stride(read, read->shape.ndim, axis), index_stride = 0;
        int d = 0;
        if (stride) {
            while (d < loop.rank && loop.strides[d][result] > llabs(stride)) d++;
            if (d == loop.rank || stride % loop.strides[d][result] != 0) return false;
            index_stride = stride / loop.strides[d][result];
            (index_stride < 0 ? low : high)[d] +=
                index_stride * CM_MAX(read->shape.dims[axis] - 1, 0);
            if (low[d] < 0 || high[d] >= loop.shape[d]) return false;
        }
        for (int i = 0; i < result; i++)
            out_views[i].strides[axis] = index_stride ? index_stride * loop.strides[d][i] : 0;
    }
    return true;
}

// Computing a result twice pays only where that reads no more memory.
static bool is_cheap_to_repeat(const cm_trace_op *producer) {
    int64_t bytes = 0;
    for (int i = 0; i < producer->expression.view_count; i++)
        if (i == 0 || !cm_views_equal(&producer->views[i], &producer->views[i - 1]))
            bytes += cm_view_bytes(&producer->views[i]);
    return bytes - bytes / 5 <= cm_view_bytes(&producer->out) ||
           cm_view_bytes(&producer->out) <= 256;
}

// A broadcast result would be computed for every element, unless a thread's elements share it.
static bool is_cheap_to_broadcast(const merge *m, const cm_trace_op *producer,
                                  const cm_view *read) {
    int ndim = m->shape.ndim;
    return !cm_expression_is_heavy(&producer->expression) ||
           cm_shape_size(&m->shape) <= CM_MAX(SMALL_OP, cm_shape_size(&producer->shape)) ||
           (m->shape.dims[ndim - 1] > 1 && !cm_broadcast_stride(read, ndim, ndim - 1));
}

static bool take_elementwise(merge *m, const cm_trace_op *producer, bool shared) {
    if ((shared || m->read_count > 1) && !is_cheap_to_repeat(producer)) return false;
    for (int r = 0; r < m->read_count; r++) {
        const cm_view *read = &m->views[m->reads[r]];
        if (!is_cheap_to_broadcast(m, producer, read) ||
            !see_through(producer, read, m->source_views[r]))
            return false;
        for (int i = 0; i < producer->expression.view_count; i++)
            m->sources[r].views[i] = &m->source_views[r][i];
    }
    return true;
}

// Makes the reader walk the producer's result in that result's own shape.
static bool reshape_reader(merge *m, const cm_trace_op *producer) {
    const cm_shape *shape = &producer->out.shape;
    if (m->axes || cm_shape_size(&m->shape) != cm_shape_size(shape)) return false;
    for (int i = 0; i < m->expression.view_count; i++) {
        m->views[i] = cm_view_broadcast(&m->views[i], &m->shape);
        if (!cm_view_reshape(&m->views[i], shape)) return false;
    }
    m->shape = producer->shape;
    return cm_view_reshape(&m->out, shape);
}

// Users see the result of a convolution or a pool with its channels in front. This moves them back
// in such a reader.
static void move_channels_back(merge *m, const cm_trace_op *producer) {
    if (m->axes || m->shape.ndim != CM_IMAGE_AXES) return;
    cm_view read = cm_view_broadcast(&m->views[m->reads[0]], &m->shape);
    cm_channels_to_back(&read);
    if (!cm_views_equal(&read, &producer->out)) return;
    cm_loop_channels_to_back(m->views, m->expression.view_count, &m->out);
    m->shape = m->out.shape;
}

// A reduction or a product keeps its own loop, so the reader must have the same one.
static bool take_loop(merge *m, const cm_trace_op *producer) {
    if (cm_trace_op_has_window(producer)) move_channels_back(m, producer);
    if (!cm_shapes_equal(&m->shape, &producer->shape) && !reshape_reader(m, producer)) return false;
    if (m->axes && m->axes != producer->axes) return false;
    m->axes = producer->axes;
    for (int r = 0; r < m->read_count; r++)
        if (!cm_views_coincide(&m->views[m->reads[r]], &producer->out)) return false;
    return true;
}

static bool take(merge *m, const cm_trace_op *producer, const cm_trace_op *reader, bool shared) {
    bool elementwise = !producer->axes && !producer->factors;
    if (elementwise && take_elementwise(m, producer, shared)) return true;
    // A reader may see as one axis what an elementwise producer walks as several.
    if (shared || (elementwise && (reader->axes || !begin_merge(m, producer, reader))))
        return false;
    return take_loop(m, producer);
}

static void substitute(const merge *m, cm_expression *out) {
    cm_expression joined;
    cm_expression_begin(&joined);
    cm_node_map map = cm_empty_node_map();
    for (int r = 0; r < m->read_count; r++) {
        cm_node_map own = cm_empty_node_map();
        int value = cm_expression_copy(&joined, &m->sources[r], m->sources[r].result, &own);
        for (int n = 0; n < m->expression.node_count; n++) {
            const cm_node *node = &m->expression.nodes[n];
            if (node->kind == CM_NODE_READ && node->source == m->reads[r]) map.to[n] = value;
        }
    }
    cm_expression_copy(&joined, &m->expression, m->expression.result, &map);
    // Copied once more, each node stands just before its first use, which saves registers.
    cm_expression_begin(out);
    out->overflowed = joined.overflowed;
    map = cm_empty_node_map();
    if (!joined.overflowed) cm_expression_copy(out, &joined, joined.result, &map);
}

static bool fits_kernel(const cm_expression *merged, const cm_factors *factors,
                        const cm_view *out) {
    // A reduction that needs a kernel of its own becomes one more view.
    if (merged->overflowed ||
        merged->view_count + cm_expression_count(merged, CM_NODE_REDUCE) > CM_MAX_INPUTS)
        return false;
    if (!factors) return true;
    // Tiles at the edge overlap, so a product may read nothing that it writes.
    for (int i = 0; i < merged->view_count; i++)
        if (!merged->views[i]->buffer || cm_views_overlap(merged->views[i], out)) return false;
    return merged->view_count <= CM_MAX_EPILOGUE_VIEWS && !cm_views_overlap(&factors->a, out) &&
           !cm_views_overlap(&factors->b, out);
}

cm_status cm_merge_ops(const char *name, const cm_trace_op *producer, const cm_trace_op *reader,
                       bool shared, cm_trace_op **out_op) {
    *out_op = NULL;
    merge *m = cm_malloc(sizeof *m);
    if (!m) return cm_no_host_memory();
    cm_status status = CM_OK;
    if (begin_merge(m, producer, reader) && take(m, producer, reader, shared)) {
        cm_expression merged;
        substitute(m, &merged);
        if (fits_kernel(&merged, producer->factors, &m->out))
            status = cm_trace_op_create(name, &merged, &m->shape, m->axes, producer->factors,
                                        &m->out, out_op);
    }
    cm_free(m);
    return status;
}
