#include "ops/matmul/quantized.h"

#include <string.h>

#include "ops/core/promotion.h"
#include "ops/expression/loop.h"

// Offsets within a row are 32 bits wide.
enum { MOST_INPUTS = 1 << 28 };

static cm_status check(const cm_view *words, int64_t inputs, cm_quantization format,
                       cm_dtype dtype) {
    if (!cm_is_float(dtype) || dtype == CM_FLOAT64)
        return cm_fail(CM_BAD_TYPE, "a quantised layer works in float16, bfloat16 or float32");
    int64_t bytes = CM_CEIL_DIV(inputs, format.block) * format.block_bytes;
    if (strcmp(format.name, "Q4_K") == 0)
        bytes -= (CM_ROUND_UP(inputs, format.block) - inputs) / 64 * 32;
    if (inputs < 1 || inputs > MOST_INPUTS || words->dtype != CM_UINT32 || words->offset % 4 ||
        words->shape.ndim != 2 || words->shape.dims[1] * 4 != CM_ROUND_UP(bytes, 16) ||
        words->shape.dims[0] > CM_LONGEST_SIDE || !cm_view_is_contiguous(words))
        return cm_fail(CM_BAD_VALUE, "the quantised weight does not have %lld inputs",
                       (long long)inputs);
    return CM_OK;
}

void cm_define_format(cm_launch *launch, const cm_quantization *format) {
    cm_define_text(launch, "FORMAT", format->name);
    cm_define(launch, "BLOCK", format->block);
    cm_define(launch, "BLOCK_BYTES", format->block_bytes);
}

cm_status cm_quantized_linear(const cm_view *x, const cm_view *words, cm_quantization format,
                              const cm_matmul_options *options, cm_view *out_view) {
    int64_t inputs = x->shape.ndim ? x->shape.dims[x->shape.ndim - 1] : 0;
    bool wide = options->dtype && *options->dtype == CM_FLOAT64;
    CM_TRY(check(words, inputs, format, wide ? CM_FLOAT64 : x->dtype));

    // The planner sees the weight that the codes stand for.
    int size = cm_dtypes[x->dtype].size;
    cm_view weight = *words;
    weight.dtype = x->dtype;
    weight.offset = words->offset * 4 / size;
    weight.shape.dims[1] = inputs;
    weight.strides[0] = words->shape.dims[1] * 4 / size;
    cm_matmul_options with_format = *options;
    with_format.quantized = format;
    return cm_linear(x, &weight, &with_format, out_view);
}

static cm_status launch_unpack(const cm_view *words, int64_t inputs, cm_quantization format,
                               const cm_view *out) {
    int threads = cm_streaming_threads(out->device);
    int64_t count = cm_shape_size(&out->shape);
    cm_launch launch;
    cm_launch_begin(&launch, out->device, "matmul/unpack.comp", "unpack", CM_TIER_PORTABLE,
                    threads);
    cm_define_text(&launch, "IN_T", cm_dtypes[out->dtype].tag);
    cm_define_format(&launch, &format);
    cm_pass_input(&launch, words->buffer, cm_view_byte_offset(words));
    cm_pass_output(&launch, out->buffer, 0);
    bool wide;
    CM_TRY(cm_choose_index(&launch, CM_MAX(count, cm_shape_size(&words->shape)), &wide));
    cm_pass_index(&launch, wide, words->shape.dims[1]);
    cm_pass_u32(&launch, (uint32_t)words->shape.dims[0]);
    cm_pass_u32(&launch, (uint32_t)inputs);
    return cm_launch_run(&launch, CM_CEIL_DIV(count / CM_CODES, threads),
                         (double)count * cm_dtypes[out->dtype].size * CM_COST_OF_BYTE);
}

cm_status cm_unpack(const cm_view *words, int64_t inputs, cm_quantization format, cm_dtype dtype,
                    cm_view *out_view) {
    CM_TRY(check(words, inputs, format, dtype));
    cm_shape padded = {2, {words->shape.dims[0], CM_ROUND_UP(inputs, CM_CODES)}};
    CM_TRY(cm_view_create(words->device, dtype, &padded, out_view));
    if (padded.dims[0])
        CM_TRY(cm_keep_if_ok(launch_unpack(words, inputs, format, out_view), out_view));
    out_view->shape.dims[1] = inputs;
    return CM_OK;
}
