// Timing the tiles on the user's device. What is kept for each tuned product is every tile's
// measured time over its estimate, so the result also carries over to products of a similar size.
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "gpu/platform.h"
#include "ops/matmul/plan.h"

enum { MOST_TUNINGS = 256 };

// In doublings of one size. Another layout counts as two.
#define FARTHEST 8.0
// A tile is not timed if another of its kernel is estimated to be this much faster.
#define HOPELESS 3.0
#define ROUND_SECONDS 0.003

typedef struct {
    char text[32 * CM_MAX_MATMUL_TILES];
} key_text;

// A tuning is indexed by tile, so it holds only for this table.
static key_text cache_key(void) {
    key_text key = {"matmul tunings"};
    for (int i = 0; i < cm_matmul_tile_count; i++) {
        size_t used = strlen(key.text);
        snprintf(key.text + used, sizeof key.text - used, " %s", cm_matmul_tiles[i].name);
    }
    return key;
}

typedef struct {
    bool loaded;
    int count;
    cm_tuning *items; // oldest first
} tuning_list;

static tuning_list *tunings_of(const cm_device *device) {
    static tuning_list lists[CM_MAX_DEVICES];
    tuning_list *list = &lists[cm_device_describe(device)->number];
    if (!list->loaded) {
        size_t size = 0;
        list->items = cm_cache_read(device, cache_key().text, &size);
        list->count = list->items ? (int)(size / sizeof(cm_tuning)) : 0;
        list->loaded = true;
    }
    return list;
}

const cm_tuning *cm_nearest_tuning(const cm_device *device, const cm_product_class *class) {
    const tuning_list *list = tunings_of(device);
    const cm_tuning *nearest = NULL;
    double least = FARTHEST;
    for (int t = 0; t < list->count; t++) {
        const cm_product_class *other = &list->items[t].class;
        if (other->arithmetic != class->arithmetic) continue;
        double distance = other->layout == class->layout ? 0 : 2;
        for (int i = 0; i < CM_COUNT(class->sizes); i++)
            distance += fabs(log2((double)(other->sizes[i] + 1) / (double)(class->sizes[i] + 1)));
        if (distance <= least) nearest = &list->items[t], least = distance;
    }
    return nearest;
}

static cm_status keep(const cm_device *device, const cm_tuning *tuning) {
    tuning_list *list = tunings_of(device);
    cm_tuning *items = cm_realloc(list->items, (size_t)(list->count + 1) * sizeof *items);
    if (!items) return cm_no_host_memory();
    int count = 0;
    for (int i = list->count == MOST_TUNINGS; i < list->count; i++)
        if (memcmp(&items[i].class, &tuning->class, sizeof tuning->class) != 0)
            items[count++] = items[i];
    items[count++] = *tuning;
    list->items = items;
    list->count = count;
    cm_forget_plans();
    cm_cache_write(device, cache_key().text, items, (size_t)count * sizeof *items);
    return CM_OK;
}

// The first round compiles, the second sizes the others, and the best of all counts.
static cm_status time_plan(const cm_product *product, const cm_matmul_plan *plan,
                           double *out_seconds) {
    *out_seconds = INFINITY;
    for (int round = 0; round < 5; round++) {
        int runs = round < 2 ? 1 : (int)fmin(ceil(ROUND_SECONDS / *out_seconds), 200);
        double start = cm_seconds();
        for (int run = 0; run < runs; run++) CM_TRY(cm_launch_product(product, plan));
        CM_TRY(cm_device_synchronize(product->device));
        *out_seconds = fmin(*out_seconds, (cm_seconds() - start) / runs);
    }
    return CM_OK;
}

// Tries the estimated number of splits, half of it and twice it.
static cm_status time_tile(const cm_product *product, cm_matmul_plan plan, cm_tile_time *out_time) {
    *out_time = (cm_tile_time){plan.tile.name, cm_kernel_tier(plan.tile.kernel), 0, INFINITY};
    int64_t estimated = plan.splits;
    for (int64_t splits = CM_MAX(estimated / 2, 1); splits <= 2 * estimated; splits *= 2) {
        if (!cm_split_plan(product, splits, &plan)) break;
        double seconds;
        CM_TRY(time_plan(product, &plan, &seconds));
        if (seconds >= out_time->seconds) continue;
        out_time->splits = (int)splits;
        out_time->seconds = seconds;
    }
    return CM_OK;
}

cm_status cm_tune_product(const cm_product *product, cm_tile_times *out_times) {
    cm_matmul_plan plans[CM_MAX_MATMUL_TILES];
    double estimates[CM_MAX_MATMUL_TILES], best_of_kernel[CM_KERNEL_COUNT];
    for (int i = 0; i < CM_KERNEL_COUNT; i++) best_of_kernel[i] = INFINITY;
    for (int i = 0; i < CM_MAX_MATMUL_TILES; i++) {
        bool candidate = i < cm_matmul_tile_count && cm_is_candidate(product, i, &plans[i]);
        estimates[i] = candidate ? cm_choose_splits(product, &plans[i]) : INFINITY;
        if (!candidate) continue;
        double *best = &best_of_kernel[plans[i].tile.kernel];
        *best = fmin(*best, estimates[i]);
    }

    // Compiling lets the clock fall, so the first pass only builds the kernels and warms up.
    cm_tuning tuning = {.class = cm_classify(product)};
    float worst = 1;
    for (int pass = 0; pass < 2; pass++) {
        out_times->count = 0;
        for (int i = 0; i < CM_MAX_MATMUL_TILES; i++) {
            if (isinf(estimates[i]) ||
                estimates[i] > HOPELESS * best_of_kernel[plans[i].tile.kernel])
                continue;
            cm_tile_time *time = &out_times->items[out_times->count++];
            CM_TRY(time_tile(product, plans[i], time));
            tuning.splits[i] = time->splits;
            tuning.correction[i] = (float)(1e9 * time->seconds / estimates[i]);
            if (pass == 1) worst = fmaxf(worst, tuning.correction[i]);
        }
    }
    for (int i = 0; i < CM_MAX_MATMUL_TILES; i++)
        if (!tuning.splits[i]) tuning.correction[i] = worst;
    return keep(product->device, &tuning);
}
