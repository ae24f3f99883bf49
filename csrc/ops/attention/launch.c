// Choosing a kernel of shaders/attention, and its defines and arguments.
#include <string.h>

#include "ops/attention/plan.h"
#include "ops/core/tiers.h"
#include "ops/matmul/calibrate.h"
#include "ops/mlp/mlp.h"

enum {
    MOST_REPEATS = 16, // that repeat.glsl can write out
    FEW_TILE_ROWS = 64,
    MOST_SPLITS = 64,
    LONGEST_SPLIT = 1 << 18, // keeps a workgroup short for the watchdog
    SHORT_CACHE = 1024,      // keys, for which a second kernel costs a few rows more than it saves
    COMBINE_THREADS = 128,
};

typedef struct {
    const char *name;
    int subgroups, rows_each, keys, stages;
    int largest_head; // beyond which its registers would not do
    bool for_cpu;
    int resident; // warpgroup tier only: the workgroups on a compute unit
} matrix_tile;

// The fastest first, where there is enough work.
// clang-format off
static const matrix_tile matrix_tiles[] = {
    {.name = "attention_128x32", .subgroups = 4, .rows_each = 32, .keys = 32, .stages = 2,
     .largest_head = 64},
    {.name = "attention_128x64", .subgroups = 8, .rows_each = 16, .keys = 64, .stages = 1,
     .largest_head = 128},
    {.name = "attention_64x64", .subgroups = 4, .rows_each = 16, .keys = 64, .stages = 1,
     .largest_head = 128},
    {.name = "attention_64x32", .subgroups = 4, .rows_each = 16, .keys = 32, .stages = 1,
     .largest_head = 256},
    {.name = "attention_64x16", .subgroups = 8, .rows_each = 8, .keys = 16, .stages = 1,
     .largest_head = 128},
    {.name = "attention_32x16", .subgroups = 2, .rows_each = 16, .keys = 16, .stages = 1,
     .largest_head = 256, .for_cpu = true},
};
static const matrix_tile gradient_tiles[] = {
    {.name = "attention_gradient_64x32", .subgroups = 4, .rows_each = 16, .keys = 32, .stages = 1,
     .largest_head = 128},
    {.name = "attention_gradient_64x16", .subgroups = 8, .rows_each = 8, .keys = 16, .stages = 1,
     .largest_head = 128},
    {.name = "attention_gradient_32x16", .subgroups = 2, .rows_each = 16, .keys = 16, .stages = 1,
     .largest_head = 128, .for_cpu = true},
};
static const matrix_tile warpgroup_tiles[] = {
    {.name = "attention_warpgroup_128x64", .subgroups = 8, .rows_each = 16, .keys = 64, .stages = 3,
     .largest_head = 64, .resident = 2},
    {.name = "attention_warpgroup_128x128", .subgroups = 8, .rows_each = 16, .keys = 128,
     .stages = 3, .largest_head = 128, .resident = 1},
    {.name = "attention_warpgroup_64x64", .subgroups = 4, .rows_each = 16, .keys = 64, .stages = 3,
     .largest_head = 128, .resident = 2},
};
// clang-format on

typedef struct {
    const char *file, *name;
    cm_tier tier;
    int threads, rows, keys;
    int shortest_split; // in keys: below this, a second kernel costs more than it saves
    int64_t tiles, splits;
    bool fits_matrices; // whether or not they are trusted with it
    int team;           // of direct.comp
    // On the matrix units:
    const matrix_tile *tile;
    const cm_matrix_shape *shape;
    bool in_quads;
} plan;

static cm_dtype acc_dtype(const cm_attention_work *work) {
    return work->dtype == CM_FLOAT64 ? CM_FLOAT64 : CM_FLOAT32;
}

static int64_t tiles_of(const cm_attention_work *work, int rows) {
    return CM_CEIL_DIV(work->heads * work->queries, rows);
}

// ---- The choice ----

static bool tile_fits(const cm_attention_work *work, const matrix_tile *tile,
                      const cm_matrix_shape *shape, bool in_quads) {
    const cm_device_info *info = cm_device_describe(work->device);
    int key_size = CM_ROUND_UP(work->key_size, shape->k);
    int value_size = CM_ROUND_UP(work->value_size, shape->n);
    int key_pitch = key_size * 2 | 16, value_pitch = value_size * 2 | 16;
    // As in blocks.glsl. The backward pass has two tiles, and two of all else.
    bool holds_tile = info->registers > 128;
    int copies = work->gradients ? 2 : 1,
        blocks = tile->stages * tile->keys * (key_pitch + value_pitch);
    int own = tile->subgroups * tile->rows_each * key_pitch;
    int shared_memory = holds_tile ? CM_MAX(blocks, own) : blocks + copies * own;
    if (work->gradients) shared_memory += tile->keys * 16;
    if (!in_quads)
        shared_memory += tile->subgroups * shape->m * (CM_MAX(shape->n, shape->k) + 4) * 4;
    int size = CM_MAX(key_size, value_size), threads = tile->subgroups * info->subgroup_size;
    int loads =
        CM_CEIL_DIV(CM_MAX(tile->subgroups * tile->rows_each, tile->keys) * size / 8, threads);
    int repeats = CM_MAX(CM_MAX(key_size / shape->k, value_size / shape->n), loads);
    // A row's query, accumulators and scores, and the next block. Intel's compiler copies the
    // accumulators around the loop, and keeps much more beside them.
    int row = copies * ((holds_tile ? size / 2 + size : 2 * value_size) + tile->keys);
    int registers = tile->rows_each * (row + (holds_tile ? 0 : 72)) / info->subgroup_size +
                    tile->keys * size / threads;
    if (info->kind != CM_CPU && info->registers < CM_MOST_REGISTERS && registers > info->registers)
        return false;
    if (info->kind == CM_CPU ? !tile->for_cpu : repeats > MOST_REPEATS) return false;
    return size <= tile->largest_head && tile->rows_each % shape->m == 0 &&
           tile->keys % shape->n == 0 && tile->keys % shape->k == 0 &&
           shared_memory <= info->max_shared_memory && threads <= info->max_workgroup_size;
}

static int64_t stride_of(const cm_view *view, int axis) {
    return view ? cm_broadcast_stride(view, 3, axis) : 0;
}

static bool is_aligned(const cm_attention_work *work) {
    int64_t vector = 16 / cm_dtypes[work->dtype].size;
    for (int operand = CM_Q; operand <= CM_ATTENDED; operand++) {
        const cm_view *view = work->views[operand];
        int64_t size = operand >= CM_V ? work->value_size : work->key_size;
        if (stride_of(view, 2) != 1 ||
            (size | view->offset | stride_of(view, 0) | stride_of(view, 1)) % vector != 0 ||
            !cm_layout_is_aligned(&work->batch, operand, work->batch.rank, vector))
            return false;
    }
    return true;
}

// A warpgroup's product is at least 64 x 64, which smaller work would fill with padding.
static bool suits_warpgroups(const cm_attention_work *work) {
    int size = CM_MAX(work->key_size, work->value_size);
    return cm_allowed_tiers(work->device) >> CM_TIER_WARPGROUP & 1 && is_aligned(work) &&
           size <= warpgroup_tiles[CM_COUNT(warpgroup_tiles) - 1].largest_head &&
           work->value_size > 32 && work->key_size > 0 && work->keys > 0 &&
           work->heads * work->queries > 32;
}

// Leaves the plan as it is if the matrix units cannot take the work.
static cm_status choose_matrix_tile(const cm_attention_work *work, plan *chosen) {
    const cm_device_info *info = cm_device_describe(work->device);
    const cm_matrix_shape *shape = cm_find_matrix_shape(work->device, work->dtype, CM_FLOAT32);
    if (!(cm_allowed_tiers(work->device) >> CM_TIER_COOPMAT & 1) || !info->shuffles || !shape ||
        cm_dtypes[work->dtype].size != 2 || shape->n % 8 || shape->k % 8 ||
        shape->m * 4 % info->subgroup_size)
        return CM_OK;
    bool warpgroups = !work->gradients && suits_warpgroups(work), in_quads = warpgroups;
    if (work->dtype == CM_FLOAT16 && !warpgroups)
        CM_TRY(cm_has_quad_layout(work->device, &in_quads));
    const matrix_tile *tiles = warpgroups        ? warpgroup_tiles
                               : work->gradients ? gradient_tiles
                                                 : matrix_tiles;
    int count = warpgroups        ? CM_COUNT(warpgroup_tiles)
                : work->gradients ? CM_COUNT(gradient_tiles)
                                  : CM_COUNT(matrix_tiles);
    for (const matrix_tile *tile = tiles; tile < tiles + count; tile++) {
        if (warpgroups ? CM_MAX(work->key_size, work->value_size) > tile->largest_head
                       : !tile_fits(work, tile, shape, in_quads))
            continue;
        int rows = tile->subgroups * tile->rows_each;
        *chosen = (plan){.file = warpgroups ? "attention/warpgroup.comp" : "attention/coopmat.comp",
                         .name = tile->name,
                         .tier = warpgroups ? CM_TIER_WARPGROUP : CM_TIER_COOPMAT,
                         .threads = tile->subgroups * info->subgroup_size,
                         .rows = rows,
                         .keys = tile->keys,
                         .shortest_split = 256,
                         .tile = tile,
                         .shape = shape,
                         .in_quads = in_quads};
        // A tile of fewer rows is better where this one would leave rows or units idle.
        if (rows <= FEW_TILE_ROWS || (work->heads * work->queries > rows / 2 &&
                                      work->matrices * tiles_of(work, rows) >= info->compute_units))
            break;
    }
    return CM_OK;
}

// Whether the matrix units are faster than plain arithmetic, and get a known attention right.
static cm_status trust_tile(const cm_attention_work *work, const plan *chosen, bool *out_trusted) {
    double elements =
        (double)work->matrices * (double)work->keys * (work->key_size + work->value_size);
    CM_TRY(cm_matrices_pay(work->device, 2 * elements * (double)(work->heads * work->queries),
                           2 * elements, out_trusted));
    cm_kernel_test test = work->gradients                     ? CM_TEST_ATTENTION_GRADIENT
                          : chosen->tier == CM_TIER_WARPGROUP ? CM_TEST_WARPGROUP_ATTENTION
                                                              : CM_TEST_ATTENTION;
    return *out_trusted ? cm_self_test(work->device, test, cm_test_attention, out_trusted) : CM_OK;
}

// Rows that share a workgroup read their keys once, but then fewer compute units have work.
static int direct_rows(const cm_attention_work *work, int most) {
    int64_t all = work->heads * work->queries;
    int64_t wave = 2 * (int64_t)cm_device_describe(work->device)->compute_units;
    int rows = (int)CM_CEIL_DIV(all, tiles_of(work, most));
    while (work->keys <= SHORT_CACHE && rows > 1 &&
           work->matrices * tiles_of(work, rows / 2) <= wave)
        rows /= 2;
    return rows;
}

static plan direct_plan(const cm_attention_work *work) {
    const cm_device_info *info = cm_device_describe(work->device);
    int bytes = CM_MAX(work->key_size, work->value_size) * cm_dtypes[work->dtype].size;
    int team = bytes > 128 ? 16 : 8, vectors = CM_CEIL_DIV(bytes, team * 16);
    bool is_small = info->max_workgroup_size < 256 || info->max_shared_memory < 32768;
    int threads = info->kind == CM_CPU ? 8 * team : is_small ? 128 : 256;
    // A thread has up to 16 vectors of keys and values in flight, or 8 beside those of several
    // queries.
    bool is_wide = work->dtype == CM_FLOAT64;
    int queries = is_wide ? 1 : info->registers > 128 ? 4 : 2;
    int rows = direct_rows(work, CM_MAX(queries / vectors, 1));
    int keys_each = CM_MAX((rows > 1 || is_wide ? 4 : 8) / vectors, 1);
    return (plan){.file = "attention/direct.comp",
                  .name = "attention_direct",
                  .threads = threads,
                  .rows = rows,
                  .keys = threads / team * keys_each,
                  .shortest_split = rows > 1 && work->keys > SHORT_CACHE ? 128 : SHORT_CACHE,
                  .team = team};
}

static cm_status choose_plan(const cm_attention_work *work, plan *chosen) {
    enum { FEW_ROWS = 4, FEW_PLAIN_ROWS = 8, LARGEST_PLAIN_HEAD = 256 };
    int64_t rows = work->heads * work->queries;
    *chosen = direct_plan(work);
    bool stays_direct = rows <= (work->keys <= SHORT_CACHE ? FEW_PLAIN_ROWS : FEW_ROWS);
    if (rows > FEW_PLAIN_ROWS && work->dtype != CM_FLOAT64 &&
        work->value_size <= LARGEST_PLAIN_HEAD)
        *chosen = (plan){.file = "attention/portable.comp",
                         .name = "attention_plain",
                         .threads = 128,
                         .rows = 32,
                         .keys = 64,
                         .shortest_split = 256};
    plan on_matrices = {0};
    bool trusted = false;
    if (!stays_direct) CM_TRY(choose_matrix_tile(work, &on_matrices));
    if (on_matrices.tile) CM_TRY(trust_tile(work, &on_matrices, &trusted));
    if (trusted) *chosen = on_matrices;
    chosen->fits_matrices = on_matrices.tile != NULL;

    // Keys are split to give idle units work.
    chosen->tiles = tiles_of(work, chosen->rows);
    int64_t wanted = 2 * (int64_t)cm_device_describe(work->device)->compute_units /
                     (work->matrices * chosen->tiles);
    int64_t splits = CM_MIN(wanted, work->keys / chosen->shortest_split);
    chosen->splits = CM_MAX(CM_MIN(splits, MOST_SPLITS), work->keys / LONGEST_SPLIT + 1);
    return CM_OK;
}

// ---- The launch ----

static void define_matrix_tile(cm_launch *launch, const cm_attention_work *work,
                               const plan *chosen) {
    const cm_matrix_shape *shape = chosen->shape;
    cm_define_matrix_shape(launch, shape);
    if (chosen->in_quads) cm_define(launch, "IN_QUADS", 1);
    cm_define(launch, "STAGES", chosen->tile->stages);
    cm_define(launch, "ROW_FRAGMENTS", chosen->tile->rows_each / shape->m);
    cm_define(launch, "SCORE_FRAGMENTS", chosen->keys / shape->n);
    int columns = CM_ROUND_UP(work->value_size, chosen->tile->resident ? 64 : shape->n);
    cm_define(launch, "VALUE_FRAGMENTS", columns / shape->n);
    if (chosen->tile->resident) cm_define(launch, "RESIDENT", chosen->tile->resident);
    cm_define(launch, "KEY_ITERATIONS", CM_CEIL_DIV(work->key_size, shape->k));
    cm_define(launch, "BLOCK_ITERATIONS", chosen->keys / shape->k);
    cm_define(launch, "HELD_ROWS", shape->m * 4 / cm_device_describe(work->device)->subgroup_size);
    cm_define(launch, "HELD_ACC", shape->n / 4);
    cm_define(launch, "HELD_WEIGHTS", shape->k / 4);
    int key_vectors = CM_ROUND_UP(work->key_size, shape->k) / 8;
    int value_vectors = CM_ROUND_UP(work->value_size, shape->n) / 8;
    cm_define(launch, "Q_LOADS", CM_CEIL_DIV(chosen->rows * key_vectors, chosen->threads));
    cm_define(launch, "K_LOADS", CM_CEIL_DIV(chosen->keys * key_vectors, chosen->threads));
    cm_define(launch, "V_LOADS", CM_CEIL_DIV(chosen->keys * value_vectors, chosen->threads));
}

// Passes the defines and arguments that all the kernels share. With `partial`, the keys are split.
static cm_status pass_work(cm_launch *launch, const cm_attention_work *work, const plan *chosen,
                           const cm_view *partial, bool writes_partial) {
    const cm_view *length = work->views[CM_LENGTH];
    cm_define_text(launch, "IN_T", cm_dtypes[work->dtype].tag);
    cm_define(launch, "IN_FLOAT64", work->dtype == CM_FLOAT64);
    cm_define(launch, "KEY_SIZE", work->key_size);
    cm_define(launch, "VALUE_SIZE", work->value_size);
    cm_define(launch, "TILE_ROWS", chosen->rows);
    cm_define(launch, "TILE_KEYS", chosen->keys);
    cm_define(launch, "BATCH_RANK", work->batch.rank);
    cm_define(launch, "ALIGNED", is_aligned(work));
    cm_define(launch, "GROUPED", work->heads > 1);
    cm_define(launch, "CAUSAL", work->causal);
    cm_define(launch, "SPLIT", writes_partial);
    if (length) cm_define_text(launch, "LENGTH_T", cm_dtypes[length->dtype].tag);
    const cm_view *mask = work->views[CM_MASK];
    if (mask) {
        cm_define_text(launch, "MASK_T", cm_dtypes[mask->dtype].tag);
        cm_define(launch, "MASK_BY_KEY",
                  !stride_of(mask, 1) && (work->heads == 1 || !stride_of(mask, 0)));
    }
    if (work->fill) {
        int32_t bits;
        memcpy(&bits, work->fill, sizeof bits);
        cm_define(launch, "FILL_BITS", bits);
    }

    int64_t largest = partial ? cm_view_span(partial) : 0;
    for (int i = 0; i < CM_ATTENTION_OPERANDS; i++)
        if (work->views[i]) largest = CM_MAX(largest, cm_view_span(work->views[i]));
    if (work->gradients)
        largest = CM_MAX(
            largest, CM_MAX(cm_view_span(work->gradients->dq), cm_view_span(work->gradients->dk)));
    bool wide;
    CM_TRY(cm_choose_index(launch, largest, &wide));
    for (int i = 0; i < CM_ATTENTION_OPERANDS; i++)
        cm_pass_view(launch, work->views[i], i == CM_ATTENDED && !work->gradients);
    cm_pass_view(launch, partial, writes_partial);
    uint64_t scale = 0;
    if (work->dtype == CM_FLOAT64)
        memcpy(&scale, &work->scale, sizeof(double));
    else
        memcpy(&scale, &(float){(float)work->scale}, sizeof(float));
    cm_pass_u64(launch, scale);
    for (int i = 0; i <= CM_MASK; i++)
        for (int axis = 0; axis < 3; axis++)
            cm_pass_index(launch, wide, stride_of(work->views[i], axis));
    cm_pass_layout(launch, wide, &work->batch);
    const int64_t sizes[] = {work->matrices, work->heads,   work->queries,
                             work->keys,     chosen->tiles, chosen->splits};
    for (int i = 0; i < CM_COUNT(sizes); i++) cm_pass_u32(launch, (uint32_t)sizes[i]);
    return CM_OK;
}

static double cost_of(const cm_attention_work *work, const plan *chosen) {
    double per_flop = chosen->tile                ? 2 * CM_COST_OF_MATRIX_FLOP
                      : work->dtype == CM_FLOAT64 ? 16
                                                  : 2;
    double elements = (double)(work->matrices * chosen->tiles) * (double)work->keys *
                      (work->key_size + work->value_size);
    return elements * (2 * chosen->rows * per_flop + cm_dtypes[work->dtype].size * CM_COST_OF_BYTE);
}

static cm_status launch_tiles(const cm_attention_work *work, const plan *chosen,
                              const cm_view *partial) {
    cm_launch launch;
    cm_launch_begin(&launch, work->device, chosen->file, chosen->name, chosen->tier,
                    chosen->threads);
    if (chosen->tile) define_matrix_tile(&launch, work, chosen);
    if (chosen->team) cm_define(&launch, "TEAM", chosen->team);
    CM_TRY(pass_work(&launch, work, chosen, partial, partial != NULL));
    return cm_launch_run(&launch, work->matrices * chosen->tiles * chosen->splits,
                         cost_of(work, chosen));
}

static cm_status launch_combine(const cm_attention_work *work, const plan *chosen,
                                const cm_view *partial) {
    cm_launch launch;
    cm_launch_begin(&launch, work->device, "attention/combine.comp", "attention_combine",
                    CM_TIER_PORTABLE, COMBINE_THREADS);
    cm_define(&launch, "AT_ONCE", chosen->splits > 4 ? 16 : 4);
    CM_TRY(pass_work(&launch, work, chosen, partial, false));
    return cm_launch_run(&launch, partial->shape.dims[0],
                         CM_COST_OF_BYTE * (double)cm_view_bytes(partial));
}

static cm_status launch_plan(const cm_attention_work *work, const plan *chosen) {
    if (chosen->splits == 1) return launch_tiles(work, chosen, NULL);

    cm_view partial;
    cm_shape shape = {
        3, {work->matrices * work->heads * work->queries, chosen->splits, work->value_size + 2}};
    CM_TRY(cm_view_create(work->device, acc_dtype(work), &shape, &partial));
    cm_status status = launch_tiles(work, chosen, &partial);
    if (status == CM_OK) status = launch_combine(work, chosen, &partial);
    cm_buffer_release(partial.buffer);
    return status;
}

// The work on some columns of the values. `views` holds those of them and of the result.
static cm_attention_work slice_values(cm_attention_work work, int first, int count,
                                      cm_view views[2]) {
    work.value_size = count;
    for (int i = CM_V; i <= CM_ATTENDED; i++) {
        cm_view *view = &views[i - CM_V];
        *view = *work.views[i];
        view->offset += first * stride_of(view, 2);
        view->shape.dims[view->shape.ndim - 1] = count;
        work.views[i] = view;
    }
    return work;
}

cm_status cm_launch_attention(const cm_attention_work *work) {
    plan whole, half;
    CM_TRY(choose_plan(work, &whole));
    int middle = CM_ROUND_UP(work->value_size, 32) / 2;
    if (whole.fits_matrices || middle >= work->value_size) return launch_plan(work, &whole);

    // Where only half of the accumulators fit, the matrix units compute the scores twice.
    cm_view views[2];
    cm_attention_work part = slice_values(*work, 0, middle, views);
    CM_TRY(choose_plan(&part, &half));
    if (!half.tile) return launch_plan(work, &whole);
    CM_TRY(launch_plan(&part, &half));
    part = slice_values(*work, middle, work->value_size - middle, views);
    CM_TRY(choose_plan(&part, &half));
    return launch_plan(&part, &half);
}

static cm_status launch_gradient(const cm_attention_work *work, plan *chosen, bool by_keys) {
    const cm_attention_gradients *out = work->gradients;
    chosen->tiles = by_keys ? CM_CEIL_DIV(work->keys, chosen->rows) : tiles_of(work, chosen->rows);
    cm_launch launch;
    cm_launch_begin(&launch, work->device, "attention/gradient.comp", chosen->name, chosen->tier,
                    chosen->threads);
    cm_define(&launch, "BY_KEYS", by_keys);
    define_matrix_tile(&launch, work, chosen);
    CM_TRY(pass_work(&launch, work, chosen, out->statistics, true));
    cm_pass_view(&launch, by_keys ? out->dk : out->dq, true);
    cm_pass_view(&launch, by_keys ? out->dv : NULL, true);
    int64_t groups = work->matrices * chosen->tiles;
    chosen->tiles = tiles_of(work, chosen->rows);
    return cm_launch_run(&launch, groups, 2 * cost_of(work, chosen));
}

cm_status cm_launch_attention_gradient(const cm_attention_work *work, bool *out_ran) {
    plan chosen = {0};
    CM_TRY(choose_matrix_tile(work, &chosen));
    int size = work->key_size;
    *out_ran = chosen.tile && !work->fill && size == work->value_size &&
               CM_ROUND_UP(size, chosen.shape->k) == CM_ROUND_UP(size, chosen.shape->n) &&
               CM_MAX(work->heads * work->queries, work->keys) <= LONGEST_SPLIT;
    if (*out_ran) CM_TRY(trust_tile(work, &chosen, out_ran));
    if (!*out_ran) return CM_OK;
    chosen.splits = 1;
    CM_TRY(launch_gradient(work, &chosen, false));
    return launch_gradient(work, &chosen, true);
}
