// Choosing a tile and a number of splits, by an estimate of their time.
#include <limits.h>
#include <math.h>
#include <string.h>

#include "ops/core/tiers.h"
#include "ops/matmul/plan.h"

enum { SHORTEST_SPLIT = 256, REMEMBERED_PLANS = 256 };
enum { HARMLESS_SPILLS = 32 };

// Fitted to an H200, like the tiles' own figures. Times are in nanoseconds.
#define EXTRA_KERNEL_TIME 3500.0
#define EXTRA_K_TILES 4.0   // the start and the epilogue of a tile, in k tiles
#define UNPACKING_ROWS 40.0 // unpacking a tile's codes takes as long as feeding this many rows
#define UNALIGNED_SLOWDOWN 2.5
#define HALF_VECTOR_SLOWDOWN 1.3 // windows that are not aligned are still read in halves

// The pixels in a window, capped to fit a cm_product_class. 0 for a plain product.
static int32_t window_pixels(const cm_product *product) {
    const int64_t *size = product->windows ? product->windows->window->size : (int64_t[2]){0};
    return (int32_t)CM_MIN(size[0] * size[1], 127);
}

// The rows of k elements that A's memory amounts to. Each window brings about one new pixel.
static double a_rows(const cm_product *product) {
    return (double)product->m / CM_MAX(window_pixels(product), 1);
}

bool cm_split_plan(const cm_product *product, int64_t splits, cm_matmul_plan *plan) {
    plan->split_depth = CM_ROUND_UP(CM_CEIL_DIV(CM_MAX(product->k, 1), splits), plan->tile.k);
    plan->splits = CM_CEIL_DIV(CM_MAX(product->k, 1), plan->split_depth);
    double m = (double)product->m, n = (double)product->n;
    double partial = (double)splits * m * n * cm_dtypes[product->acc_dtype].size;
    double operands =
        (a_rows(product) + n) * (double)product->k * cm_dtypes[product->matrices[CM_A].dtype].size;
    // Packing has already taken as much scratch memory as the operands have.
    if (plan->tile.planes) operands /= 32;
    return splits == 1 || (product->k / splits >= SHORTEST_SPLIT && partial <= operands);
}

static double rate_of(const cm_product *product, const cm_matmul_plan *plan) {
    const cm_speeds *speeds = &product->speeds;
    double plain_rate = plan->tile.rate / speeds->plain;
    if (cm_kernel_tier(plan->tile.kernel) == CM_TIER_PORTABLE) return plain_rate;
    double feeding = product->quantized.bits ? 1 + UNPACKING_ROWS / plan->tile.m : 1;
    double rate =
        plan->tile.rate / (feeding * speeds->feeding + speeds->matrix_time * plan->tile.rate);
    double slowdown = product->windows ? HALF_VECTOR_SLOWDOWN : UNALIGNED_SLOWDOWN;
    for (int i = CM_A; i <= CM_B; i++)
        if (!plan->tile.planes && !cm_is_aligned(product, i, plan->along_k[i], plan->vector_bytes))
            return fmin(rate, plain_rate / slowdown);
    return rate * (product->matrices[CM_A].dtype == CM_INT8 ? 2 : 1);
}

static double operand_bytes_of(const cm_product *product) {
    double size = cm_dtypes[product->matrices[CM_A].dtype].size;
    double b_size = product->quantized.bits ? product->quantized.bits / 8.0 : size;
    return (double)cm_batch_count(product) *
           (a_rows(product) * size + (double)product->n * b_size) * (double)product->k;
}

double cm_estimate_time(const cm_product *product, const cm_matmul_plan *plan) {
    const cm_matmul_tile *tile = &plan->tile;
    double units = product->speeds.units, batches = (double)cm_batch_count(product);
    double bandwidth = product->speeds.bandwidth, operand_bytes = operand_bytes_of(product);
    double m = (double)product->m, n = (double)product->n, splits = (double)plan->splits;
    double size = cm_dtypes[product->matrices[CM_A].dtype].size;

    double tiles_a_group = tile->team ? (double)plan->threads / tile->team : 1;
    double tiles = batches * (double)plan->tiles_m * (double)plan->tiles_n * splits;
    double groups_a_unit = ceil(tiles / tiles_a_group / units);
    double k_tiles = (double)plan->split_depth / tile->k + EXTRA_K_TILES;
    // A k tile of the direct kernel takes in several times as many codes as it would plain values.
    double stretch = tile->team && product->quantized.bits ? 2 * size : 1;
    k_tiles -= EXTRA_K_TILES - EXTRA_K_TILES / stretch;
    double operations = tiles_a_group * 2 * tile->m * tile->n * tile->k * k_tiles;

    // The slowest of three limits decides, but they do not overlap perfectly.
    double limits[] = {groups_a_unit * operations / rate_of(product, plan),
                       ceil(groups_a_unit / tile->resident) * k_tiles * tile->k_tile_time *
                           sqrt(stretch),
                       (operand_bytes + 2 * batches * m * n) / bandwidth};
    double cubes = 0;
    for (int i = 0; i < CM_COUNT(limits); i++) cubes += limits[i] * limits[i] * limits[i];
    double time = cbrt(cubes);
    if (plan->splits > 1) time += EXTRA_KERNEL_TIME + 4 * batches * splits * m * n / bandwidth;
    if (plan->tile.planes) time += EXTRA_KERNEL_TIME + 2.4 * operand_bytes / bandwidth;
    return time;
}

double cm_choose_splits(const cm_product *product, cm_matmul_plan *plan) {
    double best = INFINITY;
    cm_matmul_plan trial = *plan;
    for (int64_t splits = 1; cm_split_plan(product, splits, &trial); splits *= 2) {
        double time = cm_estimate_time(product, &trial);
        if (time >= best) continue;
        best = time;
        *plan = trial;
    }
    return best;
}

cm_product_class cm_classify(const cm_product *product) {
    cm_product_class result = {
        .sizes = {product->m, product->n, product->k, cm_batch_count(product)},
        .layout = cm_has_long_epilogue(product),
        .arithmetic = (int32_t)product->matrices[CM_A].dtype | (int32_t)product->acc_dtype << 8 |
                      (int32_t)cm_wants_scaling(product) * (int32_t)product->precision << 16 |
                      product->quantized.bits << 20 | window_pixels(product) << 24,
    };
    for (int i = CM_A; i <= CM_B; i++) {
        bool along_k = cm_lies_along_k(&product->matrices[i]);
        result.layout = result.layout << 5 | cm_fits_map(product, i) << 4 | along_k << 3 |
                        cm_is_aligned(product, i, along_k, 8) << 2 |
                        cm_is_aligned(product, i, along_k, 16) << 1 |
                        cm_fits_tensor(product, i, along_k, 16);
    }
    return result;
}

static cm_status no_kernel(const cm_product *product) {
    return cm_fail(CM_FAILED, "matmul: no kernel fits this product on %s",
                   cm_device_describe(product->device)->name);
}

static cm_status search(const cm_product *product, const cm_product_class *class,
                        cm_matmul_plan *out_plan) {
    const cm_tuning *tuning = cm_nearest_tuning(product->device, class);
    bool exact = tuning && memcmp(&tuning->class, class, sizeof *class) == 0;
    // A tuning corrects the estimates that it was made with.
    cm_product estimated = *product;
    if (tuning) estimated.speeds = cm_assumed_speeds(product->device);
    double best = INFINITY;
    bool has_matrix_tile = false;
    for (int i = cm_tile_count(product) - 1; i >= 0; i--) {
        cm_matmul_plan plan;
        if (!cm_is_candidate(product, i, &plan)) continue;
        // Only a measurement may prefer a plain tile to the matrix units, whose tiles are last in
        // the table.
        has_matrix_tile |= cm_kernel_tier(plan.tile.kernel) != CM_TIER_PORTABLE;
        if (plan.tile.kernel == CM_KERNEL_PORTABLE && has_matrix_tile && !tuning) continue;
        double time = cm_choose_splits(&estimated, &plan) * (tuning ? tuning->correction[i] : 1);
        if (exact && tuning->splits[i]) cm_split_plan(product, tuning->splits[i], &plan);
        if (time >= best) continue;
        best = time;
        *out_plan = plan;
    }
    return best < INFINITY ? CM_OK : no_kernel(product);
}

cm_status cm_heed_spills(cm_product *product, const cm_matmul_plan *plan, int *out_spills) {
    *out_spills = 0;
    if (!cm_device_describe(product->device)->counts_spills) return CM_OK;
    product->out_spills = out_spills;
    cm_status status = cm_launch_product(product, plan);
    product->out_spills = NULL;
    if (*out_spills <= HARMLESS_SPILLS) *out_spills = 0;
    if (*out_spills) product->spare_registers += cm_register_budget(product) > 128 ? 64 : 32;
    return status == CM_COMPILE_FAILED ? CM_OK : status; // The launch itself will say so.
}

// The budget fits the compilers that were tried, and another version may need more in reserve.
static cm_status search_without_spills(cm_product product, const cm_product_class *class,
                                       cm_matmul_plan *out_plan) {
    cm_matmul_plan plan;
    CM_TRY(search(&product, class, &plan));
    int spills, fewest = INT_MAX;
    do {
        CM_TRY(cm_heed_spills(&product, &plan, &spills));
        // Spills that hardly fall come from the epilogue, and a smaller tile would only be slower.
        if (spills > fewest / 2) continue;
        fewest = spills;
        *out_plan = plan;
    } while (spills && cm_register_budget(&product) >= CM_LEAST_REGISTERS &&
             search(&product, class, &plan) == CM_OK);
    return CM_OK;
}

// The search takes longer than a small product does.
static struct {
    const cm_device *device;
    unsigned tiers;
    cm_product_class class;
    cm_matmul_plan plan;
} remembered[REMEMBERED_PLANS];

void cm_forget_plans(void) {
    memset(remembered, 0, sizeof remembered);
}

static _Thread_local int forced_tile = -1, forced_splits;

void cm_force_tile(int index, int splits) {
    forced_tile = index;
    forced_splits = splits;
}

cm_status cm_consult_speeds(cm_product *product) {
    double operations =
        2 * (double)(cm_batch_count(product) * product->m * product->n) * (double)product->k;
    if (product->tune || forced_tile >= 0) {
        product->speeds = cm_assumed_speeds(product->device);
        return CM_OK;
    }
    CM_TRY(
        cm_find_speeds(product->device, operations, operand_bytes_of(product), &product->speeds));
    if (!cm_has_slow_matrices(&product->speeds)) return CM_OK;
    cm_product_class class = cm_classify(product);
    if (!cm_nearest_tuning(product->device, &class)) product->tiers = 1U << CM_TIER_PORTABLE;
    return CM_OK;
}

cm_status cm_unpacking_pays(const cm_product *product, const cm_product *unpacked, bool *out_pays) {
    *out_pays = false;
    if (forced_tile >= 0 || product->tune) return CM_OK;
    cm_matmul_plan with_codes = {0}, with_values = {0};
    CM_TRY(cm_choose_plan(product, &with_codes));
    CM_TRY(cm_choose_plan(unpacked, &with_values));
    double bytes = (double)(product->n * product->k) * (2 + product->quantized.bits / 8.0);
    *out_pays = EXTRA_KERNEL_TIME + bytes / product->speeds.bandwidth +
                    cm_estimate_time(unpacked, &with_values) <
                cm_estimate_time(product, &with_codes);
    return CM_OK;
}

cm_status cm_choose_plan(const cm_product *product, cm_matmul_plan *out_plan) {
    if (forced_tile >= 0 && !(product->tiers & CM_ONLY_PACKING)) {
        if (forced_tile >= cm_tile_count(product) || !cm_fit_tile(product, forced_tile, out_plan))
            return no_kernel(product);
        if (forced_splits > 0)
            cm_split_plan(product, forced_splits, out_plan);
        else
            cm_choose_splits(product, out_plan);
        return CM_OK;
    }
    cm_product_class class = cm_classify(product);
    size_t slot = cm_hash(&class, sizeof class, product->tiers) % REMEMBERED_PLANS;
    if (remembered[slot].device == product->device && remembered[slot].tiers == product->tiers &&
        memcmp(&remembered[slot].class, &class, sizeof class) == 0) {
        *out_plan = remembered[slot].plan;
        return CM_OK;
    }
    CM_TRY(search_without_spills(*product, &class, out_plan));
    remembered[slot].device = product->device;
    remembered[slot].tiers = product->tiers;
    remembered[slot].class = class;
    remembered[slot].plan = *out_plan;
    return CM_OK;
}
