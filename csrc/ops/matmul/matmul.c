// Turns NumPy's operands into a batch of plain m x k by k x n products.
#include "ops/matmul/matmul.h"

#include "ops/core/promotion.h"
#include "ops/core/tiers.h"
#include "ops/expression/elementwise.h"
#include "ops/graph/trace.h"

// The operands with at least two axes each, and the shapes of their product.
typedef struct {
    cm_view a, b;
    bool a_is_vector, b_is_vector;
    cm_shape shape; // NumPy's, without the axes that vectors lose
    cm_dtype operand_dtype, result_dtype;
} operands;

static cm_status shape_error(const char *problem, const cm_view *a, const cm_view *b) {
    return cm_fail(CM_BAD_VALUE, "matmul: %s: %s @ %s", problem, cm_format_shape(&a->shape).text,
                   cm_format_shape(&b->shape).text);
}

static cm_status match_shapes(const cm_view *a, const cm_view *b, operands *out) {
    if (a->shape.ndim == 0 || b->shape.ndim == 0)
        return shape_error("an operand has no dimensions", a, b);
    out->a = *a;
    out->b = *b;
    out->a_is_vector = a->shape.ndim == 1;
    out->b_is_vector = b->shape.ndim == 1;
    if (out->a_is_vector) cm_view_insert_axis(&out->a, 0);
    if (out->b_is_vector) cm_view_insert_axis(&out->b, 1);

    cm_shape batch = out->a.shape, b_batch = out->b.shape;
    batch.ndim -= 2;
    b_batch.ndim -= 2;
    int64_t m = batch.dims[batch.ndim], k = batch.dims[batch.ndim + 1];
    int64_t n = b_batch.dims[b_batch.ndim + 1];
    if (k != b_batch.dims[b_batch.ndim]) return shape_error("inner sizes differ", a, b);
    if (!cm_broadcast_shape(&batch, &b_batch))
        return shape_error("the batch dimensions cannot be broadcast", a, b);
    if (m > CM_LONGEST_SIDE || n > CM_LONGEST_SIDE || k > CM_LONGEST_SIDE)
        return shape_error("a side is longer than 2^31 - 2^20", a, b);

    out->shape = batch;
    if (!out->a_is_vector) out->shape.dims[out->shape.ndim++] = m;
    if (!out->b_is_vector) out->shape.dims[out->shape.ndim++] = n;
    return CM_OK;
}

static cm_status match_dtypes(const cm_matmul_options *options, operands *both) {
    const cm_device *device = both->a.device;
    cm_dtype product = cm_promote(device, both->a.dtype, both->b.dtype), natural = product;
    // Integers meet a floating-point epilogue as floats; floats keep their dtype.
    if (options->activation != CM_NO_ACTIVATION && !cm_is_float(natural))
        natural = cm_promote(device, natural, CM_FLOAT32);
    if (options->bias && !cm_is_float(natural))
        natural = cm_promote(device, natural, options->bias->dtype);
    if (options->residual && !cm_is_float(natural))
        natural = cm_promote(device, natural, options->residual->dtype);
    both->operand_dtype = product;
    both->result_dtype = options->dtype ? *options->dtype : natural;
    CM_TRY(cm_require_dtype(device, product));
    if (options->activation != CM_NO_ACTIVATION && !cm_is_float(both->result_dtype))
        return cm_fail(CM_BAD_TYPE, "linear: an activation needs a floating-point dtype, not %s",
                       cm_dtypes[both->result_dtype].name);
    return cm_require_castable("matmul", natural, both->result_dtype);
}

static cm_status match(const cm_view *a, const cm_view *b, const cm_matmul_options *options,
                       operands *out) {
    CM_TRY(match_shapes(a, b, out));
    if (options->residual && !cm_broadcasts_to(&options->residual->shape, &out->shape))
        return cm_fail(CM_BAD_VALUE, "a residual of shape %s does not broadcast to the result's %s",
                       cm_format_shape(&options->residual->shape).text,
                       cm_format_shape(&out->shape).text);
    return match_dtypes(options, out);
}

// Gives a view that broadcasts to the result the axes that the result lost to vectors.
static cm_view with_matrix_axes(const operands *both, const cm_view *view) {
    cm_view full = *view;
    while (full.shape.ndim < both->shape.ndim) cm_view_insert_axis(&full, 0);
    if (both->b_is_vector) cm_view_insert_axis(&full, full.shape.ndim);
    if (both->a_is_vector) cm_view_insert_axis(&full, full.shape.ndim - 1);
    return full;
}

// Accumulators are wide enough for the operands and for the result.
static cm_dtype choose_acc_dtype(cm_dtype operand, cm_dtype result) {
    bool wide = cm_dtypes[result].size == 8;
    if (cm_is_float(result)) return wide || operand == CM_FLOAT64 ? CM_FLOAT64 : CM_FLOAT32;
    return wide ? CM_INT64 : CM_INT32;
}

static int add_view(cm_expression *epilogue, int node, const cm_view *view) {
    cm_dtype dtype = epilogue->nodes[node].dtype;
    int term = cm_expression_cast(epilogue, cm_expression_read(epilogue, cm_input_of(view)), dtype);
    return cm_expression_apply(epilogue, CM_OP_ADD, dtype, (int[]){node, term});
}

void cm_express_layer(cm_dtype acc_dtype, const cm_view *bias, cm_activation activation,
                      const cm_view *residual, cm_dtype dtype, cm_expression *out_epilogue) {
    cm_expression_begin(out_epilogue);
    int node = cm_expression_product(out_epilogue, acc_dtype);
    if (bias) node = add_view(out_epilogue, node, bias);
    node = cm_express_activation(out_epilogue, activation, node);
    if (residual) node = add_view(out_epilogue, node, residual);
    cm_expression_cast(out_epilogue, node, dtype);
}

static cm_status multiply_matched(const operands *both, const cm_matmul_options *options,
                                  const cm_view *out) {
    cm_factors factors = {.a = both->a,
                          .b = both->b,
                          .precision = options->precision,
                          .quantized = options->quantized,
                          .tiers = options->tiers ? options->tiers : cm_allowed_tiers(out->device),
                          .tune = options->tune};
    cm_view c = with_matrix_axes(both, out), residual;
    if (options->residual) residual = with_matrix_axes(both, options->residual);
    cm_expression epilogue;
    cm_express_layer(choose_acc_dtype(both->operand_dtype, out->dtype), options->bias,
                     options->activation, options->residual ? &residual : NULL, out->dtype,
                     &epilogue);
    if (cm_tracing()) return cm_trace_expression("matmul", &epilogue, &c.shape, 0, &factors, &c);
    return cm_multiply(&factors, &epilogue, &c);
}

static cm_status multiply(operands *both, const cm_matmul_options *options, const cm_view *out) {
    if (cm_shape_size(&out->shape) == 0) return CM_OK;
    CM_TRY(cm_require_writable(out));
    cm_buffer *copies[2] = {NULL, NULL};
    cm_status status = cm_convert(&both->a, both->operand_dtype, &copies[0]);
    if (status == CM_OK) status = cm_convert(&both->b, both->operand_dtype, &copies[1]);
    if (status == CM_OK) status = multiply_matched(both, options, out);
    cm_buffer_release(copies[0]);
    cm_buffer_release(copies[1]);
    return status;
}

cm_status cm_matmul(const cm_view *a, const cm_view *b, const cm_matmul_options *options,
                    cm_view *out_view) {
    operands both;
    CM_TRY(match(a, b, options, &both));
    CM_TRY(cm_view_create(a->device, both.result_dtype, &both.shape, out_view));
    return cm_keep_if_ok(multiply(&both, options, out_view), out_view);
}

cm_status cm_matmul_into(const cm_view *a, const cm_view *b, const cm_matmul_options *options,
                         const cm_view *out) {
    operands both;
    CM_TRY(match(a, b, options, &both));
    CM_TRY(cm_require_castable("matmul", both.result_dtype, out->dtype));
    if (!cm_shapes_equal(&out->shape, &both.shape))
        return cm_fail(CM_BAD_VALUE, "matmul: out has shape %s, but the result has %s",
                       cm_format_shape(&out->shape).text, cm_format_shape(&both.shape).text);
    if (out->dtype == both.result_dtype && !cm_views_overlap(a, out) && !cm_views_overlap(b, out))
        return multiply(&both, options, out);

    cm_view result;
    CM_TRY(cm_matmul(a, b, options, &result));
    cm_status status = cm_assign(out, cm_input_of(&result));
    cm_buffer_release(result.buffer);
    return status;
}

cm_status cm_linear(const cm_view *x, const cm_view *weight, const cm_matmul_options *options,
                    cm_view *out_view) {
    const cm_shape *shape = &weight->shape;
    if (shape->ndim != 2 || x->shape.ndim == 0 ||
        x->shape.dims[x->shape.ndim - 1] != shape->dims[1])
        return cm_fail(CM_BAD_VALUE, "linear: x must be (..., in) and weight (out, in): got %s, %s",
                       cm_format_shape(&x->shape).text, cm_format_shape(shape).text);
    if (options->bias && !cm_shapes_equal(&options->bias->shape, &(cm_shape){1, {shape->dims[0]}}))
        return cm_fail(CM_BAD_VALUE, "linear: bias must be (out,): got %s for a weight of %s",
                       cm_format_shape(&options->bias->shape).text, cm_format_shape(shape).text);
    cm_view transposed = *weight;
    cm_view_swap_axes(&transposed, 0, 1);
    if (options->activation != CM_SOFTMAX) return cm_matmul(x, &transposed, options, out_view);

    if (options->residual) return cm_fail(CM_BAD_VALUE, "linear: softmax takes no residual");
    operands both;
    CM_TRY(match(x, &transposed, options, &both));
    // The logits are kept in the accumulator's dtype, so that they neither overflow nor lose
    // digits.
    cm_dtype acc_dtype = choose_acc_dtype(both.operand_dtype, both.result_dtype);
    cm_matmul_options plain = *options;
    plain.activation = CM_NO_ACTIVATION;
    plain.dtype = &acc_dtype;
    cm_view logits;
    CM_TRY(cm_matmul(x, &transposed, &plain, &logits));
    cm_status status = cm_view_create(x->device, both.result_dtype, &both.shape, out_view);
    if (status == CM_OK) status = cm_keep_if_ok(cm_softmax(&logits, out_view), out_view);
    cm_buffer_release(logits.buffer);
    return status;
}
