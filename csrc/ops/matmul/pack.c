// Rewriting operands so that they are quick to read: see shaders/matmul/packing.glsl.
#include "ops/array/reduce.h"
#include "ops/core/tiers.h"
#include "ops/expression/elementwise.h"
#include "ops/matmul/plan.h"

enum { PACK_SUBGROUPS = 4, PACK_LINE_BYTES = 128 };

// The operand as a view of (its distinct matrices..., rows, k).
static cm_view view_of(const cm_product *product, int operand) {
    const cm_matrix *matrix = &product->matrices[operand];
    cm_view view = {.device = product->device,
                    .buffer = matrix->buffer,
                    .dtype = matrix->dtype,
                    .offset = matrix->offset};
    int rank = product->batch.rank;
    for (int d = 0; d < rank; d++) {
        view.strides[d] = product->batch.strides[d][operand];
        view.shape.dims[d] = view.strides[d] ? product->batch.shape[d] : 1;
    }
    view.shape.ndim = rank + 2;
    view.shape.dims[rank] = operand == CM_A ? product->m : product->n;
    view.shape.dims[rank + 1] = product->k;
    view.strides[rank] = matrix->row_stride;
    view.strides[rank + 1] = matrix->column_stride;
    return view;
}

void cm_define_packing(cm_launch *launch, const cm_matmul_plan *plan) {
    cm_define_text(launch, "PACKED_T", cm_dtypes[plan->shape->operand].tag);
    cm_define(launch, "PLANES", CM_MAX(plan->tile.planes, 1));
    cm_define(launch, "SCALED", plan->scaled);
    cm_define(launch, "PLAIN_FRAGMENTS", (int)cm_debug_option("plain_fragments", 0));
}

static bool packs_to_rows(const cm_matmul_plan *plan) {
    return plan->tile.kernel != CM_KERNEL_PACKED;
}

static int panel_height(const cm_matmul_plan *plan, int operand) {
    if (packs_to_rows(plan)) return CM_PACKED_ROWS;
    return operand == CM_A ? plan->tile.part_m : plan->tile.part_n;
}

// The kernel takes the arguments of a product: A is the source and C the panels.
static cm_status launch_pack(const cm_matmul_plan *plan, int operand, const cm_view *source,
                             const cm_view *panels, const cm_packed *packed) {
    int rank = source->shape.ndim - 2, size = cm_dtypes[source->dtype].size;
    int height = panel_height(plan, operand);
    int depth = PACK_LINE_BYTES / cm_dtypes[panels->dtype].size / CM_MAX(plan->tile.planes, 1);
    cm_product copy = {
        .device = source->device,
        .m = source->shape.dims[rank],
        .n = CM_ROUND_UP(source->shape.dims[rank + 1], plan->tile.k),
        .k = source->shape.dims[rank + 1],
        .matrices = {[CM_A] = {.buffer = source->buffer,
                               .dtype = source->dtype,
                               .offset = source->offset,
                               .row_stride = source->strides[rank],
                               .column_stride = source->strides[rank + 1]},
                     [CM_B] = {.buffer = packed->tiny_counts[operand], .written = true},
                     [CM_C] = {.buffer = panels->buffer,
                               .dtype = panels->dtype,
                               .row_stride = panels->strides[rank],
                               .column_stride = 1},
                     [CM_EXTRAS] = {.buffer = packed->largest[operand],
                                    .dtype = CM_FLOAT32,
                                    .row_stride = 1}},
        .acc_dtype = CM_FLOAT32,
    };
    cm_layout_begin(&copy.batch, CM_EXTRAS + 1);
    for (int d = 0; d < rank; d++) {
        int64_t matrices = panels->strides[d] / panels->strides[rank - 1];
        const int64_t strides[] = {source->strides[d], matrices * copy.m, panels->strides[d],
                                   matrices * copy.m};
        cm_layout_add(&copy.batch, source->shape.dims[d], strides);
    }
    cm_matmul_plan tiles = {.tile = {.m = height, .n = depth},
                            .tiles_m = CM_CEIL_DIV(copy.m, height),
                            .tiles_n = CM_CEIL_DIV(copy.n, depth),
                            .splits = 1,
                            .split_depth = copy.k};

    cm_launch launch;
    cm_launch_begin(&launch, copy.device, "matmul/pack.comp", "matmul_pack", CM_TIER_COOPMAT,
                    PACK_SUBGROUPS * cm_device_describe(copy.device)->subgroup_size);
    int vector_bytes = plan->scaled ? 4 * size : plan->vector_bytes;
    cm_define(&launch, "PACKS_B", operand == CM_B);
    cm_define(&launch, "TO_ROWS", packs_to_rows(plan));
    cm_define(&launch, "UNIT_BYTES", plan->vector_bytes);
    cm_define(&launch, "BAND", plan->along_k[operand] ? 1 : 16);
    cm_define_operands(&launch, &copy, (bool[]){plan->along_k[operand], true}, vector_bytes);
    cm_define_matrix_shape(&launch, plan->shape);
    cm_define_packing(&launch, plan);
    return cm_finish_launch(&launch, &copy, &tiles, NULL, 1,
                            2 * CM_COST_OF_BYTE * size * (double)cm_shape_size(&source->shape));
}

// A new view of (distinct matrices..., padded rows, padded k of all planes).
static cm_status pack(const cm_view *source, const cm_matmul_plan *plan, int operand,
                      const cm_packed *packed, cm_view *out_view) {
    cm_shape shape = source->shape;
    int64_t *sides = &shape.dims[shape.ndim - 2];
    sides[0] = CM_ROUND_UP(sides[0], panel_height(plan, operand));
    sides[1] = CM_ROUND_UP(sides[1], plan->tile.k) * CM_MAX(plan->tile.planes, 1);
    CM_TRY(cm_view_create(source->device, plan->shape->operand, &shape, out_view));
    return cm_keep_if_ok(launch_pack(plan, operand, source, out_view, packed), out_view);
}

cm_status cm_pack_operand(const cm_product *product, const cm_matmul_plan *plan, int operand,
                          cm_packed *packed) {
    cm_view source = view_of(product, operand), largest, counts, panels;
    if (plan->scaled) {
        CM_TRY(cm_largest_magnitudes(&source, (uint64_t)1 << (source.shape.ndim - 1), &largest));
        packed->largest[operand] = largest.buffer;
        CM_TRY(cm_view_create(product->device, CM_UINT32, &largest.shape, &counts));
        packed->tiny_counts[operand] = counts.buffer;
        CM_TRY(cm_assign(&counts, (cm_input){.dtype = CM_UINT32}));
    }
    CM_TRY(pack(&source, plan, operand, packed, &panels));
    packed->panels[operand] = panels.buffer;
    for (int d = 0, rank = product->batch.rank; d < rank; d++)
        packed->strides[operand][d] =
            cm_broadcast_stride(&panels, rank + 2, d) / panels.strides[rank - 1];
    return CM_OK;
}

cm_status cm_realign_operand(cm_product *product, const cm_matrix_shape *shape, int operand,
                             cm_buffer **out_buffer) {
    cm_matrix *matrix = &product->matrices[operand];
    cm_matmul_plan plan = {.tile = {.k = CM_MAX(shape->k, 16)},
                           .shape = shape,
                           .vector_bytes = cm_fragment_vector_bytes(shape)};
    plan.along_k[operand] = cm_lies_along_k(matrix);
    cm_view source = view_of(product, operand), rows;
    CM_TRY(pack(&source, &plan, operand, &(cm_packed){0}, &rows));
    int rank = product->batch.rank;
    *matrix = (cm_matrix){.buffer = rows.buffer,
                          .dtype = rows.dtype,
                          .row_stride = rows.strides[rank],
                          .column_stride = 1};
    for (int d = 0; d < rank; d++)
        product->batch.strides[d][operand] = cm_broadcast_stride(&rows, rank + 2, d);
    *out_buffer = rows.buffer;
    return CM_OK;
}
