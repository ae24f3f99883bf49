// Turning a product into the form that runs fastest.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ops/core/tiers.h"
#include "ops/matmul/plan.h"
#include "ops/matmul/quantized.h"

enum { REALIGNED_SIDE = 1024, REALIGNED_DEPTH = 128, REALIGNED_SHARED_MEMORY = 20 << 10 };
enum { MAPPED_SIDE = 512 };
enum { UNPACKED_SIDE = 128, MOST_UNPACKED_WEIGHTS = 1 << 27 };
enum { SHORT_EPILOGUE = 12 }; // nodes

int64_t cm_batch_count(const cm_product *product) {
    int64_t count = 1;
    for (int d = 0; d < product->batch.rank; d++) count *= product->batch.shape[d];
    return count;
}

bool cm_has_long_epilogue(const cm_product *product) {
    const cm_expression *epilogue = product->epilogue;
    return epilogue && (cm_expression_is_heavy(epilogue) || epilogue->node_count > SHORT_EPILOGUE);
}

bool cm_lies_along_k(const cm_matrix *matrix) {
    return !matrix->row_stride ||
           (matrix->column_stride && llabs(matrix->column_stride) <= llabs(matrix->row_stride));
}

bool cm_is_aligned(const cm_product *product, int operand, bool along_k, int bytes) {
    const cm_matrix *matrix = &product->matrices[operand];
    int64_t rows = operand == CM_B ? product->n : product->m;
    int64_t columns = operand >= CM_C ? product->n : product->k;
    int64_t elements = bytes / cm_dtypes[matrix->dtype].size;
    if (operand == CM_A && product->windows)
        return product->windows->group_size % elements == 0 &&
               cm_has_channel_runs(product->windows->images, elements);
    bool contiguous =
        along_k ? matrix->column_stride == 1 || columns <= 1 : matrix->row_stride == 1 || rows == 1;
    return contiguous && matrix->offset % elements == 0 &&
           (along_k ? matrix->row_stride : matrix->column_stride) % elements == 0 &&
           cm_layout_is_aligned(&product->batch, operand, product->batch.rank, elements);
}

bool cm_fits_tensor(const cm_product *product, int operand, bool along_k, int bytes) {
    const cm_matrix *matrix = &product->matrices[operand];
    int64_t rows = operand == CM_B ? product->n : product->m;
    int64_t columns = operand == CM_C ? product->n : product->k;
    int64_t stride = along_k ? matrix->row_stride : matrix->column_stride;
    int size = cm_dtypes[matrix->dtype].size;
    return cm_is_aligned(product, operand, along_k, bytes) && matrix->offset % (16 / size) == 0 &&
           cm_layout_is_aligned(&product->batch, operand, product->batch.rank, 16 / size) &&
           stride >= CM_MAX(along_k ? columns : rows, 1) &&
           stride * (along_k ? rows : columns) * size < INT32_MAX;
}

bool cm_fits_map(const cm_product *product, int operand) {
    const cm_matrix *matrix = &product->matrices[operand];
    bool along_k = cm_lies_along_k(matrix);
    int64_t reach = 0, size = cm_dtypes[matrix->dtype].size;
    for (int d = 0; d < product->batch.rank; d++) {
        if (product->batch.strides[d][operand] < 0) return false;
        reach += product->batch.strides[d][operand] * product->batch.shape[d];
    }
    return cm_is_aligned(product, operand, along_k, 16) && (along_k || size == 2) &&
           (along_k ? matrix->row_stride : matrix->column_stride) > 0 &&
           reach * size / 16 < INT32_MAX;
}

// Batches that share B become more rows of one product.
static void merge_batch_into_rows(cm_product *product) {
    cm_layout *batch = &product->batch;
    if (batch->rank == 0) return;
    const int64_t *strides = batch->strides[batch->rank - 1];
    int64_t rows = product->m * batch->shape[batch->rank - 1];
    if (strides[CM_B] != 0 || rows > INT32_MAX / 2) return;
    for (int i = 0; i < batch->operands; i++)
        if (i != CM_B && product->m > 1 &&
            strides[i] != product->m * product->matrices[i].row_stride)
            return;
    for (int i = 0; i < batch->operands; i++)
        if (i != CM_B && product->m == 1) product->matrices[i].row_stride = strides[i];
    product->m = rows;
    batch->rank--;
}

// (A B)^T = B^T A^T.
static void transpose(cm_product *product) {
    cm_matrix *matrices = product->matrices, a = matrices[CM_A];
    matrices[CM_A] = matrices[CM_B];
    matrices[CM_B] = a;
    cm_swap(&product->m, &product->n);
    for (int i = CM_C; i < product->batch.operands; i++)
        cm_swap(&matrices[i].row_stride, &matrices[i].column_stride);
    for (int d = 0; d < product->batch.rank; d++)
        cm_swap(&product->batch.strides[d][CM_A], &product->batch.strides[d][CM_B]);
}

// Matrix units read bytes at full speed only along K, and warpgroups read only what a tensor map
// can describe. A large product pays for a copy.
static cm_status realign(cm_product *product, cm_buffer *out_copies[2]) {
    cm_dtype dtype = product->matrices[CM_A].dtype;
    bool bytes = dtype == CM_INT8;
    int64_t side = CM_MIN(product->m, product->n);
    if (bytes
            ? side < REALIGNED_SIDE || product->k < REALIGNED_DEPTH
            : !(product->tiers >> CM_TIER_WARPGROUP & 1) || CM_MIN(side, product->k) < MAPPED_SIDE)
        return CM_OK;
    const cm_matrix_shape *shape = cm_find_matrix_shape(product->device, dtype, product->acc_dtype);
    if (!(product->tiers >> CM_TIER_COOPMAT & 1) || product->windows || product->quantized.bits ||
        !shape || cm_fragment_vector_bytes(shape) < 8 ||
        cm_device_describe(product->device)->max_shared_memory < REALIGNED_SHARED_MEMORY)
        return CM_OK;
    for (int i = CM_A; i <= CM_B; i++)
        if (bytes ? !cm_is_aligned(product, i, true, 16) : !cm_fits_map(product, i))
            CM_TRY(cm_realign_operand(product, shape, i, &out_copies[i]));
    return CM_OK;
}

// The fastest kernels cannot read codes, and the others unpack them again for each tile of rows.
static cm_status unpack_weights(cm_product *product, cm_buffer **out_copy) {
    const cm_matrix *b = &product->matrices[CM_B];
    int size = cm_dtypes[b->dtype].size;
    if (!product->quantized.bits || size != 2 || CM_MIN(product->m, product->n) < UNPACKED_SIDE ||
        product->n * product->k > MOST_UNPACKED_WEIGHTS)
        return CM_OK;
    cm_product unpacked = *product;
    unpacked.quantized = (cm_quantization){0};
    unpacked.matrices[CM_B] = (cm_matrix){
        .dtype = b->dtype, .row_stride = CM_ROUND_UP(product->k, CM_CODES), .column_stride = 1};
    bool pays;
    CM_TRY(cm_unpacking_pays(product, &unpacked, &pays));
    if (!pays) return CM_OK;

    int64_t row_words = b->row_stride * size / 4;
    cm_view values, words = {.device = product->device,
                             .buffer = b->buffer,
                             .dtype = CM_UINT32,
                             .offset = b->offset * size / 4,
                             .shape = {2, {product->n, row_words}},
                             .strides = {row_words, 1}};
    CM_TRY(cm_unpack(&words, product->k, product->quantized, b->dtype, &values));
    unpacked.matrices[CM_B].buffer = *out_copy = values.buffer;
    *product = unpacked;
    return CM_OK;
}

static cm_status choose_tested_plan(cm_product *product, cm_matmul_plan *out_plan) {
    CM_TRY(cm_choose_plan(product, out_plan));
    if (out_plan->tile.kernel != CM_KERNEL_PACKED || product->tiers & CM_ONLY_PACKING) return CM_OK;
    bool works;
    CM_TRY(cm_test_packing(product->device, &works));
    if (works) return CM_OK;
    product->tiers |= CM_NO_PACKING;
    return cm_choose_plan(product, out_plan);
}

static cm_status plan_and_launch(cm_product *product) {
    if (product->tune) CM_TRY(cm_tune_product(product, product->tune));
    cm_matmul_plan plan;
    CM_TRY(choose_tested_plan(product, &plan));
    return cm_launch_product(product, &plan);
}

// A driver that passed the self-test may still reject matrices in another layout.
static cm_status fall_back(cm_product *product) {
    if ((product->tiers & ~CM_NO_PACKING) != (1U << CM_TIER_PORTABLE | 1U << CM_TIER_COOPMAT))
        return CM_COMPILE_FAILED;
    char reason[1024];
    snprintf(reason, sizeof reason, "%s", cm_error());
    product->tiers = 1U << CM_TIER_PORTABLE;
    CM_TRY(plan_and_launch(product));
    cm_drop_tier(product->device, CM_TIER_COOPMAT, reason);
    return CM_OK;
}

cm_status cm_run_product(cm_product *product) {
    CM_TRY(cm_consult_speeds(product));
    bool in_quads;
    CM_TRY(cm_suits_quads(product, &in_quads));
    if (in_quads) return cm_launch_quads(product);

    cm_buffer *copies[2] = {NULL, NULL}, *unpacked = NULL;
    cm_status status = unpack_weights(product, &unpacked);
    if (status == CM_OK) status = realign(product, copies);
    if (status == CM_OK) status = plan_and_launch(product);
    if (status == CM_COMPILE_FAILED) status = fall_back(product);
    cm_buffer_release(unpacked);
    cm_buffer_release(copies[CM_A]);
    cm_buffer_release(copies[CM_B]);
    return status;
}

void cm_begin_product(const cm_factors *factors, const cm_expression *epilogue,
                      cm_product *out_product) {
    int acc = 0;
    while (epilogue->nodes[acc].kind != CM_NODE_PRODUCT) acc++;
    memset(out_product->matrices, 0, sizeof out_product->matrices);
    out_product->device = factors->a.device;
    out_product->epilogue = cm_expression_uncast(epilogue) == acc ? NULL : epilogue;
    out_product->acc_dtype = epilogue->nodes[acc].dtype;
    out_product->precision = factors->precision;
    out_product->quantized = factors->quantized;
    out_product->tune = factors->tune;
    out_product->tiers = factors->tiers;
    out_product->spare_registers = 0;
    out_product->out_spills = NULL;
    out_product->windows = NULL;
    cm_layout_begin(&out_product->batch, CM_EXTRAS + epilogue->view_count);
}

cm_status cm_multiply(const cm_factors *factors, const cm_expression *epilogue,
                      const cm_view *out) {
    const cm_shape *shape = &out->shape;
    cm_view b = factors->b;
    cm_view_swap_axes(&b, b.shape.ndim - 2, b.shape.ndim - 1);
    const cm_view *views[CM_PRODUCT_OPERANDS] = {&factors->a, &b, out};
    for (int i = 0; i < epilogue->view_count; i++) views[CM_EXTRAS + i] = epilogue->views[i];

    cm_product product;
    cm_begin_product(factors, epilogue, &product);
    product.m = shape->dims[shape->ndim - 2];
    product.n = shape->dims[shape->ndim - 1];
    product.k = b.shape.dims[b.shape.ndim - 1];
    for (int i = 0; i < product.batch.operands; i++)
        product.matrices[i] = (cm_matrix){.buffer = views[i]->buffer,
                                          .dtype = views[i]->dtype,
                                          .offset = views[i]->offset,
                                          .row_stride = cm_broadcast_stride(views[i], 2, 0),
                                          .column_stride = cm_broadcast_stride(views[i], 2, 1)};
    for (int axis = 0; axis < shape->ndim - 2; axis++)
        cm_layout_add_axis(&product.batch, shape, axis, views);
    merge_batch_into_rows(&product);
    // Kernels write along the rows of C, and the narrow ones are narrow in m.
    const cm_matrix *c = &product.matrices[CM_C];
    if (product.m > 1 && !product.quantized.bits &&
        (product.n == 1 || llabs(c->row_stride) < llabs(c->column_stride)))
        transpose(&product);
    return cm_run_product(&product);
}
