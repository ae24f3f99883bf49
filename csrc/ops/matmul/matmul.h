// Matrix products, with NumPy's shapes and dtypes. All views are on one device.
#pragma once

#include "ops/expression/activation.h"
#include "ops/window/window.h"

typedef enum { CM_PRECISION_HIGHEST, CM_PRECISION_HIGH, CM_PRECISION_HALF } cm_precision;

enum { CM_MAX_MATMUL_TILES = 32 };

typedef struct {
    const char *name;
    cm_tier tier;
    int splits;
    double seconds;
} cm_tile_time;

typedef struct {
    int count;
    cm_tile_time items[CM_MAX_MATMUL_TILES];
} cm_tile_times;

// The format of a B that holds codes (see quantized.h). Plain values have all zeros.
typedef struct {
    char name[8];
    int block, block_bytes; // a block's weights and its size
    int bits;               // a weight, rounded up
} cm_quantization;

// All zeros ask for a plain product.
typedef struct {
    const cm_dtype *dtype; // of the result
    cm_precision precision;
    // result = activation(a @ b + bias) + residual. The bias has one value a column.
    const cm_view *bias, *residual;
    cm_activation activation;
    cm_quantization quantized;
    unsigned tiers;      // a bit for each tier to choose from, in place of the allowed ones
    cm_tile_times *tune; // if given, every candidate is timed, and the result stored
} cm_matmul_options;

// A product that is ready to run. Both operands have one dtype, and at least two axes.
typedef struct {
    cm_view a, b;
    cm_precision precision;
    cm_quantization quantized;
    unsigned tiers;
    cm_tile_times *tune;
    cm_window window; // if it has a kind, `a` holds images and `b` any weights, for cm_slide
} cm_factors;

enum { CM_MAX_EPILOGUE_VIEWS = 4 };
// Leaves room for a kernel's tiles to reach past the end.
enum { CM_LONGEST_SIDE = INT32_MAX - (1 << 20) };

// Starts an epilogue with activation(a @ b + bias) + residual, as `dtype`. Either view may be NULL.
void cm_express_layer(cm_dtype acc_dtype, const cm_view *bias, cm_activation activation,
                      const cm_view *residual, cm_dtype dtype, cm_expression *out_epilogue);

// Writes the epilogue, an expression without reductions whose CM_NODE_PRODUCT is a @ b, to `out`.
// That has the product's full shape, is not empty, and overlaps nothing that is read.
cm_status cm_multiply(const cm_factors *factors, const cm_expression *epilogue, const cm_view *out);

cm_status cm_matmul(const cm_view *a, const cm_view *b, const cm_matmul_options *options,
                    cm_view *out_view);

// Multiplies into an existing view, which may overlap the operands.
cm_status cm_matmul_into(const cm_view *a, const cm_view *b, const cm_matmul_options *options,
                         const cm_view *out);

// x @ weight.T, where x is (..., in) and weight is (out, in).
cm_status cm_linear(const cm_view *x, const cm_view *weight, const cm_matmul_options *options,
                    cm_view *out_view);
