// Turns the user's operands into a batch of matrices.
#include <math.h>

#include "ops/attention/plan.h"

// Leaves room for a kernel's tiles and splits to reach past the end.
enum { LONGEST_SIDE = 1 << 30 };

// The length of an axis, counted from the last, which is 1. An axis that is missing has length 1.
static int64_t length_of(const cm_view *view, int from_end) {
    return from_end > view->shape.ndim ? 1 : view->shape.dims[view->shape.ndim - from_end];
}

static cm_status shape_error(const char *problem, const cm_attention_inputs *in) {
    return cm_fail(CM_BAD_VALUE, "attention: %s: q is %s, k is %s and v is %s", problem,
                   cm_format_shape(&in->q->shape).text, cm_format_shape(&in->k->shape).text,
                   cm_format_shape(&in->v->shape).text);
}

static cm_status check_dtypes(const cm_attention_inputs *in) {
    cm_dtype dtype = in->q->dtype;
    if (cm_dtypes[dtype].kind != CM_KIND_FLOAT || in->k->dtype != dtype || in->v->dtype != dtype)
        return cm_fail(
            CM_BAD_TYPE, "attention: q, k and v need one floating-point dtype, not %s, %s and %s",
            cm_dtypes[dtype].name, cm_dtypes[in->k->dtype].name, cm_dtypes[in->v->dtype].name);
    if (in->mask && in->mask->dtype != CM_BOOL && cm_dtypes[in->mask->dtype].kind != CM_KIND_FLOAT)
        return cm_fail(CM_BAD_TYPE,
                       "attention: a mask is bool, or floats to add, not %s; pass `mask != 0`",
                       cm_dtypes[in->mask->dtype].name);
    if (in->fill && (!in->mask || in->mask->dtype == CM_BOOL))
        return cm_fail(CM_BAD_TYPE, "attention: fill needs a mask of floats");
    cm_kind length = in->length ? cm_dtypes[in->length->dtype].kind : CM_KIND_SIGNED;
    if (length != CM_KIND_SIGNED && length != CM_KIND_UNSIGNED)
        return cm_fail(CM_BAD_TYPE, "attention: length must be an integer, not %s",
                       cm_dtypes[in->length->dtype].name);
    return CM_OK;
}

static cm_status check_sizes(const cm_attention_inputs *in) {
    const cm_view *q = in->q, *k = in->k, *v = in->v;
    if (q->shape.ndim < 2 || k->shape.ndim < 2 || v->shape.ndim < 2)
        return shape_error("each operand must be (..., heads, tokens, size)", in);
    if (length_of(q, 1) != length_of(k, 1)) return shape_error("q and k differ in size", in);
    if (length_of(k, 2) != length_of(v, 2) || length_of(k, 3) != length_of(v, 3))
        return shape_error("k and v differ in their heads or tokens", in);
    if (length_of(k, 3) ? length_of(q, 3) % length_of(k, 3) : length_of(q, 3))
        return shape_error("the heads of q are no multiple of those of k", in);
    if (length_of(q, 1) < 1 || CM_MAX(length_of(q, 1), length_of(v, 1)) > CM_MAX_HEAD_SIZE)
        return shape_error("a head's size must be from 1 to 1024", in);
    if (length_of(k, 2) > LONGEST_SIDE || length_of(q, 2) * length_of(q, 3) > LONGEST_SIDE)
        return shape_error("there are over 2^30 keys, or queries of all heads", in);
    return CM_OK;
}

static cm_status find_batch(const cm_attention_inputs *in, cm_shape *out_batch) {
    const cm_view *views[] = {in->q, in->k, in->v};
    out_batch->ndim = 0;
    for (int i = 0; i < CM_COUNT(views); i++) {
        cm_shape own = views[i]->shape;
        own.ndim = CM_MAX(own.ndim - 3, 0);
        if (!cm_broadcast_shape(out_batch, &own))
            return shape_error("the batch dimensions cannot be broadcast", in);
    }
    if (in->length && !cm_broadcasts_to(&in->length->shape, out_batch))
        return cm_fail(CM_BAD_VALUE, "attention: length %s does not broadcast to the batch's %s",
                       cm_format_shape(&in->length->shape).text, cm_format_shape(out_batch).text);
    return CM_OK;
}

static cm_shape with_axes(cm_shape batch, int64_t first, int64_t second, int64_t third) {
    batch.dims[batch.ndim++] = first;
    batch.dims[batch.ndim++] = second;
    batch.dims[batch.ndim++] = third;
    return batch;
}

static void lay_out_batch(const cm_shape *batch, int64_t kv_heads, cm_attention_work *work) {
    int64_t strides[CM_ATTENTION_OPERANDS];
    cm_layout_begin(&work->batch, CM_ATTENTION_OPERANDS);
    for (int axis = 0; axis <= batch->ndim; axis++) {
        bool heads = axis == batch->ndim;
        for (int i = 0; i < CM_ATTENTION_OPERANDS; i++) {
            const cm_view *view = i == CM_LENGTH && heads ? NULL : work->views[i];
            int ndim = batch->ndim + (i == CM_LENGTH ? 0 : 3);
            strides[i] = view ? cm_broadcast_stride(view, ndim, axis) : 0;
            if (heads && i != CM_K && i != CM_V) strides[i] *= work->heads;
        }
        cm_layout_add(&work->batch, heads ? kv_heads : batch->dims[axis], strides);
    }
    // One kernel then serves a batch of any size, 1 included.
    while (work->batch.rank < 2) {
        work->batch.fixed = work->batch.rank;
        cm_layout_end_group(&work->batch);
    }
}

static cm_attention_work work_of(const cm_attention_inputs *in, const cm_shape *batch,
                                 const cm_view *out) {
    int64_t kv_heads = length_of(in->k, 3);
    cm_attention_work work = {
        .device = out->device,
        .dtype = out->dtype,
        .views = {in->q, in->k, in->v, out, in->mask, in->length},
        .matrices = cm_shape_size(batch) * kv_heads,
        .heads = length_of(in->q, 3) / kv_heads,
        .queries = length_of(in->q, 2),
        .keys = length_of(in->k, 2),
        .key_size = (int)length_of(in->k, 1),
        .value_size = (int)length_of(in->v, 1),
        .scale = in->scale ? *in->scale : 1 / sqrt((double)length_of(in->k, 1)),
        .fill = in->fill,
        .causal = in->causal,
    };
    lay_out_batch(batch, kv_heads, &work);
    return work;
}

cm_status cm_attention(const cm_attention_inputs *in, cm_view *out_view) {
    cm_shape batch;
    CM_TRY(check_dtypes(in));
    CM_TRY(check_sizes(in));
    CM_TRY(find_batch(in, &batch));
    int64_t heads = length_of(in->q, 3), queries = length_of(in->q, 2);
    cm_shape scores = with_axes(batch, heads, queries, length_of(in->k, 2));
    if (in->mask && !cm_broadcasts_to(&in->mask->shape, &scores))
        return cm_fail(CM_BAD_VALUE, "attention: a mask of %s does not broadcast to the scores' %s",
                       cm_format_shape(&in->mask->shape).text, cm_format_shape(&scores).text);

    cm_shape stored = with_axes(batch, queries, heads, length_of(in->v, 1));
    CM_TRY(cm_view_create(in->q->device, in->q->dtype, &stored, out_view));
    cm_view_swap_axes(out_view, batch.ndim, batch.ndim + 1);
    if (cm_shape_size(&stored) > 0) {
        cm_attention_work work = work_of(in, &batch, out_view);
        CM_TRY(cm_keep_if_ok(cm_launch_attention(&work), out_view));
    }
    if (in->q->shape.ndim + in->k->shape.ndim + in->v->shape.ndim == 6)
        cm_view_remove_axis(out_view, 0);
    return CM_OK;
}

cm_status cm_attention_gradient(const cm_attention_inputs *in,
                                const cm_attention_gradients *gradients, bool *out_ran) {
    cm_shape batch;
    CM_TRY(find_batch(in, &batch));
    cm_attention_work work = work_of(in, &batch, gradients->dy);
    work.gradients = gradients;
    return cm_launch_attention_gradient(&work, out_ran);
}
