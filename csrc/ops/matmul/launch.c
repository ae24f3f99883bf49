// The defines and arguments of the kernels in shaders/matmul.
#include <stdlib.h>
#include <string.h>

#include "ops/core/tiers.h"
#include "ops/matmul/plan.h"
#include "ops/matmul/quantized.h"

enum { RUN = 4, COMBINE_THREADS = 128 };          // RUN as in epilogue.glsl
enum { MAP_BYTES = 128, MOST_COPIED_NODES = 16 }; // of the warpgroup kernel
// An int8 layer's epilogue also scales and rounds, which takes many nodes of one instruction.
enum { MOST_COPIED_INT8_NODES = 36 };

static const char *const files[] = {
    [CM_KERNEL_DIRECT] = "matmul/direct.comp",     [CM_KERNEL_PORTABLE] = "matmul/portable.comp",
    [CM_KERNEL_COOPMAT] = "matmul/coopmat.comp",   [CM_KERNEL_PACKED] = "matmul/packed.comp",
    [CM_KERNEL_COOPMAT2] = "matmul/coopmat2.comp", [CM_KERNEL_WARPGROUP] = "matmul/warpgroup.comp",
};

static bool multiplies_bytes(const cm_product *product) {
    return product->matrices[CM_A].dtype == CM_INT8;
}

// The result has 16 bits, or is that of an int8 layer that is quantised again.
static bool has_fast_math(const cm_product *product) {
    cm_dtype dtype = cm_expression_dtype(product->epilogue);
    return cm_dtypes[dtype].size == 2 || (dtype == CM_INT8 && multiplies_bytes(product));
}

// An int8 layer has no `activation` of its own, since that follows its scales.
static bool has_fast_gelu(const cm_product *product) {
    return has_fast_math(product) && multiplies_bytes(product);
}

// Whether 128 copies of it compile quickly. Those of a power or a tangent take minutes.
static bool is_short(const cm_product *product) {
    const cm_expression *epilogue = product->epilogue;
    for (int n = 0; epilogue && n < epilogue->node_count; n++) {
        const cm_node *node = &epilogue->nodes[n];
        if (node->heavy && !(has_fast_math(product) && strstr(node->function, "activate_")) &&
            !(has_fast_gelu(product) && strstr(node->function, "op_gelu")))
            return false;
    }
    return !epilogue || epilogue->node_count <= (multiplies_bytes(product) ? MOST_COPIED_INT8_NODES
                                                                           : MOST_COPIED_NODES);
}

// At least the largest offset that a kernel forms.
static int64_t largest_offset(const cm_product *product, const cm_matmul_plan *plan) {
    int64_t largest = 0;
    for (int i = 0; i < product->batch.operands; i++) {
        const cm_matrix *matrix = &product->matrices[i];
        int64_t rows = i == CM_B ? product->n : product->m * (i == CM_C ? plan->splits : 1);
        int64_t span = llabs(matrix->row_stride) * rows +
                       llabs(matrix->column_stride) * (i <= CM_B ? product->k : product->n);
        if (i == CM_A && product->windows) span = cm_view_span(product->windows->images);
        for (int d = 0; d < product->batch.rank; d++)
            span += llabs(product->batch.strides[d][i]) * product->batch.shape[d];
        largest = CM_MAX(largest, span);
    }
    return largest;
}

static void pass_matrix(cm_launch *launch, bool wide, const cm_matrix *matrix, bool written) {
    (written ? cm_pass_output : cm_pass_input)(launch, matrix->buffer,
                                               matrix->offset * cm_dtypes[matrix->dtype].size);
    cm_pass_index(launch, wide, matrix->row_stride);
    cm_pass_index(launch, wide, matrix->column_stride);
}

// Whether a tile at the edge can move inside the matrix and keep its accesses aligned.
static bool tile_can_move(const cm_product *product, const cm_matmul_plan *plan, int operand,
                          bool c_aligned) {
    int64_t rows = operand == CM_A ? product->m : product->n;
    int size = cm_dtypes[product->matrices[operand].dtype].size;
    if (operand == CM_A && product->windows) return false;
    return plan->tile.stages && rows >= (operand == CM_A ? plan->tile.m : plan->tile.n) &&
           (plan->along_k[operand] || rows * size % plan->vector_bytes == 0) &&
           (operand == CM_A || !c_aligned || rows % RUN == 0);
}

static void define_epilogue(cm_launch *launch, const cm_product *product, bool c_aligned) {
    const cm_expression *epilogue = product->epilogue;
    int run_bytes[CM_MAX_EPILOGUE_VIEWS] = {0};
    for (int i = 0; i < epilogue->view_count; i++) {
        int bytes = RUN * cm_dtypes[product->matrices[CM_EXTRAS + i].dtype].size;
        if (c_aligned && bytes <= 16 && cm_is_aligned(product, CM_EXTRAS + i, true, bytes))
            run_bytes[i] = bytes;
    }
    cm_define_text(launch, "RUN_BYTES", "");
    cm_define_entry(launch, "int[]", "iiii", run_bytes[0], run_bytes[1], run_bytes[2],
                    run_bytes[3]);
    int result = cm_expression_uncast(epilogue);
    cm_define(launch, "FAST_MATH", has_fast_math(product));
    if (has_fast_gelu(product)) cm_define(launch, "FAST_GELU", 1);
    cm_define(launch, "CONSTANTS", epilogue->constant_count);
    cm_define_nodes(launch, "EPILOGUE", epilogue, result, false, run_bytes);
    cm_define(launch, "RESULT_NODE", result);
    cm_define_text(launch, "RESULT_T", cm_dtypes[epilogue->nodes[result].dtype].tag);
}

static int64_t count_tiles(const cm_product *product, const cm_matmul_plan *plan) {
    return cm_batch_count(product) * plan->splits * plan->tiles_m * plan->tiles_n;
}

cm_status cm_finish_launch(cm_launch *launch, const cm_product *product, const cm_matmul_plan *plan,
                           const cm_packed *packed, int tiles_a_group, double cost) {
    const cm_matrix *matrices = product->matrices;
    int out_size = cm_dtypes[matrices[CM_C].dtype].size;
    cm_define_text(launch, "IN_T", cm_dtypes[matrices[CM_A].dtype].tag);
    cm_define_text(launch, "ACC_T", cm_dtypes[product->acc_dtype].tag);
    cm_define_text(launch, "OUT_T", cm_dtypes[matrices[CM_C].dtype].tag);
    cm_define(launch, "TILE_M", plan->tile.m);
    cm_define(launch, "TILE_N", plan->tile.n);
    cm_define(launch, "BATCH_RANK", product->batch.rank);
    bool c_aligned = out_size < 8 && cm_is_aligned(product, CM_C, true, RUN * out_size);
    cm_define(launch, "C_ALIGNED", c_aligned);
    cm_define(launch, "A_CLAMPED", !tile_can_move(product, plan, CM_A, c_aligned));
    cm_define(launch, "B_CLAMPED", !tile_can_move(product, plan, CM_B, c_aligned));
    cm_define(launch, "OPERANDS", product->batch.operands);
    if (product->windows) cm_define(launch, "WINDOWS", 1);
    if (product->epilogue) define_epilogue(launch, product, c_aligned);

    bool wide;
    CM_TRY(cm_choose_index(launch, largest_offset(product, plan), &wide));
    for (int i = 0; i < product->batch.operands; i++)
        pass_matrix(launch, wide, &matrices[i], i == CM_C || matrices[i].written);
    for (int i = 0; product->epilogue && i < product->epilogue->constant_count; i++)
        cm_pass_u64(launch, product->epilogue->constants[i]);
    if (product->windows) cm_pass_windows(launch, wide, product->windows);
    if (packed) {
        cm_buffer *const *pairs[] = {packed->panels, packed->largest, packed->tiny_counts};
        for (int i = 0; i < 2 * CM_COUNT(pairs); i++) cm_pass_input(launch, pairs[i / 2][i % 2], 0);
    }
    int64_t tiles = count_tiles(product, plan);
    launch->overflowed |= tiles > INT32_MAX / 2;
    const int64_t sizes[] = {product->m,    product->n,    product->k,   tiles,
                             plan->tiles_m, plan->tiles_n, plan->splits, plan->split_depth};
    for (int i = 0; i < CM_COUNT(sizes); i++) cm_pass_u32(launch, (uint32_t)sizes[i]);
    cm_pass_layout(launch, wide, &product->batch);
    for (int i = CM_A; packed && i <= CM_B; i++)
        for (int d = 0; d < product->batch.rank; d++)
            cm_pass_index(launch, wide, packed->strides[i][d]);
    if (product->out_spills) return cm_launch_compile(launch, product->out_spills);
    return cm_launch_run(launch, CM_CEIL_DIV(tiles, tiles_a_group), cost);
}

static double cost_of(const cm_product *product, const cm_matmul_plan *plan) {
    double m = (double)product->m, n = (double)product->n, k = (double)product->k;
    double bytes = (m + n) * k * cm_dtypes[product->matrices[CM_A].dtype].size +
                   m * n * cm_dtypes[product->matrices[CM_C].dtype].size;
    // Most GPUs have a sixteenth or less of their float32 rate in 64 bits.
    double per_flop = cm_kernel_tier(plan->tile.kernel) != CM_TIER_PORTABLE ? CM_COST_OF_MATRIX_FLOP
                      : cm_dtypes[product->acc_dtype].size == 8             ? 16
                                                                            : 1;
    // Infinities make a scaled product slow, which a desktop's watchdog would not forgive.
    if (plan->scaled && !cm_device_describe(product->device)->data_centre) per_flop = 8;
    return (double)cm_batch_count(product) * (2 * m * n * k * per_flop + bytes * CM_COST_OF_BYTE);
}

static void define_tensors(cm_launch *launch, const cm_product *product) {
    cm_dtype in = product->matrices[CM_A].dtype, out = product->matrices[CM_C].dtype;
    if (!cm_fits_tensor(product, CM_C, true, cm_dtypes[out].size)) return;
    // There are no bfloat16 accumulators, but accumulators convert to an operand.
    if (out == product->acc_dtype || (out == CM_FLOAT16 && in == out))
        cm_define_text(launch, "C_STORED_AS", "gl_MatrixUseAccumulator");
    else if (out == CM_BFLOAT16 && in == out)
        cm_define_text(launch, "C_STORED_AS", "gl_MatrixUseA");
}

void cm_define_operands(cm_launch *launch, const cm_product *product, const bool along_k[2],
                        int vector_bytes) {
    cm_define(launch, "VECTOR_BYTES", vector_bytes);
    if (product->quantized.bits) cm_define_format(launch, &product->quantized);
    for (int i = CM_A; i <= CM_B; i++) {
        cm_define(launch, i == CM_A ? "A_ALONG_K" : "B_ALONG_K", along_k[i]);
        cm_define(launch, i == CM_A ? "A_ALIGNED" : "B_ALIGNED",
                  cm_is_aligned(product, i, along_k[i], vector_bytes));
    }
}

static cm_status launch_warpgroups(cm_launch *launch, const cm_product *product,
                                   const cm_matmul_plan *plan, const cm_packed *packed) {
    int units = cm_device_describe(product->device)->compute_units;
    cm_define(launch, "UNITS", units);
    cm_define(launch, "TURNS", plan->tile.m == 64);
    cm_define(launch, "SHORT_EPILOGUE", !packed && is_short(product));
    cm_define_text(launch, "ELEMENT_T", cm_dtypes[plan->shape->operand].tag);
    cm_define(launch, "ELEMENT_SIZE", cm_dtypes[plan->shape->operand].size);
    if (packed) {
        cm_define(launch, "PACKED_ROWS", CM_PACKED_ROWS);
        cm_define(launch, "A_ALONG_K", 1);
        cm_define(launch, "B_ALONG_K", 1);
    }
    cm_buffer *maps;
    CM_TRY(cm_buffer_create(product->device, 2 * (uint64_t)units * MAP_BYTES, &maps));
    cm_pass_output(launch, maps, 0);
    int64_t tiles_a_group = CM_MIN(CM_CEIL_DIV(count_tiles(product, plan), units), INT32_MAX);
    cm_status status =
        cm_finish_launch(launch, product, plan, packed, (int)tiles_a_group, cost_of(product, plan));
    cm_buffer_release(maps);
    return status;
}

static cm_status launch_kernel(const cm_product *product, const cm_matmul_plan *plan,
                               const cm_packed *packed) {
    const cm_matmul_tile *tile = &plan->tile;
    cm_launch launch;
    cm_launch_begin(&launch, product->device, files[tile->kernel], tile->name,
                    cm_kernel_tier(tile->kernel), plan->threads);
    if (packed)
        cm_define_packing(&launch, plan);
    else
        cm_define_operands(&launch, product, plan->along_k, plan->vector_bytes);
    if (tile->team) {
        cm_define(&launch, "TEAM", tile->team);
        if (product->quantized.bits && product->k % (tile->k / tile->team) == 0)
            cm_define(&launch, "WHOLE_ITERATIONS", 1);
    } else {
        cm_define(&launch, "TILE_K", tile->k);
        cm_define(&launch, "PART_M", tile->part_m);
        cm_define(&launch, "PART_N", tile->part_n);
        cm_define(&launch, "STAGES", tile->stages);
        cm_define(&launch, "FEW_REGISTERS", plan->registers <= 128);
    }
    if (tile->kernel == CM_KERNEL_COOPMAT2) define_tensors(&launch, product);
    if (plan->shape) {
        cm_define_matrix_shape(&launch, plan->shape);
        cm_define(&launch, "UNIT_BYTES", plan->vector_bytes);
        if (tile->kernel == CM_KERNEL_WARPGROUP)
            return launch_warpgroups(&launch, product, plan, packed);
    }
    return cm_finish_launch(&launch, product, plan, packed,
                            tile->team ? plan->threads / tile->team : 1, cost_of(product, plan));
}

static cm_status launch_tiles(const cm_product *product, const cm_matmul_plan *plan) {
    if (!plan->tile.planes) return launch_kernel(product, plan, NULL);
    cm_packed packed = {0};
    if (product->out_spills) return launch_kernel(product, plan, &packed);
    cm_status status = cm_pack_operand(product, plan, CM_A, &packed);
    if (status == CM_OK) status = cm_pack_operand(product, plan, CM_B, &packed);
    if (status == CM_OK) status = launch_kernel(product, plan, &packed);
    for (int i = CM_A; i <= CM_B; i++) {
        cm_buffer_release(packed.panels[i]);
        cm_buffer_release(packed.largest[i]);
        cm_buffer_release(packed.tiny_counts[i]);
    }
    return status;
}

// Puts the partial sums, one matrix a split, in the place of an operand.
static void substitute(cm_product *product, int operand, const cm_view *partial) {
    product->matrices[operand] = (cm_matrix){.buffer = partial->buffer,
                                             .dtype = partial->dtype,
                                             .row_stride = partial->strides[1],
                                             .column_stride = 1};
    int64_t stride = partial->strides[0];
    for (int d = product->batch.rank - 1; d >= 0; stride *= product->batch.shape[d--])
        product->batch.strides[d][operand] = stride;
}

static cm_status launch_combine(const cm_product *product, int64_t splits, const cm_view *partial) {
    cm_product rest = *product;
    substitute(&rest, CM_A, partial);
    rest.k = splits;
    rest.windows = NULL;
    cm_matmul_plan runs = {.tile = {.m = 1, .n = RUN},
                           .tiles_m = product->m,
                           .tiles_n = CM_CEIL_DIV(product->n, RUN),
                           .splits = 1};
    cm_launch launch;
    cm_launch_begin(&launch, product->device, "matmul/combine.comp", "matmul_combine",
                    CM_TIER_PORTABLE, COMBINE_THREADS);
    cm_define(&launch, "BAND", 1);
    return cm_finish_launch(&launch, &rest, &runs, NULL, COMBINE_THREADS,
                            4 * CM_COST_OF_BYTE * (double)cm_shape_size(&partial->shape));
}

cm_status cm_launch_product(const cm_product *product, const cm_matmul_plan *plan) {
    if (plan->splits == 1) return launch_tiles(product, plan);

    cm_view partial;
    cm_shape shape = {
        3, {cm_batch_count(product), plan->splits * product->m, CM_ROUND_UP(product->n, RUN)}};
    CM_TRY(cm_view_create(product->device, product->acc_dtype, &shape, &partial));
    cm_product sums = *product;
    substitute(&sums, CM_C, &partial);
    sums.epilogue = NULL;
    sums.batch.operands = CM_EXTRAS;
    cm_status status = launch_tiles(&sums, plan);
    if (status == CM_OK && !product->out_spills)
        status = launch_combine(product, plan->splits, &partial);
    cm_buffer_release(partial.buffer);
    return status;
}
