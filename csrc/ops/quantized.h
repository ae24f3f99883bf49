// Layers whose weights are stored in 4 or 8 bits, as scale * (code - zero point).
//
// A weight is a uint32 matrix with a row for each output. A row holds its codes from the lowest bit
// up, padded to whole groups; then for each group a float32 scale, whose low byte is the zero point
// in place of the last digits; then padding to a multiple of 16 bytes.
#pragma once

#include "ops/matmul.h"

// cm_linear with such a weight. `x` is float16, bfloat16 or float32.
cm_status cm_quantized_linear(const cm_view *x, const cm_view *words, cm_quantization format,
                              const cm_matmul_options *options, cm_view *out_view);
