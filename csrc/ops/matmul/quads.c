// A few rows times quantised weights, on the matrix units: shaders/matmul/quads.comp.
#include "ops/core/tiers.h"
#include "ops/matmul/plan.h"
#include "ops/mlp/mlp.h"

enum { MOST_ROWS = 32, SPAN = 256 };

cm_status cm_suits_quads(const cm_product *product, bool *out_suits) {
    *out_suits = product->quantized.bits && product->m <= cm_debug_option("qrows", MOST_ROWS) &&
                 product->matrices[CM_A].dtype == CM_FLOAT16 &&
                 product->tiers >> CM_TIER_COOPMAT & 1;
    return *out_suits ? cm_has_quad_layout(product->device, out_suits) : CM_OK;
}

cm_status cm_launch_quads(const cm_product *product) {
    const cm_device_info *info = cm_device_describe(product->device);
    int rows = product->m == 1 ? 1 : product->m <= 4 ? 4 : product->m <= 8 ? 8 : 16;
    rows = (int)cm_debug_option("qm", rows);
    int outputs = (int)cm_debug_option("qn", rows > 4 ? 32 : 16);
    cm_matmul_plan plan = {.tile = {.m = rows, .n = outputs},
                           .tiles_m = CM_CEIL_DIV(product->m, rows),
                           .tiles_n = CM_CEIL_DIV(product->n, outputs),
                           .splits = 1,
                           .split_depth = product->k};
    int subgroups = (int)cm_debug_option("qs", plan.tiles_n < 4 * (int64_t)info->compute_units ? 8 : 4);

    cm_launch launch;
    cm_launch_begin(&launch, product->device, "matmul/quads.comp", "matmul_quads", CM_TIER_COOPMAT,
                    subgroups * info->subgroup_size);
    cm_define_operands(&launch, product, (bool[]){true, true}, 16);
    cm_define(&launch, "FRAGMENTS", outputs / 16);
    cm_define(&launch, "PREFETCH", (int)cm_debug_option("qp", 0));
    cm_define(&launch, "WHOLE_SPANS", product->k % SPAN == 0 && info->kind != CM_CPU);
    cm_define_matrix_shape(&launch, cm_find_matrix_shape(product->device, CM_FLOAT16, CM_FLOAT32));
    double weights = (double)(cm_batch_count(product) * product->n) * (double)product->k;
    return cm_finish_launch(&launch, product, &plan, NULL, 1,
                            weights * product->quantized.bits / 8 * CM_COST_OF_BYTE);
}
