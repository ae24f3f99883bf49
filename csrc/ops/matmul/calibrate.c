// Measuring a device once for all processes. Only three kernels are timed, because compiling them
// takes most of the time: a fill, a plain product, and the same product on the matrix units.
#include "ops/matmul/calibrate.h"

#include <math.h>
#include <string.h>

#include "gpu/platform.h"
#include "gpu/program.h"
#include "ops/core/tiers.h"
#include "ops/expression/elementwise.h"
#include "ops/matmul/plan.h"

// In bytes or operations a nanosecond on one compute unit. The first was fitted to an H200, and
// the others are round figures from data sheets.
#define DATA_CENTRE_BANDWIDTH 26.0
#define USUAL_BANDWIDTH 10.0
#define USUAL_MATRIX_RATE 1000.0
#define HIGHEST_PLAIN_RATE 620.0

#define LEAST_COST 5e7        // of work that is worth measuring for
#define COMPILING_SECONDS 1.7 // after which no further kernel is begun
#define TIMING_SECONDS 0.3
#define ROUND_SECONDS 0.004
#define LOCK_SECONDS 10.0 // a holder that takes longer has been stopped

enum { FIRST_SIDE = 256, LAST_SIDE = 4096, LAST_CPU_SIDE = 512, MOST_RUNS = 128 };
enum { FILL, PLAIN, MATRIX, PROBES };

static cm_speeds fitted_speeds(double units) {
    return (cm_speeds){
        .units = units, .bandwidth = units * DATA_CENTRE_BANDWIDTH, .plain = 1, .feeding = 1};
}

static bool is_fitted(const cm_device_info *info) {
    return info->data_centre && cm_debug_option("calibrate", -1) < 0;
}

cm_speeds cm_assumed_speeds(const cm_device *device) {
    const cm_device_info *info = cm_device_describe(device);
    if (is_fitted(info)) return fitted_speeds(info->compute_units);
    // Where the matrix units are the limit, a better-fed tile gains only a little.
    return (cm_speeds){.units = info->compute_units,
                       .bandwidth = info->compute_units * USUAL_BANDWIDTH,
                       .plain = 1,
                       .feeding = 0.1,
                       .matrix_time = 1 / USUAL_MATRIX_RATE};
}

typedef struct {
    cm_view memory; // filled as a whole, and holds the product's matrices
    cm_product product;
    cm_matmul_plan plans[PROBES];
    double seconds[PROBES]; // the least so far
    int count;
} probes;

// Plans a float16 x @ W.T with the first tile of each kernel, which is its largest.
static void set_side(probes *all, int64_t side) {
    cm_product *product = &all->product;
    cm_device *device = all->memory.device;
    *product = (cm_product){.device = device,
                            .m = side,
                            .n = side,
                            .k = side,
                            .spare_registers = product->spare_registers};
    product->acc_dtype = CM_FLOAT32;
    product->tiers = cm_working_tiers(device);
    cm_layout_begin(&product->batch, CM_EXTRAS);
    for (int i = CM_A; i <= CM_C; i++)
        product->matrices[i] = (cm_matrix){.buffer = all->memory.buffer,
                                           .dtype = CM_FLOAT16,
                                           .offset = i * side * side,
                                           .row_stride = side,
                                           .column_stride = 1};
    all->count = PLAIN;
    for (int i = 0; i < cm_matmul_tile_count && all->count < PROBES; i++) {
        cm_matmul_kernel wanted = all->count == PLAIN ? CM_KERNEL_PORTABLE : CM_KERNEL_COOPMAT;
        cm_matmul_plan *plan = &all->plans[all->count];
        if (cm_matmul_tiles[i].kernel != wanted || !cm_is_candidate(product, i, plan)) continue;
        cm_split_plan(product, 1, plan);
        all->count++;
    }
    all->seconds[PLAIN] = all->seconds[MATRIX] = INFINITY;
}

static cm_status time_round(probes *all, int probe) {
    int runs = (int)fmin(1 + ROUND_SECONDS / all->seconds[probe], MOST_RUNS);
    double start = cm_seconds();
    for (int run = 0; run < runs; run++)
        CM_TRY(probe == FILL ? cm_assign(&all->memory, (cm_input){.dtype = CM_FLOAT32})
                             : cm_launch_product(&all->product, &all->plans[probe]));
    CM_TRY(cm_device_synchronize(all->memory.device));
    all->seconds[probe] = fmin(all->seconds[probe], (cm_seconds() - start) / runs);
    return CM_OK;
}

// The probes take turns, so that each sees the clock at its highest. The product grows only while
// it is short, which keeps a slow device within the time and clear of the watchdog.
static cm_status time_probes(probes *all, int64_t last_side) {
    CM_TRY(cm_device_synchronize(all->memory.device));
    double start = cm_seconds();
    // A tile that spills would make the matrix units seem slow.
    for (int spills = 1; spills;) {
        set_side(all, FIRST_SIDE);
        if (all->count <= MATRIX || cm_register_budget(&all->product) <= CM_LEAST_REGISTERS) break;
        CM_TRY(cm_heed_spills(&all->product, &all->plans[MATRIX], &spills));
    }
    for (int probe = 0; probe < all->count; probe++) {
        // What has been compiled is cached, so the next process gets further.
        if (cm_seconds() - start > COMPILING_SECONDS && !cm_debug_option("calibrate", 0))
            return cm_fail(CM_FAILED, "compiling is too slow");
        CM_TRY(time_round(all, probe));
    }
    start = cm_seconds();
    for (int rounds = 1;; rounds++) {
        for (int probe = 0; probe < all->count; probe++) CM_TRY(time_round(all, probe));
        if (all->product.m < last_side &&
            fmax(all->seconds[PLAIN], all->seconds[all->count - 1]) < ROUND_SECONDS) {
            set_side(all, 2 * all->product.m);
            rounds = 0;
        }
        if (rounds > 1 && cm_seconds() - start > TIMING_SECONDS) return CM_OK;
    }
}

static double time_over_estimate(const probes *all, int probe) {
    return 1e9 * all->seconds[probe] / cm_estimate_time(&all->product, &all->plans[probe]);
}

static cm_speeds fit_speeds(probes *all) {
    all->seconds[PLAIN] *= (double)cm_debug_option("slow_plain", 1);
    all->seconds[MATRIX] *= (double)cm_debug_option("slow_matrices", 1);
    // Where the driver does not count its units, the count is the least that the model may have.
    double rate = 2e-9 * pow((double)all->product.m, 3) / all->seconds[PLAIN];
    cm_speeds speeds = all->product.speeds = fitted_speeds(fmax(
        cm_device_describe(all->memory.device)->compute_units, floor(rate / HIGHEST_PLAIN_RATE)));
    speeds.bandwidth = 1e-9 * (double)cm_view_bytes(&all->memory) / all->seconds[FILL];
    speeds.plain = time_over_estimate(all, PLAIN);
    if (all->count <= MATRIX) return speeds;
    // Feeding the matrix units is plain work. Any time beyond that is their own, in every tile.
    double slowdown = time_over_estimate(all, MATRIX);
    speeds.feeding = fmin(slowdown, speeds.plain);
    speeds.matrix_time = (slowdown - speeds.feeding) / all->plans[MATRIX].tile.rate;
    speeds.matrix_gain = all->seconds[PLAIN] / all->seconds[MATRIX];
    return speeds;
}

static cm_status measure(cm_device *device, cm_speeds *out_speeds) {
    probes all = {.seconds[FILL] = INFINITY};
    int64_t side = cm_device_describe(device)->kind == CM_CPU ? LAST_CPU_SIDE : LAST_SIDE;
    cm_status status;
    // At 128 MiB, a fill outgrows every GPU's cache.
    while ((status = cm_view_create(device, CM_FLOAT32, &(cm_shape){1, {2 * side * side}},
                                    &all.memory)) == CM_OUT_OF_MEMORY &&
           side > LAST_SIDE / 4)
        side /= 2;
    CM_TRY(status);
    status = time_probes(&all, side);
    if (status == CM_OK && all.count > PLAIN) *out_speeds = fit_speeds(&all);
    cm_buffer_release(all.memory.buffer);
    return status;
}

static bool read_stored(const cm_device *device, const char *key, cm_speeds *out_speeds) {
    size_t size;
    void *stored = cm_cache_read(device, key, &size);
    bool found = stored && size == sizeof *out_speeds;
    if (found) memcpy(out_speeds, stored, size);
    cm_free(stored);
    return found;
}

// Leaves the speeds as they are unless measured ones can be stored: each process would measure its
// own, and round its results differently.
static cm_status calibrate(cm_device *device, cm_speeds *speeds) {
    bool matrices = cm_working_tiers(device) >> CM_TIER_COOPMAT & 1;
    const char *key = matrices ? "calibration with matrices" : "calibration";
    if (read_stored(device, key, speeds)) return CM_OK;
    intptr_t lock;
    cm_status status = cm_cache_lock(LOCK_SECONDS, &lock);
    if (status == CM_OK) {
        if (!read_stored(device, key, speeds) && cm_cache_write(device, key, "", 0)) {
            cm_speeds measured = *speeds;
            cm_capture *capture = cm_begin_aside();
            status = measure(device, &measured);
            cm_end_aside(capture);
            if (status == CM_OK && cm_cache_write(device, key, &measured, sizeof measured))
                *speeds = measured;
        }
        cm_file_unlock(lock);
    }
    // The user's work may well succeed where this has not.
    return status == CM_INTERRUPTED || status == CM_DEVICE_LOST ? status : CM_OK;
}

cm_status cm_find_speeds(cm_device *device, double operations, double bytes,
                         cm_speeds *out_speeds) {
    static cm_speeds settled[CM_MAX_DEVICES];
    const cm_device_info *info = cm_device_describe(device);
    *out_speeds = cm_assumed_speeds(device);
    if (operations + bytes * CM_COST_OF_BYTE < LEAST_COST || info->runs_nothing || cm_is_aside() ||
        !cm_debug_option("calibrate", !info->data_centre && info->kind != CM_CPU))
        return CM_OK;
    cm_speeds *speeds = &settled[info->number];
    if (speeds->units == 0) CM_TRY(calibrate(device, out_speeds));
    // Another thread may have settled them meanwhile.
    if (speeds->units == 0) *speeds = *out_speeds;
    *out_speeds = *speeds;
    return CM_OK;
}

cm_status cm_matrices_pay(cm_device *device, double operations, double bytes, bool *out_pay) {
    cm_speeds speeds;
    CM_TRY(cm_find_speeds(device, operations, bytes, &speeds));
    *out_pay = !cm_has_slow_matrices(&speeds);
    return CM_OK;
}
