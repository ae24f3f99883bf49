// Layers whose weights are stored in blocks of a few bits: shaders/matmul/formats.glsl.
//
// A weight is a uint32 matrix with a row for each output, padded to whole blocks and to 16 bytes.
// So that loads are aligned, a block is cut in two: its body has as many times 16 bytes as fit, and
// its head the rest. A row holds all its bodies, and then all its heads. A last block of Q4_K may
// leave out the codes of whole runs of 64 weights that the row does not have.
#pragma once

#include "ops/matmul/matmul.h"

enum { CM_CODES = 16 }; // that kernels read at once, as in codes.glsl

// cm_linear with such a weight. `x` is float16, bfloat16 or float32.
cm_status cm_quantized_linear(const cm_view *x, const cm_view *words, cm_quantization format,
                              const cm_matmul_options *options, cm_view *out_view);

// The (outputs, inputs) values that such a weight stands for, in one of those dtypes.
cm_status cm_unpack(const cm_view *words, int64_t inputs, cm_quantization format, cm_dtype dtype,
                    cm_view *out_view);

void cm_define_format(cm_launch *launch, const cm_quantization *format);
