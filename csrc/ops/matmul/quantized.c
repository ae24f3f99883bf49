#include "ops/matmul/quantized.h"

enum { BLOCK = 16, RUN_WORDS = 16, CODES_A_LOAD = 32, WORDS_A_LOAD = 4 };
// Offsets within a block are 32 bits wide.
enum { MOST_INPUTS = 1 << 28 };

static bool holds(const cm_view *words, int64_t outputs, int64_t inputs, cm_quantization format) {
    if ((format.bits != 4 && format.bits != 8) || format.group_size < 1 ||
        format.group_size % CODES_A_LOAD || inputs > MOST_INPUTS || words->offset % WORDS_A_LOAD)
        return false;
    int64_t groups = CM_CEIL_DIV(inputs, format.group_size);
    int64_t codes = CM_ROUND_UP(groups * (format.group_size / (32 / format.bits)), RUN_WORDS);
    cm_shape shape = {2, {CM_CEIL_DIV(outputs, BLOCK), BLOCK * (codes + groups)}};
    return words->dtype == CM_UINT32 && cm_shapes_equal(&words->shape, &shape) &&
           cm_view_is_contiguous(words);
}

cm_status cm_quantized_linear(const cm_view *x, const cm_view *words, int64_t outputs,
                              cm_quantization format, const cm_matmul_options *options,
                              cm_view *out_view) {
    int size = cm_dtypes[x->dtype].size;
    if (cm_dtypes[x->dtype].kind != CM_KIND_FLOAT || size == 8 ||
        (options->dtype && *options->dtype == CM_FLOAT64))
        return cm_fail(CM_BAD_TYPE, "a quantised layer works in float16, bfloat16 or float32");
    if (x->shape.ndim == 0 || !holds(words, outputs, x->shape.dims[x->shape.ndim - 1], format))
        return cm_fail(CM_BAD_VALUE, "the quantised weight does not fit x of shape %s",
                       cm_format_shape(&x->shape).text);

    // The planner sees the weight that the codes stand for, whose rows share a block evenly.
    cm_view weight = *words;
    weight.dtype = x->dtype;
    weight.offset = words->offset * 4 / size;
    weight.shape = (cm_shape){2, {outputs, x->shape.dims[x->shape.ndim - 1]}};
    weight.strides[0] = words->shape.dims[1] / BLOCK * 4 / size;
    cm_matmul_options with_format = *options;
    with_format.quantized = format;
    return cm_linear(x, &weight, &with_format, out_view);
}
