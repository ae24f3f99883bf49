#include "ops/fft/pass.h"

#include <stdlib.h>

#include "ops/expression/loop.h"

enum {
    MOST_VALUES = 16, // the points in one thread's registers
    MOST_STAGES = 12,
    // float64 has half of these, since its threads need twice the registers.
    MOST_THREADS = 1024,
    AMPLE_THREADS = 512, // a workgroup grows past this only to move whole sectors
    SECTOR = 32,         // the least that memory moves, in bytes
    BANKS = 32,
    MOST_ROUNDS = 4,
};

typedef struct {
    int radix, butterflies; // of a thread
    int span;               // the length of the transforms that it joins
    int block;              // see `padded` in the shader
} stage;

typedef struct {
    stage stages[MOST_STAGES];
    int stage_count, values, team, tile, pitch, rounds;
    bool across[2]; // for the source and the target
} tiling;

static int point_size(const cm_fft_side *side) {
    return cm_dtypes[side->view.dtype].size * (side->form == CM_FFT_REAL ? 1 : 2);
}

// Whether neighbouring transforms lie closer together than one transform's points.
static bool lies_across(const cm_fft_pass *pass, int operand) {
    const cm_fft_side *side = operand == CM_FFT_SOURCE ? pass->source : pass->target;
    const int64_t *inner = pass->transforms.strides[pass->transforms.rank - 1];
    int64_t stride = side->view.strides[pass->axis], next = inner[operand];
    if (operand == CM_FFT_SOURCE || pass->continues) {
        next += inner[CM_FFT_START] * stride;
        stride *= pass->step;
    }
    return next != 0 && llabs(next) < llabs(stride) && llabs(stride) * point_size(side) >= SECTOR;
}

// Powers of two come first, and the largest of them first, which needs the least padding.
static void choose_stages(int length, tiling *plan) {
    static const int radices[] = {16, 8, 4, 2, 13, 11, 7, 5, 3};
    // Along a short row, four threads still share each sector.
    int most = plan->across[0] && plan->across[1] ? MOST_VALUES : CM_MAX(length / 4, 2);
    most = CM_MIN(most, MOST_VALUES);
    int span = 1, count = 0;
    for (int i = 0; i < CM_COUNT(radices); i++) {
        int radix = radices[i];
        for (; length / span % radix == 0 && (radix <= most || radix % 2); span *= radix)
            plan->stages[count++] = (stage){.radix = radix, .span = span};
    }
    if (count == 0) plan->stages[count++] = (stage){.radix = 1, .span = 1};
    plan->stage_count = count;

    plan->team = plan->values = 1;
    for (stage *each = plan->stages; each < plan->stages + count; each++) {
        int butterflies = CM_MAX(most / each->radix, 1);
        plan->team = CM_MAX(plan->team, CM_CEIL_DIV(length / each->radix, butterflies));
    }
    for (stage *each = plan->stages; each < plan->stages + count; each++) {
        each->butterflies = CM_CEIL_DIV(length / each->radix, plan->team);
        plan->values = CM_MAX(plan->values, each->butterflies * each->radix);
    }
}

// How many of a subgroup's threads are in one team, as a power of two.
static int run_of(const tiling *plan, bool across) {
    int run = across ? CM_MAX(BANKS / plan->tile, 1) : BANKS;
    while (run / 2 >= plan->team) run /= 2;
    return run;
}

// Pads the rows of shared memory so that the threads of a subgroup meet different banks.
static void choose_padding(int length, tiling *plan) {
    int run = run_of(plan, plan->across[1]), longest = length;
    for (stage *each = plan->stages; each < plan->stages + plan->stage_count; each++) {
        int joined = each->span * each->radix;
        bool pads = each->radix % 4 == 0 && each->span < run;
        each->block = pads ? CM_MAX(joined, run) : 1;
        if (pads) longest = CM_MAX(longest, length + (length - 1) / each->block * each->span);
    }
    run = CM_MIN(run, run_of(plan, plan->across[0]));
    plan->pitch = plan->tile == 1 ? longest : (CM_CEIL_DIV(longest, run) | 1) * run;
}

// False if even the fewest transforms do not fit a workgroup.
static bool choose_tiling(const cm_fft_pass *pass, tiling *plan) {
    const cm_device *device = pass->source->view.device;
    const cm_device_info *info = cm_device_describe(device);
    int size = cm_dtypes[pass->source->view.dtype].size, narrowing = size / 4;
    int most = (int)cm_debug_option("fft_threads", MOST_THREADS) / narrowing;
    most = CM_MIN(most, info->max_workgroup_size);
    if (pass->length > most * MOST_VALUES) return false;
    for (int i = 0; i < 2; i++) plan->across[i] = lies_across(pass, i);
    choose_stages(pass->length, plan);

    int fewest = plan->across[0] || plan->across[1] ? SECTOR / (2 * size) : 1;
    int ample = CM_MIN(AMPLE_THREADS / narrowing, most);
    plan->tile = fewest > 1 && 2 * fewest * plan->team <= ample ? 2 * fewest : fewest;
    while (2 * plan->tile * plan->team <= CM_MIN(cm_streaming_threads(device), most))
        plan->tile *= 2;
    for (; plan->tile >= fewest && plan->tile * plan->team <= most; plan->tile /= 2) {
        choose_padding(pass->length, plan);
        // A thread that changes teams would overwrite points that it has yet to hand over.
        bool takes_turns = plan->tile == fewest && plan->across[0] == plan->across[1];
        int most_rounds = takes_turns ? CM_MIN(plan->tile, MOST_ROUNDS) : 1;
        for (plan->rounds = 1; plan->rounds <= most_rounds; plan->rounds *= 2)
            if (plan->tile / plan->rounds * plan->pitch * size <= info->max_shared_memory)
                return true;
    }
    return false;
}

bool cm_fft_pass_fits(const cm_fft_pass *pass) {
    tiling plan;
    return choose_tiling(pass, &plan);
}

static void define_tiling(cm_launch *launch, const tiling *plan) {
    cm_define(launch, "TEAM", plan->team);
    cm_define(launch, "VALUES", plan->values);
    cm_define(launch, "PITCH", plan->pitch);
    cm_define(launch, "ROUNDS", plan->rounds);
    cm_define(launch, "IN_ACROSS", plan->across[0]);
    cm_define(launch, "OUT_ACROSS", plan->across[1]);
    cm_define_text(launch, "STEPS", "");
    const stage *last = &plan->stages[plan->stage_count - 1];
    cm_define_entry(launch, "READ", "i", plan->stages[0].radix);
    for (const stage *each = plan->stages; each <= last; each++) {
        cm_define_entry(launch, "STAGE", "iii", each->radix, each->butterflies, each->span);
        if (each < last)
            cm_define_entry(launch, "EXCHANGE", "iiii", each->radix, each[1].radix, each->span,
                            each->block);
    }
    cm_define_entry(launch, "WRITE", "i", last->radix);
}

static const char *extent_of(const cm_fft_pass *pass, const cm_fft_side *side) {
    int64_t count = side->view.shape.dims[pass->axis], all = pass->length * pass->step;
    return count >= all ? "EXTENT_ALL" : count > all / 2 + 1 ? "EXTENT_SOME" : "EXTENT_HALF";
}

void cm_fft_pass_real(cm_launch *launch, cm_dtype dtype, double value) {
    union {
        float narrow;
        double wide;
        uint32_t word;
        uint64_t words;
    } bits = {.wide = value};
    if (dtype == CM_FLOAT64) {
        cm_pass_u64(launch, bits.words);
    } else {
        bits.narrow = (float)value;
        cm_pass_u32(launch, bits.word);
    }
}

static void pass_side(cm_launch *launch, const cm_fft_side *side, int axis, bool wide,
                      bool written) {
    const cm_view *view = &side->view;
    (written ? cm_pass_output : cm_pass_input)(launch, view->buffer,
                                               view->offset * point_size(side));
    cm_pass_input(launch, side->factors, 0);
    cm_fft_pass_real(launch, view->dtype, side->scale);
    cm_fft_pass_real(launch, view->dtype, side->conjugates ? -side->scale : side->scale);
    cm_fft_pass_real(launch, view->dtype, side->edge_scale);
    cm_pass_u32(launch, (uint32_t)view->shape.dims[axis]);
    cm_pass_u32(launch, (uint32_t)side->period);
    cm_pass_index(launch, wide, view->strides[axis]);
}

cm_status cm_fft_pass_run(const cm_fft_pass *pass) {
    const cm_fft_side *source = pass->source, *target = pass->target;
    cm_dtype dtype = source->view.dtype;
    tiling plan;
    if (!choose_tiling(pass, &plan)) return cm_fail(CM_FAILED, "fft: a pass does not fit");

    // Most passes have two dimensions or one, which can then share a kernel.
    cm_layout layout = pass->transforms;
    if (layout.rank == 1) {
        layout.fixed = 1;
        cm_layout_end_group(&layout);
        cm_layout_swap(&layout, 0, 1);
    }
    int64_t transforms = 1;
    for (int d = 0; d < layout.rank; d++) transforms *= layout.shape[d];

    cm_launch launch;
    cm_launch_begin(&launch, source->view.device, "fft/pass.comp", "fft", CM_TIER_PORTABLE,
                    plan.tile * plan.team);
    bool wide;
    int64_t reach = CM_MAX(cm_view_span(&source->view), cm_view_span(&target->view));
    CM_TRY(cm_choose_index(&launch, CM_MAX(reach, transforms), &wide));
    cm_define_text(&launch, "T", cm_dtypes[dtype].tag);
    cm_define(&launch, "LENGTH", pass->length);
    cm_define(&launch, "RANK", layout.rank);
    cm_define(&launch, "CONTINUES", pass->continues);
    cm_define(&launch, "IN_FORM", (int)source->form);
    cm_define(&launch, "OUT_FORM", (int)target->form);
    cm_define_text(&launch, "IN_EXTENT", extent_of(pass, source));
    cm_define_text(&launch, "OUT_EXTENT", extent_of(pass, target));
    cm_define(&launch, "IN_FACTORS", source->factors != NULL);
    cm_define(&launch, "OUT_FACTORS", target->factors != NULL);
    define_tiling(&launch, &plan);

    pass_side(&launch, source, pass->axis, wide, false);
    pass_side(&launch, target, pass->axis, wide, true);
    cm_fft_pass_real(&launch, dtype, CM_HALF_PI / (double)(pass->length * pass->step));
    cm_pass_u32(&launch, (uint32_t)pass->step);
    cm_pass_index(&launch, wide, transforms);
    cm_pass_layout(&launch, wide, &layout);

    // Many GPUs take 32 times as long for float64's arithmetic.
    double operations = 40.0 * plan.stage_count * (dtype == CM_FLOAT64 ? 32 : 1);
    double cost = operations + CM_COST_OF_BYTE * (point_size(source) + point_size(target));
    return cm_launch_run(&launch, CM_CEIL_DIV(transforms, plan.tile),
                         cost * (double)transforms * pass->length);
}
