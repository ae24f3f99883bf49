// Layers whose weights are stored in 4 or 8 bits, as scale * (code - zero point).
//
// A weight is a uint32 matrix with a row for each block of 16 outputs, so that a workgroup reads
// one stretch of memory. Each output has its codes from the lowest bit up, padded to whole groups
// and then to whole runs of 16 words. A block holds the first run of each of its outputs, then the
// second, and so on. After those it holds a word for each group and output, in that order: a
// float32 scale, whose low byte is the zero point in place of the last digits.
#pragma once

#include "ops/matmul/matmul.h"

// cm_linear with such a weight. `x` is float16, bfloat16 or float32.
cm_status cm_quantized_linear(const cm_view *x, const cm_view *words, int64_t outputs,
                              cm_quantization format, const cm_matmul_options *options,
                              cm_view *out_view);
