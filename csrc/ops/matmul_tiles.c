// The tile tables, and the estimate that picks from them.
#include <math.h>
#include <stdlib.h>

#include "ops/matmul_plan.h"
#include "ops/tiers.h"

#define DIRECT(...) {.kernel = CM_KERNEL_DIRECT, __VA_ARGS__}
#define PORTABLE(...) {.kernel = CM_KERNEL_PORTABLE, __VA_ARGS__}
#define COOPMAT(...) {.kernel = CM_KERNEL_COOPMAT, __VA_ARGS__}

// On the matrix tier, k is for 16-bit operands; 8-bit ones take twice as many.
// clang-format off
static const cm_matmul_tile tiles[] = {
    DIRECT(.name = "matmul_direct_1x32", .m = 1, .n = 4, .team = 32, .speed = 0.3, .resident = 8),
    DIRECT(.name = "matmul_direct_4x32", .m = 4, .n = 4, .team = 32, .speed = 0.3, .resident = 6),
    DIRECT(.name = "matmul_direct_1x4", .m = 1, .n = 4, .team = 4, .speed = 0.3, .resident = 8),
    DIRECT(.name = "matmul_direct_4x4", .m = 4, .n = 4, .team = 4, .speed = 0.3, .resident = 6),
    DIRECT(.name = "matmul_direct_4x1", .m = 4, .n = 4, .team = 1, .speed = 0.2, .resident = 6),

    PORTABLE(.name = "matmul_128x128", .m = 128, .n = 128, .k = 8, .part_m = 8, .part_n = 8,
             .stages = 2, .speed = 0.65, .resident = 2),
    PORTABLE(.name = "matmul_64x64", .m = 64, .n = 64, .k = 16, .part_m = 8, .part_n = 4,
             .stages = 1, .speed = 0.5, .resident = 4),
    PORTABLE(.name = "matmul_32x32", .m = 32, .n = 32, .k = 16, .part_m = 4, .part_n = 4,
             .stages = 1, .speed = 0.3, .resident = 8),

    COOPMAT(.name = "matmul_128x256", .m = 128, .n = 256, .k = 32, .part_m = 64, .part_n = 64,
            .stages = 1, .speed = 5.0, .resident = 1),
    COOPMAT(.name = "matmul_128x128", .m = 128, .n = 128, .k = 64, .part_m = 64, .part_n = 32,
            .stages = 1, .speed = 5.2, .resident = 2),
    COOPMAT(.name = "matmul_64x64", .m = 64, .n = 64, .k = 64, .part_m = 32, .part_n = 32,
            .stages = 1, .speed = 3.0, .resident = 4),
    COOPMAT(.name = "matmul_16x64", .m = 16, .n = 64, .k = 64, .part_m = 16, .part_n = 16,
            .stages = 1, .speed = 1.2, .resident = 6),
};
// clang-format on

enum {
    DIRECT_THREADS = 128,
    DIRECT_LONGEST_SIDE = 32,
    CPU_LARGEST_TILE = 64 * 64, // larger ones only take longer to compile there
    SHORTEST_SPLIT = 256,
};

// Times are in the plain floating-point operations that one unit could do meanwhile.
#define LAUNCH_TIME 1.2e6
#define LOAD_LATENCY 2.5e5
#define COST_OF_CACHED_BYTE 8.0

static bool lies_along_k(const cm_matrix *matrix) {
    return !matrix->row_stride ||
           (matrix->column_stride && llabs(matrix->column_stride) <= llabs(matrix->row_stride));
}

// Each of these completes a plan for its kernel, and returns the shared memory that it needs, or
// -1 if the kernel cannot run the product.

static int fit_direct(const cm_product *product, cm_matmul_plan *plan) {
    if (CM_MIN(product->m, product->n) > DIRECT_LONGEST_SIDE) return -1;
    cm_matmul_tile *tile = &plan->tile;
    int size = cm_dtypes[product->matrices[CM_A].dtype].size, vector = CM_MIN(16 / size, 8);
    plan->along_k[CM_A] = true;
    if (!plan->along_k[CM_B]) tile->n = CM_MAX(tile->n, vector);
    tile->k = tile->team * vector;
    plan->threads = DIRECT_THREADS;
    plan->vector_bytes = vector * size;
    return tile->m * tile->n * DIRECT_THREADS * cm_dtypes[product->sum_dtype].size;
}

static int fit_portable(const cm_product *product, cm_matmul_plan *plan) {
    const cm_matmul_tile *tile = &plan->tile;
    int sum_size = cm_dtypes[product->sum_dtype].size;
    if (tile->part_m * tile->part_n * sum_size > 256 && sum_size == 8) return -1;
    plan->threads = tile->m / tile->part_m * (tile->n / tile->part_n);
    plan->vector_bytes = CM_MIN(16, 4 * cm_dtypes[product->matrices[CM_A].dtype].size);
    return tile->stages * tile->k * (tile->m + tile->n + 8) * sum_size;
}

static int fit_coopmat(const cm_product *product, cm_matmul_plan *plan) {
    cm_matmul_tile *tile = &plan->tile;
    cm_dtype dtype = product->matrices[CM_A].dtype;
    const cm_matrix_shape *shape = cm_find_matrix_shape(product->device, dtype, product->sum_dtype);
    int size = cm_dtypes[dtype].size;
    // Subgroups of a CPU are narrow, so each thread would have too many loads to compile quickly.
    if (cm_device_describe(product->device)->kind == CM_CPU) tile->k = 16;
    tile->k = tile->k * 2 / size;
    if (!shape || tile->part_m % shape->m || tile->part_n % shape->n || tile->k % shape->k)
        return -1;
    plan->shape = shape;
    int subgroups = tile->m / tile->part_m * (tile->n / tile->part_n);
    plan->threads = subgroups * cm_device_describe(product->device)->subgroup_size;
    // A fragment must start on a vector.
    plan->vector_bytes = CM_MIN(16, CM_MIN(shape->k, CM_MIN(shape->m, shape->n)) * size);
    if (plan->vector_bytes < 8) return -1;

    int slices = 0;
    for (int i = CM_A; i <= CM_B; i++) {
        int extent = i == CM_A ? tile->m : tile->n;
        int line_bytes = (plan->along_k[i] ? tile->k : extent) * size;
        slices += (plan->along_k[i] ? extent : tile->k) * (line_bytes | plan->vector_bytes);
    }
    return CM_MAX(tile->stages * slices, subgroups * shape->m * (CM_MAX(shape->n, 32) + 4) * 4);
}

static bool fit(const cm_product *product, const cm_matmul_tile *tile, cm_matmul_plan *out_plan) {
    const cm_device_info *info = cm_device_describe(product->device);
    cm_tier tier = tile->kernel == CM_KERNEL_COOPMAT ? CM_TIER_COOPMAT : CM_TIER_PORTABLE;
    if (!(product->tiers >> tier & 1)) return false;
    if (info->kind == CM_CPU && tile->m * tile->n > CPU_LARGEST_TILE) return false;

    *out_plan = (cm_matmul_plan){.tile = *tile};
    for (int i = CM_A; i <= CM_B; i++) out_plan->along_k[i] = lies_along_k(&product->matrices[i]);
    int shared_memory = tile->kernel == CM_KERNEL_DIRECT     ? fit_direct(product, out_plan)
                        : tile->kernel == CM_KERNEL_PORTABLE ? fit_portable(product, out_plan)
                                                             : fit_coopmat(product, out_plan);
    out_plan->tiles_m = CM_CEIL_DIV(product->m, out_plan->tile.m);
    out_plan->tiles_n = CM_CEIL_DIV(product->n, out_plan->tile.n);
    return shared_memory >= 0 && shared_memory <= info->max_shared_memory &&
           out_plan->threads <= info->max_workgroup_size;
}

// False if the splits would be too short, or their partial sums larger than the operands.
static bool split(const cm_product *product, int64_t splits, cm_matmul_plan *plan) {
    plan->split_depth = CM_ROUND_UP(CM_CEIL_DIV(CM_MAX(product->k, 1), splits), plan->tile.k);
    plan->splits = CM_CEIL_DIV(CM_MAX(product->k, 1), plan->split_depth);
    double m = (double)product->m, n = (double)product->n;
    double partial = (double)splits * m * n * cm_dtypes[product->sum_dtype].size;
    double operands = (m + n) * (double)product->k * cm_dtypes[product->matrices[CM_A].dtype].size;
    return splits == 1 || (product->k / splits >= SHORTEST_SPLIT && partial <= operands);
}

static double estimate(const cm_product *product, const cm_matmul_plan *plan) {
    const cm_matmul_tile *tile = &plan->tile;
    double units = cm_device_describe(product->device)->compute_units;
    double batches = (double)cm_batch_count(product), depth = (double)plan->split_depth;
    double m = (double)product->m, n = (double)product->n;
    double per_group = tile->team ? (double)plan->threads / tile->team : 1;
    double count = batches * (double)plan->tiles_m * (double)plan->tiles_n * (double)plan->splits;
    double groups_a_unit = ceil(count / per_group / units);

    double arithmetic = groups_a_unit * per_group * 2 * tile->m * tile->n * depth / tile->speed;
    double latency = ceil(groups_a_unit / tile->resident) * (depth / tile->k + 2) * LOAD_LATENCY;
    double memory = batches * (m + n) * (double)product->k *
                    cm_dtypes[product->matrices[CM_A].dtype].size * CM_COST_OF_BYTE / units;
    double time = fmax(arithmetic, fmax(latency, memory)) + 0.1 * (arithmetic + latency);
    if (plan->splits == 1) return time;
    double partial = batches * (double)plan->splits * m * n * cm_dtypes[product->sum_dtype].size;
    return time + LAUNCH_TIME + 2 * partial * COST_OF_CACHED_BYTE / units;
}

cm_status cm_choose_plan(const cm_product *product, cm_matmul_plan *out_plan) {
    double best = INFINITY;
    for (int i = 0; i < CM_COUNT(tiles); i++) {
        cm_matmul_plan plan;
        if (!fit(product, &tiles[i], &plan)) continue;
        for (int64_t splits = 1; split(product, splits, &plan); splits *= 2) {
            double time = estimate(product, &plan);
            if (time >= best) continue;
            best = time;
            *out_plan = plan;
        }
    }
    if (best < INFINITY) return CM_OK;
    return cm_fail(CM_FAILED, "matmul: no kernel fits the limits of %s",
                   cm_device_describe(product->device)->name);
}
