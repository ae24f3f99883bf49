// The table of tiles, and what each kernel needs of a product and a device.
#include "ops/core/tiers.h"
#include "ops/matmul/plan.h"
#include "ops/matmul/quantized.h"

// On the matrix tiers, k is for 16-bit operands; 8-bit ones take twice as many.
// clang-format off
const cm_matmul_tile cm_matmul_tiles[] = {
    {.kernel = CM_KERNEL_DIRECT, .name = "matmul_direct_1_by_128",
     .m = 1, .n = 4, .team = 128,
     .rate = 80, .k_tile_time = 520, .resident = 8},
    {.kernel = CM_KERNEL_DIRECT, .name = "matmul_direct_1_by_32",
     .m = 1, .n = 4, .team = 32,
     .rate = 80, .k_tile_time = 430, .resident = 8},
    {.kernel = CM_KERNEL_DIRECT, .name = "matmul_direct_1_by_8",
     .m = 1, .n = 4, .team = 8,
     .rate = 80, .k_tile_time = 400, .resident = 8, .for_cpu = true},
    {.kernel = CM_KERNEL_DIRECT, .name = "matmul_direct_4_by_32",
     .m = 4, .n = 4, .team = 32,
     .rate = 210, .k_tile_time = 490, .resident = 5},
    {.kernel = CM_KERNEL_DIRECT, .name = "matmul_direct_4_by_8",
     .m = 4, .n = 4, .team = 8,
     .rate = 160, .k_tile_time = 430, .resident = 5, .for_cpu = true},
    {.kernel = CM_KERNEL_DIRECT, .name = "matmul_direct_4_by_1",
     .m = 4, .n = 4, .team = 1,
     .rate = 100, .k_tile_time = 400, .resident = 5, .for_cpu = true},

    {.kernel = CM_KERNEL_PORTABLE, .name = "matmul_plain_128x128",
     .m = 128, .n = 128, .k = 8, .part_m = 8, .part_n = 8, .stages = 2,
     .rate = 310, .k_tile_time = 450, .resident = 2},
    {.kernel = CM_KERNEL_PORTABLE, .name = "matmul_plain_64x64",
     .m = 64, .n = 64, .k = 16, .part_m = 8, .part_n = 4, .stages = 1,
     .rate = 260, .k_tile_time = 500, .resident = 4},
    {.kernel = CM_KERNEL_PORTABLE, .name = "matmul_plain_32x32",
     .m = 32, .n = 32, .k = 16, .part_m = 4, .part_n = 4, .stages = 1,
     .rate = 150, .k_tile_time = 400, .resident = 8, .for_cpu = true},

    {.kernel = CM_KERNEL_COOPMAT, .name = "matmul_shared_128x128",
     .m = 128, .n = 128, .k = 64, .part_m = 64, .part_n = 64, .stages = 1,
     .rate = 2780, .k_tile_time = 1030, .resident = 2},
    {.kernel = CM_KERNEL_COOPMAT, .name = "matmul_shared_128x96",
     .m = 128, .n = 96, .k = 64, .part_m = 64, .part_n = 48, .stages = 1,
     .rate = 2500, .k_tile_time = 850, .resident = 2},
    {.kernel = CM_KERNEL_COOPMAT, .name = "matmul_shared_64x64",
     .m = 64, .n = 64, .k = 64, .part_m = 32, .part_n = 32, .stages = 1,
     .rate = 1600, .k_tile_time = 420, .resident = 4},
    {.kernel = CM_KERNEL_COOPMAT, .name = "matmul_shared_32x128",
     .m = 32, .n = 128, .k = 64, .part_m = 32, .part_n = 32, .stages = 1,
     .rate = 1200, .k_tile_time = 440, .resident = 4},
    {.kernel = CM_KERNEL_COOPMAT, .name = "matmul_shared_32x32",
     .m = 32, .n = 32, .k = 128, .part_m = 16, .part_n = 16, .stages = 1,
     .rate = 970, .k_tile_time = 470, .resident = 5, .for_cpu = true},
    {.kernel = CM_KERNEL_COOPMAT, .name = "matmul_shared_16x64",
     .m = 16, .n = 64, .k = 128, .part_m = 16, .part_n = 16, .stages = 1,
     .rate = 770, .k_tile_time = 520, .resident = 4},

    {.kernel = CM_KERNEL_PACKED, .name = "matmul_packed_128x128",
     .m = 128, .n = 128, .k = 32, .part_m = 64, .part_n = 64,
     .rate = 3200, .k_tile_time = 250, .resident = 2, .planes = 1},
    {.kernel = CM_KERNEL_PACKED, .name = "matmul_packed_32x32",
     .m = 32, .n = 32, .k = 32, .part_m = 16, .part_n = 16,
     .rate = 900, .k_tile_time = 250, .resident = 8, .planes = 1, .for_cpu = true},
    {.kernel = CM_KERNEL_PACKED, .name = "matmul_packed_split_128x64",
     .m = 128, .n = 64, .k = 64, .part_m = 64, .part_n = 32,
     .rate = 1000, .k_tile_time = 1000, .resident = 2, .planes = 2},
    {.kernel = CM_KERNEL_PACKED, .name = "matmul_packed_split_32x32",
     .m = 32, .n = 32, .k = 64, .part_m = 16, .part_n = 16,
     .rate = 350, .k_tile_time = 600, .resident = 8, .planes = 2, .for_cpu = true},

    {.kernel = CM_KERNEL_COOPMAT2, .name = "matmul_tensor_128x128",
     .m = 128, .n = 128, .k = 64, .part_m = 64, .part_n = 64, .stages = 4,
     .rate = 2700, .k_tile_time = 810, .resident = 2},
    {.kernel = CM_KERNEL_COOPMAT2, .name = "matmul_tensor_128x96",
     .m = 128, .n = 96, .k = 64, .part_m = 64, .part_n = 48, .stages = 4,
     .rate = 2450, .k_tile_time = 700, .resident = 2},
    {.kernel = CM_KERNEL_COOPMAT2, .name = "matmul_tensor_128x64",
     .m = 128, .n = 64, .k = 64, .part_m = 64, .part_n = 32, .stages = 4,
     .rate = 2100, .k_tile_time = 580, .resident = 2},
    {.kernel = CM_KERNEL_COOPMAT2, .name = "matmul_tensor_64x64",
     .m = 64, .n = 64, .k = 64, .part_m = 32, .part_n = 32, .stages = 4,
     .rate = 1420, .k_tile_time = 430, .resident = 4},
    {.kernel = CM_KERNEL_COOPMAT2, .name = "matmul_tensor_32x64",
     .m = 32, .n = 64, .k = 128, .part_m = 32, .part_n = 16, .stages = 2,
     .rate = 1310, .k_tile_time = 560, .resident = 4},
    {.kernel = CM_KERNEL_COOPMAT2, .name = "matmul_tensor_32x32",
     .m = 32, .n = 32, .k = 128, .part_m = 16, .part_n = 16, .stages = 2,
     .rate = 930, .k_tile_time = 460, .resident = 5},

    {.kernel = CM_KERNEL_WARPGROUP, .name = "matmul_warpgroup_128x256",
     .m = 128, .n = 256, .k = 64, .part_m = 16, .part_n = 256, .stages = 4,
     .rate = 5650, .k_tile_time = 100, .resident = 1},
    {.kernel = CM_KERNEL_WARPGROUP, .name = "matmul_warpgroup_128x192",
     .m = 128, .n = 192, .k = 64, .part_m = 16, .part_n = 192, .stages = 5,
     .rate = 5500, .k_tile_time = 100, .resident = 1},
    {.kernel = CM_KERNEL_WARPGROUP, .name = "matmul_warpgroup_64x128",
     .m = 64, .n = 128, .k = 64, .part_m = 16, .part_n = 128, .stages = 8,
     .rate = 4200, .k_tile_time = 80, .resident = 1},
    {.kernel = CM_KERNEL_WARPGROUP, .name = "matmul_warpgroup_64x64",
     .m = 64, .n = 64, .k = 64, .part_m = 16, .part_n = 64, .stages = 8,
     .rate = 4200, .k_tile_time = 160, .resident = 1},
    {.kernel = CM_KERNEL_WARPGROUP, .name = "matmul_warpgroup_scaled_128x256",
     .m = 128, .n = 256, .k = 64, .part_m = 16, .part_n = 256, .stages = 4,
     .rate = 5400, .k_tile_time = 100, .resident = 1, .planes = 1},
    {.kernel = CM_KERNEL_WARPGROUP, .name = "matmul_warpgroup_split_128x192",
     .m = 128, .n = 192, .k = 32, .part_m = 16, .part_n = 192, .stages = 5,
     .rate = 1660, .k_tile_time = 100, .resident = 1, .planes = 2},
    {.kernel = CM_KERNEL_WARPGROUP, .name = "matmul_warpgroup_split_128x128",
     .m = 128, .n = 128, .k = 32, .part_m = 16, .part_n = 128, .stages = 6,
     .rate = 1450, .k_tile_time = 100, .resident = 1, .planes = 2},
};

// Only the kernels that gather their operands in shared memory can read windows. Each row's place
// takes registers, and layers have few outputs, so a subgroup's part is mostly narrower.
const cm_matmul_tile cm_window_tiles[] = {
    {.kernel = CM_KERNEL_PORTABLE, .name = "conv2d_plain_128x128",
     .m = 128, .n = 128, .k = 8, .part_m = 8, .part_n = 8, .stages = 2,
     .rate = 310, .k_tile_time = 450, .resident = 2},
    {.kernel = CM_KERNEL_PORTABLE, .name = "conv2d_plain_64x64",
     .m = 64, .n = 64, .k = 16, .part_m = 8, .part_n = 4, .stages = 1,
     .rate = 260, .k_tile_time = 500, .resident = 4},
    {.kernel = CM_KERNEL_PORTABLE, .name = "conv2d_plain_32x32",
     .m = 32, .n = 32, .k = 16, .part_m = 4, .part_n = 4, .stages = 1,
     .rate = 150, .k_tile_time = 400, .resident = 8, .for_cpu = true},

    {.kernel = CM_KERNEL_COOPMAT, .name = "conv2d_shared_128x128",
     .m = 128, .n = 128, .k = 64, .part_m = 64, .part_n = 32, .stages = 1,
     .rate = 2440, .k_tile_time = 340, .resident = 2},
    {.kernel = CM_KERNEL_COOPMAT, .name = "conv2d_shared_96x128",
     .m = 96, .n = 128, .k = 64, .part_m = 48, .part_n = 32, .stages = 1,
     .rate = 2140, .k_tile_time = 340, .resident = 3},
    {.kernel = CM_KERNEL_COOPMAT, .name = "conv2d_shared_256x64",
     .m = 256, .n = 64, .k = 32, .part_m = 64, .part_n = 64, .stages = 1,
     .rate = 1740, .k_tile_time = 620, .resident = 2},
    {.kernel = CM_KERNEL_COOPMAT, .name = "conv2d_shared_128x64",
     .m = 128, .n = 64, .k = 64, .part_m = 64, .part_n = 32, .stages = 1,
     .rate = 2120, .k_tile_time = 580, .resident = 2},
    {.kernel = CM_KERNEL_COOPMAT, .name = "conv2d_shared_64x64",
     .m = 64, .n = 64, .k = 64, .part_m = 32, .part_n = 32, .stages = 1,
     .rate = 1720, .k_tile_time = 420, .resident = 6},
    {.kernel = CM_KERNEL_COOPMAT, .name = "conv2d_shared_128x32",
     .m = 128, .n = 32, .k = 64, .part_m = 32, .part_n = 32, .stages = 1,
     .rate = 1520, .k_tile_time = 420, .resident = 2},
    {.kernel = CM_KERNEL_COOPMAT, .name = "conv2d_shared_32x32",
     .m = 32, .n = 32, .k = 128, .part_m = 16, .part_n = 16, .stages = 1,
     .rate = 1200, .k_tile_time = 460, .resident = 4, .for_cpu = true},
};
// clang-format on
const int cm_matmul_tile_count = CM_COUNT(cm_matmul_tiles);
const int cm_window_tile_count = CM_COUNT(cm_window_tiles);
_Static_assert(CM_COUNT(cm_matmul_tiles) <= CM_MAX_MATMUL_TILES, "a tuning has no room for them");

enum {
    DIRECT_THREADS = 128,
    WARPGROUP_THREADS = 3 * 128,
    THIN = 32, // up to this many rows or columns, memory is the limit rather than arithmetic
};

int cm_register_budget(const cm_product *product) {
    return cm_device_describe(product->device)->registers - product->spare_registers;
}

bool cm_wants_scaling(const cm_product *product) {
    return product->precision != CM_PRECISION_HIGHEST && product->k > THIN &&
           product->matrices[CM_A].dtype == CM_FLOAT32 && product->acc_dtype == CM_FLOAT32 &&
           CM_MIN(product->m, product->n) > THIN && product->tiers >> CM_TIER_COOPMAT & 1 &&
           !(product->tiers & CM_NO_PACKING);
}

int cm_fragment_vector_bytes(const cm_matrix_shape *shape) {
    int shortest_line = CM_MIN(shape->k, CM_MIN(shape->m, shape->n));
    return CM_MIN(16, shortest_line * cm_dtypes[shape->operand].size);
}

// The number of planes of its scaled operands, or 0.
static int planes_of(const cm_product *product) {
    return !cm_wants_scaling(product) ? 0 : product->precision == CM_PRECISION_HIGH ? 2 : 1;
}

// Each of these completes a plan for its kernel, and returns the shared memory that it needs, or
// -1 if the kernel cannot run the product.

static int fit_direct(const cm_product *product, cm_matmul_plan *plan) {
    cm_matmul_tile *tile = &plan->tile;
    int size = cm_dtypes[product->matrices[CM_A].dtype].size, vector = CM_MIN(16 / size, 8);
    if (plan->registers <= 128 && tile->m > 1) {
        // Across K, a thread holds vector² values of B. With codes, it holds two sets of sums.
        if (!plan->along_k[CM_B]) vector = CM_MIN(vector, 4);
        if (product->quantized.bits) tile->m = 2;
    }
    plan->along_k[CM_A] = true;
    if (!plan->along_k[CM_B]) tile->n = CM_MAX(tile->n, vector);
    tile->k = tile->team * (product->quantized.bits ? 2 * CM_CODES : vector);
    plan->threads = DIRECT_THREADS;
    plan->vector_bytes = vector * size;
    return tile->m * tile->n * DIRECT_THREADS * cm_dtypes[product->acc_dtype].size;
}

static int fit_portable(const cm_product *product, cm_matmul_plan *plan) {
    cm_matmul_tile *tile = &plan->tile;
    int acc_size = cm_dtypes[product->acc_dtype].size;
    if (product->quantized.bits && tile->k < CM_CODES) tile->k = CM_CODES;
    if (3 * tile->part_m * tile->part_n * acc_size / 4 > cm_register_budget(product)) return -1;
    plan->threads = tile->m / tile->part_m * (tile->n / tile->part_n);
    plan->vector_bytes = CM_MIN(16, 4 * cm_dtypes[product->matrices[CM_A].dtype].size);
    return tile->stages * tile->k * (tile->m + tile->n + 8) * acc_size;
}

// A thread's share; the rest hold operands and addresses. With all the registers, every tile fits.
static int accumulator_registers(const cm_product *product) {
    int registers = cm_register_budget(product);
    return registers == CM_MOST_REGISTERS ? INT16_MAX : (registers - 64) * 2 / 3;
}

// What the subgroup-scope kernels share. Returns the shared memory of the epilogue.
static int fit_fragments(const cm_product *product, cm_dtype dtype, cm_matmul_plan *plan) {
    const cm_device_info *info = cm_device_describe(product->device);
    cm_matmul_tile *tile = &plan->tile;
    const cm_matrix_shape *shape = cm_find_matrix_shape(product->device, dtype, product->acc_dtype);
    if (!shape || tile->part_m % shape->m || tile->part_n % shape->n) return -1;
    plan->shape = shape;
    // With fewer registers, more subgroups share the tile.
    while (tile->part_m * tile->part_n * CM_MAX(tile->planes, 1) >
           info->subgroup_size * accumulator_registers(product)) {
        bool halves_m = tile->part_m % (2 * shape->m) == 0,
             halves_n = tile->part_n % (2 * shape->n) == 0;
        if (!halves_m && !halves_n) return -1;
        *(halves_n && (tile->part_n >= tile->part_m || !halves_m) ? &tile->part_n
                                                                  : &tile->part_m) /= 2;
    }
    int subgroups = tile->m / tile->part_m * (tile->n / tile->part_n);
    plan->threads = subgroups * cm_device_describe(product->device)->subgroup_size;
    plan->vector_bytes = cm_fragment_vector_bytes(shape);
    return plan->vector_bytes < 8 ? -1 : subgroups * shape->m * (CM_MAX(shape->n, 32) + 4) * 4;
}

static int fit_coopmat(const cm_product *product, cm_matmul_plan *plan) {
    const cm_device_info *info = cm_device_describe(product->device);
    cm_matmul_tile *tile = &plan->tile;
    cm_dtype dtype = product->matrices[CM_A].dtype;
    int size = cm_dtypes[dtype].size, epilogue = fit_fragments(product, dtype, plan);
    tile->k = tile->k * 2 / size;
    // A CPU driver takes seconds to compile each further iteration along K.
    if (plan->shape && info->kind == CM_CPU) tile->k = plan->shape->k;
    int shortest = product->quantized.bits ? CM_CODES : 1;
    tile->k = CM_MAX(tile->k, shortest);
    if (epilogue < 0 || !plan->shape || tile->k % plan->shape->k) return -1;
    // The next slice waits in registers.
    if (info->spills_early && tile->part_m * tile->part_n >= 64 * 64) tile->k /= 2;
    while (tile->k % (2 * CM_MAX(plan->shape->k, shortest)) == 0 &&
           (tile->m + tile->n) * tile->k * size / 4 >
               plan->threads * accumulator_registers(product) / 2)
        tile->k /= 2;

    int slices = 0;
    for (int i = CM_A; i <= CM_B; i++) {
        int extent = i == CM_A ? tile->m : tile->n;
        int line_bytes = (plan->along_k[i] ? tile->k : extent) * size;
        if (plan->threads < line_bytes / plan->vector_bytes) return -1;
        slices += (plan->along_k[i] ? extent : tile->k) * (line_bytes | plan->vector_bytes);
    }
    return CM_MAX(tile->stages * slices, epilogue);
}

static int fit_packed(const cm_product *product, cm_matmul_plan *plan) {
    cm_dtype dtype = product->matrices[CM_A].dtype;
    plan->scaled = cm_wants_scaling(product);
    if (cm_register_budget(product) <= 128) plan->tile.k = 32; // it is unrolled
    if (plan->tile.planes != CM_MAX(planes_of(product), 1)) return -1;
    int epilogue = fit_fragments(product, plan->scaled ? CM_FLOAT16 : dtype, plan);
    if (epilogue < 0 || product->k == 0 || dtype == CM_INT8 || plan->tile.k % (2 * plan->shape->k))
        return -1;
    // The kernel that packs holds a plane of 128 bytes of each row of a panel.
    return CM_MAX(epilogue, CM_MAX(plan->tile.part_m, plan->tile.part_n) * 256);
}

static int fit_coopmat2(const cm_product *product, cm_matmul_plan *plan) {
    const cm_device_info *info = cm_device_describe(product->device);
    cm_matmul_tile *tile = &plan->tile;
    cm_dtype dtype = product->matrices[CM_A].dtype;
    int size = cm_dtypes[dtype].size;
    tile->k = tile->k * 2 / size;
    plan->threads = tile->m / tile->part_m * (tile->n / tile->part_n) * info->subgroup_size;
    plan->vector_bytes = 16;
    if (!cm_fits_tensor(product, CM_A, plan->along_k[CM_A], 16) ||
        !cm_fits_tensor(product, CM_B, plan->along_k[CM_B], 16))
        return -1;
    for (int i = 0; i < info->matrix_shape_count; i++) {
        const cm_matrix_shape *shape = &info->matrix_shapes[i];
        if (shape->operand == dtype && shape->accumulator == product->acc_dtype &&
            shape->workgroup_size == plan->threads && tile->m % shape->m == 0 &&
            tile->n % shape->n == 0 && tile->k % shape->k == 0)
            return info->reserved_shared_memory;
    }
    return -1;
}

// Its shared memory is beyond what the device admits to, and the tiles are made to fit it.
static int fit_warpgroup(const cm_product *product, cm_matmul_plan *plan) {
    plan->scaled = cm_wants_scaling(product);
    cm_dtype dtype = plan->scaled ? CM_FLOAT16 : product->matrices[CM_A].dtype;
    plan->shape = cm_find_matrix_shape(product->device, dtype, product->acc_dtype);
    plan->threads = WARPGROUP_THREADS;
    plan->vector_bytes = 16;
    plan->tile.k = plan->tile.k * 2 / cm_dtypes[dtype].size;
    // A map reaches 32 GiB along a batch, and a packed operand has at most four bytes a value.
    double packed = (double)cm_batch_count(product) * (double)(product->k + plan->tile.k) *
                    (double)(CM_MAX(product->m, product->n) + CM_PACKED_ROWS);
    bool fits = plan->scaled ? packed < 4.0 * INT32_MAX && product->k < INT32_MAX / 4
                             : cm_fits_map(product, CM_A) && cm_fits_map(product, CM_B);
    return fits && plan->shape && product->k > 0 && plan->tile.planes == planes_of(product) ? 0
                                                                                            : -1;
}

static const struct {
    cm_tier tier;
    int (*fit)(const cm_product *product, cm_matmul_plan *plan);
} kernels[] = {
    [CM_KERNEL_DIRECT] = {CM_TIER_PORTABLE, fit_direct},
    [CM_KERNEL_PORTABLE] = {CM_TIER_PORTABLE, fit_portable},
    [CM_KERNEL_COOPMAT] = {CM_TIER_COOPMAT, fit_coopmat},
    [CM_KERNEL_PACKED] = {CM_TIER_COOPMAT, fit_packed},
    [CM_KERNEL_COOPMAT2] = {CM_TIER_COOPMAT2, fit_coopmat2},
    [CM_KERNEL_WARPGROUP] = {CM_TIER_WARPGROUP, fit_warpgroup},
};

cm_tier cm_kernel_tier(cm_matmul_kernel kernel) {
    return kernels[kernel].tier;
}

int cm_tile_count(const cm_product *product) {
    return product->windows ? cm_window_tile_count : cm_matmul_tile_count;
}

static const cm_matmul_tile *tile_at(const cm_product *product, int index) {
    return &(product->windows ? cm_window_tiles : cm_matmul_tiles)[index];
}

bool cm_fit_tile(const cm_product *product, int index, cm_matmul_plan *out_plan) {
    const cm_device_info *info = cm_device_describe(product->device);
    const cm_matmul_tile *tile = tile_at(product, index);
    if (!(product->tiers >> cm_kernel_tier(tile->kernel) & 1)) return false;

    // These leave their loads to the driver or the hardware, which cannot unpack codes.
    if (product->quantized.bits && tile->kernel >= CM_KERNEL_PACKED) return false;

    *out_plan = (cm_matmul_plan){.tile = *tile, .registers = cm_register_budget(product)};
    for (int i = CM_A; i <= CM_B; i++)
        out_plan->along_k[i] = product->windows || cm_lies_along_k(&product->matrices[i]);
    out_plan->along_k[CM_B] |= product->quantized.bits != 0;
    int shared_memory = kernels[tile->kernel].fit(product, out_plan);
    out_plan->tiles_m = CM_CEIL_DIV(product->m, out_plan->tile.m);
    out_plan->tiles_n = CM_CEIL_DIV(product->n, out_plan->tile.n);
    return shared_memory >= 0 && shared_memory <= info->max_shared_memory &&
           out_plan->threads <= info->max_workgroup_size;
}

bool cm_is_candidate(const cm_product *product, int index, cm_matmul_plan *out_plan) {
    const cm_matmul_tile *tile = tile_at(product, index);
    bool cpu = cm_device_describe(product->device)->kind == CM_CPU;
    int64_t side = CM_MIN(product->m, product->n);
    if (cpu && !tile->for_cpu) return false;
    if (cm_wants_scaling(product) || product->tiers & CM_ONLY_PACKING) {
        if (!tile->planes) return false;
    } else if (tile->kernel == CM_KERNEL_PACKED) {
        // Padded to whole panels, a thin operand would outgrow the allowance of scratch memory.
        if (cpu || product->tiers & CM_NO_PACKING ||
            CM_MIN(side, product->k) < 4 * (int64_t)tile->m)
            return false;
    } else if (tile->kernel == CM_KERNEL_COOPMAT2) {
        // The driver compiles the epilogue once for each of a thread's accumulators, which takes
        // seconds.
        if (cm_has_long_epilogue(product) && tile->part_m > 32) return false;
    } else if (tile->kernel == CM_KERNEL_DIRECT) {
        // Across K, it is the threads of different teams that read adjacent memory.
        bool scattered = tile->team > 16 && !cm_lies_along_k(&product->matrices[CM_B]);
        if (side > THIN || (scattered && product->n > THIN)) return false;
    }
    return cm_fit_tile(product, index, out_plan);
}
