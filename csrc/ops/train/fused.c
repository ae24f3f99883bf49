// Planning the fused training kernels of shaders/train.
#include "ops/core/tiers.h"
#include "ops/matmul/calibrate.h"
#include "ops/mlp/internal.h"
#include "ops/train/loss.h"

enum {
    DEEPEST = 12,              // every layer is compiled by itself, and its input takes registers
    DEEPEST_IN_TALL_TILES = 8, // half the rows are half the code, and half the registers
    TILE_THREADS = 128,
    TILE_BYTES = 8192,
    FETCHED_AHEAD = 4,       // jobs
    MOST_RESIDENT = 8,       // accumulator fragments that a subgroup keeps in registers
    WIDEST_WRITTEN_OUT = 64, // wider layers would take the driver many seconds to compile
    SMALL_SHARED_MEMORY = 64,
};

// For subgroups of 32 and 16 x 16 fragments. `resident` workgroups fit a compute unit.
static const struct {
    int widest, rows, subgroups, resident;
} coopmat_tiles[] = {
    {.widest = 64, .rows = 32, .subgroups = 4, .resident = 2},
    {.widest = 128, .rows = 16, .subgroups = 8, .resident = 1},
};

typedef struct {
    int rows, resident; // of a workgroup
    double cost_of_flop;
} plan;

bool cm_network_trains_fused(const cm_network *network) {
    return network->fused && network->weights.dtype == CM_FLOAT16 && network->count <= DEEPEST;
}

static int power_of_two_from(int least, int64_t value) {
    while (least < value) least *= 2;
    return least;
}

// The kernels of shaders/train/tiles.glsl. The one on matrices has a float32 tile too.
static plan begin_tiled(cm_launch *launch, const cm_network *network) {
    cm_device *device = network->weights.device;
    const cm_device_info *info = cm_device_describe(device);
    const cm_matrix_shape *shape = cm_network_matrix_shape(network);
    int width = power_of_two_from(CM_WEIGHT_BLOCK, cm_network_width(network));
    int size = cm_dtypes[network->weights.dtype].size, rows = TILE_BYTES / size / width;
    // More threads each keep less of every layer.
    int threads = info->registers <= 128 ? 4 * TILE_THREADS
                  : shape                ? 2 * TILE_THREADS
                                         : TILE_THREADS;
    // A deep network's activations would fill more than half of the registers.
    while (info->registers < CM_MOST_REGISTERS &&
           (network->count + 1) * TILE_BYTES / 4 / threads > info->registers / 2)
        threads *= 2;
    threads = CM_MIN(threads, info->max_workgroup_size);
    int bytes = shape ? rows * (8 * width + 48) : 2 * size * width * (rows + 1);
    if (bytes + 4 * threads + SMALL_SHARED_MEMORY > info->max_shared_memory) rows /= 2;
    threads = CM_MIN(threads, rows * width / 8); // each owns eight values or more
    cm_launch_begin(launch, device, shape ? "train/staged.comp" : "train/portable.comp", "train",
                    shape ? CM_TIER_COOPMAT : CM_TIER_PORTABLE, threads);
    if (shape) cm_define_matrix_shape(launch, shape);
    cm_define(launch, "WIDTH", width);
    return (plan){.rows = rows, .resident = 2, .cost_of_flop = shape ? 0.5 : 2};
}

// As share_of() in shaders/train/weight_gradient.glsl gives the jobs out.
static void define_jobs(cm_launch *launch, const cm_network *network, int side, int subgroups) {
    int places = power_of_two_from(subgroups, CM_CEIL_DIV(cm_network_width(network), side));
    int most = 0, fragments = 0, turns = places / subgroups;
    for (int i = 0; i < network->count; i++) {
        const cm_packed_layer *layer = &network->layers[i];
        int lines = places / power_of_two_from(1, CM_CEIL_DIV(layer->inputs, side));
        int jobs = (int)CM_CEIL_DIV(CM_CEIL_DIV(layer->outputs, side), lines);
        most = CM_MAX(most, jobs);
        fragments += turns * (jobs + layer->has_bias);
    }
    cm_define(launch, "TURNS", turns);
    cm_define(launch, "JOBS", most);
    bool resident = fragments <= MOST_RESIDENT;
    cm_define(launch, "RESIDENT", resident);
    cm_define(launch, "ATOMIC",
              !resident && network->order->in_quads &&
                  cm_device_describe(launch->device)->float_atomics);
    cm_define(launch, "AHEAD", FETCHED_AHEAD);
}

// False, with no launch begun, if the device cannot run it.
static bool begin_coopmat(cm_launch *launch, const cm_network *network, plan *out_plan) {
    cm_device *device = network->weights.device;
    const cm_device_info *info = cm_device_describe(device);
    const cm_matrix_shape *shape = cm_network_matrix_shape(network);
    if (!shape || shape->m != shape->n || shape->m != shape->k || !cm_can_narrow(device, shape) ||
        info->registers < CM_MOST_REGISTERS)
        return false;
    int width = CM_ROUND_UP((int)cm_network_width(network), CM_WEIGHT_BLOCK), side = shape->m,
        tile = 0;
    while (coopmat_tiles[tile].widest < width) tile++;
    int subgroups = coopmat_tiles[tile].subgroups;
    int team_rows = coopmat_tiles[tile].rows * side / 16, tiles = 0;
    if (network->count > DEEPEST_IN_TALL_TILES) team_rows = side;
    for (; subgroups > 0; subgroups /= 2) {
        int threads = subgroups * info->subgroup_size;
        tiles = (info->max_shared_memory - 4 * threads - SMALL_SHARED_MEMORY) /
                (subgroups * team_rows * (2 * width + 16));
        if (tiles > 0 && threads <= info->max_workgroup_size) break;
    }
    if (subgroups == 0) return false;

    bool converts = cm_allowed_tiers(device) >> CM_TIER_COOPMAT2 & 1;
    cm_launch_begin(launch, device, "train/coopmat.comp", "train",
                    converts ? CM_TIER_COOPMAT2 : CM_TIER_COOPMAT, subgroups * info->subgroup_size);
    cm_define_network_fragments(launch, network, shape);
    cm_define(launch, "WIDTH", width);
    cm_define(launch, "ACROSS", width / side);
    cm_define(launch, "TEAM_ROWS", team_rows);
    cm_define(launch, "TILES", CM_MIN(tiles, 2));
    cm_define(launch, "DOWN", team_rows / side);
    cm_define(launch, "ALL_DOWN", subgroups * team_rows / side);
    define_jobs(launch, network, side, subgroups);
    cm_define(launch, "ROLLED", width > WIDEST_WRITTEN_OUT);
    cm_define(launch, "RELOADS", width <= WIDEST_WRITTEN_OUT || info->spills_early);
    bool only_relu = true, pairwise = true;
    for (const cm_packed_layer *layer = network->layers; layer < cm_last_layer(network); layer++) {
        only_relu &= layer->activation < CM_LEAKY_RELU;
        pairwise &= layer->activation < CM_LEAKY_RELU || layer->activation == CM_HARDSWISH;
    }
    cm_define(launch, "ONLY_RELU", only_relu);
    cm_define(launch, "PAIRWISE", pairwise);
    cm_define(launch, "CONVERTS", converts);
    *out_plan = (plan){.rows = subgroups * team_rows,
                       .resident = coopmat_tiles[tile].resident,
                       .cost_of_flop = CM_COST_OF_MATRIX_FLOP};
    return true;
}

// A bit for each value that equals values[first], or 0 if an earlier one does.
static int places_of(const int *values, int count, int first) {
    int places = 0;
    for (int i = 0; i < count; i++) places |= (values[i] == values[first]) << i;
    return places & ((1 << first) - 1) ? 0 : places;
}

static void define_layers(cm_launch *launch, const cm_network *network) {
    int widths[DEEPEST] = {0}, activations[DEEPEST] = {0}, count = network->count;
    cm_define(launch, "DEPTH", count);
    cm_define_text(launch, "LAYERS", "");
    for (int i = 0; i < count; i++) {
        const cm_packed_layer *layer = &network->layers[i];
        widths[i] = (int)layer->inputs;
        activations[i] = layer->activation;
        cm_define_entry(launch, "LAYER", "iiii", i, widths[i], (int)layer->outputs,
                        layer->has_bias);
    }
    cm_define_text(launch, "WIDTHS", "");
    for (int i = 0; i < count; i++) {
        int layers = places_of(widths, count, i);
        if (layers) cm_define_entry(launch, "CASE", "ii", widths[i], layers);
    }
    cm_define_text(launch, "ACTIVATIONS", "");
    for (int i = 0; i < count - 1; i++) { // the loss applies the last one
        int layers = places_of(activations, count - 1, i);
        if (layers)
            cm_define_entry(launch, "CASE", "si", cm_activation_names[activations[i]], layers);
    }
}

// A workgroup cannot be cut into pieces, so on a slow device or a huge batch there are more.
static int64_t count_groups(const cm_device_info *info, const plan *chosen, int64_t rows,
                            double cost) {
    double most_cost = info->kind == CM_DISCRETE ? 2e9 : 1e8;
    int64_t tiles = CM_CEIL_DIV(rows, chosen->rows),
            wave = (int64_t)chosen->resident * info->compute_units;
    return CM_MIN(tiles, wave * (1 + (int64_t)(cost / most_cost / (double)wave)));
}

// One run of the kernel. The first three views may be NULL.
typedef struct {
    const cm_view *counters, *order, *input_gradient, *starts, *x;
    const cm_objective *objective;
    cm_view partials, summary; // made by the run
    int segment_rows;
} step;

static cm_status launch_step(const cm_network *network, step *run) {
    const cm_view *x = run->x;
    cm_launch launch;
    plan chosen;
    bool pay = true;
    if (cm_network_matrix_shape(network))
        CM_TRY(cm_matrices_pay(
            x->device, 6 * (double)network->weight_count * (double)x->shape.dims[0], 0, &pay));
    cm_tier cap = cm_swap_max_tier(CM_TIER_PORTABLE);
    if (pay) cm_swap_max_tier(cap);
    if (!begin_coopmat(&launch, network, &chosen)) chosen = begin_tiled(&launch, network);
    cm_swap_max_tier(cap);
    int64_t rows = x->shape.dims[0], inputs = network->layers[0].inputs;
    const cm_packed_layer *last = cm_last_layer(network);
    double row_cost = 6 * (double)network->weight_count * chosen.cost_of_flop +
                      (double)(inputs + last->outputs) * 4 * CM_COST_OF_BYTE;
    int64_t groups =
        count_groups(cm_device_describe(x->device), &chosen, rows, (double)rows * row_cost);
    int64_t reach = rows + groups * chosen.rows;
    if (run->order) {
        // Segments differ in length, so shorter ones share the work out more evenly.
        int64_t length = CM_CEIL_DIV(rows, 2 * groups);
        run->segment_rows = (int)CM_ROUND_UP(length, chosen.rows);
        groups = rows / run->segment_rows + network->members;
        reach = rows + groups * chosen.rows;
    }
    cm_shape partials = {2, {groups, network->partial_size}};
    CM_TRY(cm_view_create(x->device, CM_FLOAT32, &partials, &run->partials));
    CM_TRY(cm_view_create(x->device, CM_INT32, &(cm_shape){2, {1 + groups, 4}}, &run->summary));

    cm_define(&launch, "ROWS", chosen.rows);
    cm_define(&launch, "INPUT_GRADIENT", run->input_gradient != NULL);
    cm_define_network_input(&launch, network, x);
    define_layers(&launch, network);
    const int64_t spans[] = {cm_view_span(x), cm_objective_span(run->objective),
                             cm_view_span(&run->partials),
                             reach * (run->input_gradient ? inputs : 1)};
    bool wide;
    CM_TRY(cm_choose_index(&launch, CM_MAX(CM_MAX(spans[0], spans[1]), CM_MAX(spans[2], spans[3])),
                           &wide));
    cm_pass_objective(&launch, wide, run->objective, last->activation, last->outputs);
    if (run->order) {
        cm_define(&launch, "GROUPED", 1);
        cm_pass_view(&launch, run->order, false);
        cm_pass_view(&launch, run->starts, false);
        cm_pass_u32(&launch, (uint32_t)network->members);
        cm_pass_u32(&launch, (uint32_t)network->member_size);
    }
    const cm_view *read[] = {x, &network->weights, &network->biases, run->counters};
    const cm_view *written[] = {&run->partials, &run->summary, run->input_gradient};
    for (int i = 0; i < CM_COUNT(read); i++) cm_pass_view(&launch, read[i], false);
    for (int i = 0; i < CM_COUNT(written); i++) cm_pass_view(&launch, written[i], true);
    cm_pass_index(&launch, wide, rows);
    cm_pass_index(&launch, wide, x->strides[0]);
    cm_pass_index(&launch, wide, x->strides[1]);
    cm_pass_u32(&launch, (uint32_t)(run->order ? run->segment_rows : groups));
    return cm_launch_run(&launch, groups, (double)reach * row_cost);
}

static cm_status check_step(const cm_network *network, const step *run) {
    const cm_view *counters = run->counters;
    CM_TRY(cm_check_network_input(network, run->x));
    if (network->count > DEEPEST)
        return cm_fail(CM_BAD_VALUE, "a bank that trains has networks of at most %d layers, not %d",
                       DEEPEST, network->count);
    // Only a broadcast view has so many, and its step would take hours.
    if (run->x->shape.dims[0] > INT64_C(1) << 36)
        return cm_fail(CM_BAD_VALUE, "a batch has at most 2**36 rows, and this one is %s",
                       cm_format_shape(&run->x->shape).text);
    if (!network->fused || run->x->shape.ndim != 2 ||
        (counters && (cm_view_bytes(counters) != 16 || counters->offset != 0)))
        return cm_fail(CM_BAD_VALUE, "this network or this input cannot train in one kernel");
    return cm_check_objective(run->objective, run->x->shape.dims[0],
                              cm_last_layer(network)->outputs);
}

cm_status cm_network_gradients(const cm_network *network, const cm_view *x,
                               const cm_objective *objective, const cm_view *counters,
                               bool input_gradient, cm_view out_views[3]) {
    step run = {.x = x, .objective = objective, .counters = counters};
    CM_TRY(check_step(network, &run));
    out_views[2].buffer = NULL;
    if (input_gradient) {
        CM_TRY(cm_view_create(x->device, CM_FLOAT32, &x->shape, &out_views[2]));
        run.input_gradient = &out_views[2];
    }
    cm_status status = launch_step(network, &run);
    out_views[0] = run.partials;
    out_views[1] = run.summary;
    for (int i = 0; i < 3; i++) cm_keep_if_ok(status, &out_views[i]);
    return status;
}

cm_status cm_family_gradients(const cm_network *network, const cm_view *x,
                              const cm_objective *objective, const cm_view *counters,
                              const cm_view *order, const cm_view *starts, const cm_view *gradient,
                              const cm_view *input_gradient, cm_view *out_summary) {
    step run = {counters, order, input_gradient, starts, x, objective, .segment_rows = 0};
    CM_TRY(check_step(network, &run));
    int64_t rows = x->shape.dims[0];
    if (!cm_view_holds(order, CM_INT32, rows) ||
        !cm_view_holds(starts, CM_INT32, network->members + 1) ||
        (input_gradient && !cm_view_holds(input_gradient, CM_FLOAT32, cm_shape_size(&x->shape))))
        return cm_fail(CM_BAD_VALUE, "the grouping does not fit the family or its rows");
    cm_status status = launch_step(network, &run);
    if (status == CM_OK)
        status = cm_collect_partials(network, &run.partials, &run.summary, starts, run.segment_rows,
                                     gradient);
    cm_buffer_release(run.partials.buffer);
    *out_summary = run.summary;
    return cm_keep_if_ok(status, out_summary);
}
