// What the matmul planner's files share: a product in the kernels' terms, and a way to run it.
#pragma once

#include "ops/activation.h"
#include "ops/layout.h"

typedef struct {
    cm_buffer *buffer; // NULL if there is none
    cm_dtype dtype;
    int64_t offset, row_stride, column_stride; // a side of length 1 has stride 0
} cm_matrix;

// A is m x k, and B is held transposed, as n x k. They have one dtype.
enum { CM_A, CM_B, CM_C, CM_RESIDUAL, CM_PRODUCT_OPERANDS };

// C = activation(A * B + bias) + residual, for each item of the batch. C is not empty.
typedef struct {
    cm_device *device;
    int64_t m, n, k;
    cm_matrix matrices[CM_PRODUCT_OPERANDS], bias;
    cm_activation activation;
    cm_dtype sum_dtype;
    unsigned tiers;
    cm_layout batch;
} cm_product;

typedef enum { CM_KERNEL_DIRECT, CM_KERNEL_PORTABLE, CM_KERNEL_COOPMAT } cm_matmul_kernel;

typedef struct {
    const char *name;
    cm_matmul_kernel kernel;
    int m, n, k;
    int part_m, part_n; // the sums of one thread, or of one subgroup on the matrix tier
    int stages;
    int team; // direct kernel: the threads that share one tile

    // For the time estimate: its rate on a busy unit, over the unit's peak in plain arithmetic,
    // and how many of its workgroups a unit holds.
    double speed;
    int resident;
} cm_matmul_tile;

typedef struct {
    cm_matmul_tile tile;
    const cm_matrix_shape *shape;
    int threads, vector_bytes;
    bool along_k[2]; // which way the vectors of A and B lie
    int64_t tiles_m, tiles_n;
    int64_t splits, split_depth;
} cm_matmul_plan;

// ---- matmul_run.c ----

// Rearranges the product as it sees fit.
cm_status cm_run_product(cm_product *product);

int64_t cm_batch_count(const cm_product *product);

// Whether the operand's vectors of `bytes`, lying as `along_k` says, are single loads.
bool cm_is_aligned(const cm_product *product, int operand, bool along_k, int bytes);

// ---- matmul_tiles.c ----

cm_status cm_choose_plan(const cm_product *product, cm_matmul_plan *out_plan);

// ---- matmul_launch.c ----

cm_status cm_launch_product(const cm_product *product, const cm_matmul_plan *plan);
