// A few rows times quantised weights, on the matrix units: shaders/matmul/quads.comp.
#include "ops/core/tiers.h"
#include "ops/matmul/plan.h"
#include "ops/mlp/mlp.h"

enum { MOST_ROWS = 32, SPAN = 256 };

cm_status cm_suits_quads(const cm_product *product, bool *out_suits) {
    *out_suits = product->quantized.bits && product->m <= MOST_ROWS &&
                 product->matrices[CM_A].dtype == CM_FLOAT16 &&
                 product->tiers >> CM_TIER_COOPMAT & 1;
    return *out_suits ? cm_has_quad_layout(product->device, out_suits) : CM_OK;
}

// More outputs share the loads of more rows. Only plain 4-bit codes leave registers for 64.
static int choose_outputs(const cm_product *product, int rows, int units) {
    if (rows <= 4) return 16;
    return rows == 16 && product->quantized.bits == 5 && product->n >= 44 * (int64_t)units ? 64
                                                                                           : 32;
}

// As many as the device holds at once, while each has two spans and its part of shared memory.
static int choose_subgroups(const cm_product *product, const cm_matmul_plan *plan, int units) {
    int subgroups = plan->tile.m <= 4 ? 16 : 8, resident = 512 / plan->tile.n;
    int64_t most =
        CM_MIN(resident * (int64_t)units / (plan->tiles_m * plan->tiles_n), product->k / SPAN / 2);
    while (subgroups > CM_MAX(most, 4)) subgroups /= 2;
    return subgroups;
}

cm_status cm_launch_quads(const cm_product *product) {
    const cm_device_info *info = cm_device_describe(product->device);
    int rows = product->m == 1 ? 1 : product->m <= 4 ? 4 : product->m <= 8 ? 8 : 16;
    int outputs = choose_outputs(product, rows, info->compute_units);
    cm_matmul_plan plan = {.tile = {.m = rows, .n = outputs},
                           .tiles_m = CM_CEIL_DIV(product->m, rows),
                           .tiles_n = CM_CEIL_DIV(product->n, outputs),
                           .splits = 1,
                           .split_depth = product->k};
    int subgroups = choose_subgroups(product, &plan, info->compute_units);

    cm_launch launch;
    cm_launch_begin(&launch, product->device, "matmul/quads.comp", "matmul_quads", CM_TIER_COOPMAT,
                    subgroups * info->subgroup_size);
    cm_define_operands(&launch, product, (bool[]){true, true}, 16);
    cm_define(&launch, "ONE_ROW", plan.tiles_m == 1 && product->batch.rank == 0);
    cm_define(&launch, "FRAGMENTS", outputs / 16);
    cm_define(&launch, "WHOLE_ITERATIONS", product->k % SPAN == 0 && info->kind != CM_CPU);
    cm_define_matrix_shape(&launch, cm_find_matrix_shape(product->device, CM_FLOAT16, CM_FLOAT32));
    double weights = (double)(cm_batch_count(product) * product->n) * (double)product->k;
    return cm_finish_launch(&launch, product, &plan, NULL, 1,
                            weights * product->quantized.bits / 8 * CM_COST_OF_BYTE);
}
