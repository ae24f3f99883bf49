// A few rows times quantised weights, on the matrix units: shaders/matmul/quads.comp.
#include "ops/core/tiers.h"
#include "ops/matmul/plan.h"
#include "ops/mlp/mlp.h"

enum { MOST_ROWS = 8, OUTPUTS = 16 };

cm_status cm_suits_quads(const cm_product *product, bool *out_suits) {
    const cm_quantization *format = &product->quantized;
    // Two threads' codes must lie in one group.
    *out_suits = format->bits && format->group_size % (256 / format->bits) == 0 &&
                 product->m <= MOST_ROWS && product->matrices[CM_A].dtype == CM_FLOAT16 &&
                 product->tiers >> CM_TIER_COOPMAT & 1 &&
                 cm_device_describe(product->device)->shuffles;
    return *out_suits ? cm_has_quad_layout(product->device, out_suits) : CM_OK;
}

cm_status cm_launch_quads(const cm_product *product) {
    const cm_device_info *info = cm_device_describe(product->device);
    cm_matmul_plan plan = {.tile = {.m = product->m <= 4 ? 4 : 8, .n = OUTPUTS},
                           .tiles_m = 1,
                           .tiles_n = CM_CEIL_DIV(product->n, OUTPUTS),
                           .splits = 1,
                           .split_depth = product->k};
    int subgroups = plan.tiles_n < 2 * (int64_t)info->compute_units ? 8 : 4;

    cm_launch launch;
    cm_launch_begin(&launch, product->device, "matmul/quads.comp", "matmul_quads", CM_TIER_COOPMAT,
                    subgroups * info->subgroup_size);
    cm_define_operands(&launch, product, (bool[]){true, true}, 16);
    cm_define_matrix_shape(&launch, cm_find_matrix_shape(product->device, CM_FLOAT16, CM_FLOAT32));
    double weights = (double)(cm_batch_count(product) * product->n) * (double)product->k;
    return cm_finish_launch(&launch, product, &plan, NULL, 1,
                            weights * product->quantized.bits / 8 * CM_COST_OF_BYTE);
}
