#include "ops/quantized.h"

enum { CODES_A_LOAD = 32, WORDS_A_LOAD = 4 };

static bool holds_rows(const cm_view *words, int64_t inputs, cm_quantization format) {
    if ((format.bits != 4 && format.bits != 8) || format.group_size < 1 ||
        format.group_size % CODES_A_LOAD || words->shape.ndim != 2 || words->offset % WORDS_A_LOAD)
        return false;
    int64_t groups = CM_CEIL_DIV(inputs, format.group_size);
    int64_t length = groups * (format.group_size / (32 / format.bits) + 1);
    return cm_view_holds(words, CM_UINT32,
                         words->shape.dims[0] * CM_ROUND_UP(length, WORDS_A_LOAD));
}

cm_status cm_quantized_linear(const cm_view *x, const cm_view *words, cm_quantization format,
                              const cm_matmul_options *options, cm_view *out_view) {
    int size = cm_dtypes[x->dtype].size;
    if (cm_dtypes[x->dtype].kind != CM_KIND_FLOAT || size == 8 ||
        (options->dtype && *options->dtype == CM_FLOAT64))
        return cm_fail(CM_BAD_TYPE, "a quantised layer works in float16, bfloat16 or float32");
    if (x->shape.ndim == 0 || !holds_rows(words, x->shape.dims[x->shape.ndim - 1], format))
        return cm_fail(CM_BAD_VALUE, "the quantised weight does not fit x of shape %s",
                       cm_format_shape(&x->shape).text);

    // The planner sees the weight that the codes stand for, with each row where its codes start.
    cm_view weight = *words;
    weight.dtype = x->dtype;
    weight.offset = words->offset * 4 / size;
    weight.shape.dims[1] = x->shape.dims[x->shape.ndim - 1];
    weight.strides[0] = words->shape.dims[1] * 4 / size;
    cm_matmul_options with_format = *options;
    with_format.quantized = format;
    return cm_linear(x, &weight, &with_format, out_view);
}
