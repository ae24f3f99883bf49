// Which steps of a trace to merge. They are visited from last to first, so by a step's turn all
// that reads its result has been merged as far as it can be.
#include "ops/graph/fuse_merge.h"

// How far apart merged steps may be. It keeps the time linear.
enum { WINDOW = 1024 };

typedef struct {
    const char *name;
    cm_step **steps;
    int count;
    int *last_use; // for each placeholder; `count` if its values outlive the trace
} fuser;

typedef struct {
    int count, steps[CM_MAX_MERGED_READS];
} readers;

static bool accesses(const cm_step *step, const cm_buffer *buffer, bool writes) {
    for (int i = 0; i < step->access_count; i++)
        if (step->accesses[i].buffer == buffer && step->accesses[i].writes == writes) return true;
    return false;
}

static bool changes_inputs(const cm_step *step, const cm_step *of) {
    for (int i = 0; i < of->access_count; i++)
        if (!of->accesses[i].writes && accesses(step, of->accesses[i].buffer, true)) return true;
    return false;
}

static int last_use(const fuser *all, const cm_buffer *buffer) {
    int number = cm_placeholder_number(buffer);
    return number < 0 ? all->count : all->last_use[number];
}

static void note_uses(const fuser *all, int at) {
    const cm_step *step = all->steps[at];
    for (int i = 0; i < step->access_count; i++) {
        int number = cm_placeholder_number(step->accesses[i].buffer);
        if (number >= 0) all->last_use[number] = CM_MAX(all->last_use[number], at);
    }
}

// True if only these steps need the result, and each could compute it where it stands.
static bool find_readers(const fuser *all, int at, readers *out) {
    const cm_step *producer = all->steps[at];
    const cm_buffer *result = producer->out.buffer;
    int end = last_use(all, result);
    bool stale = false;
    out->count = 0;
    for (int next = at + 1; next <= end; next++) {
        if (next == all->count || next > at + WINDOW) return false;
        const cm_step *step = all->steps[next];
        if (!step) continue;
        if (accesses(step, result, false)) {
            if (stale || step->launch || step->factors || out->count == CM_MAX_MERGED_READS)
                return false;
            out->steps[out->count++] = next;
        }
        if (accesses(step, result, true))
            return !step->launch && cm_views_equal(&step->out, &producer->out);
        stale |= changes_inputs(step, producer);
    }
    return true;
}

static bool is_unused(const fuser *all, int at) {
    const cm_step *step = all->steps[at];
    for (int i = 0; i < step->access_count; i++)
        if (step->accesses[i].writes && last_use(all, step->accesses[i].buffer) > at) return false;
    return !step->launch->marks.vouches;
}

static cm_status visit(const fuser *all, int at) {
    cm_step *producer = all->steps[at], *merged[CM_MAX_MERGED_READS] = {0};
    readers found = {0};
    bool merges = producer->launch ? is_unused(all, at) : find_readers(all, at, &found);
    cm_status status = CM_OK;
    for (int i = 0; i < found.count && merges; i++) {
        status = cm_merge_steps(all->name, producer, all->steps[found.steps[i]], found.count > 1,
                                &merged[i]);
        merges = merged[i];
    }
    if (!merges) {
        for (int i = 0; i < found.count; i++) cm_step_destroy(merged[i]);
        note_uses(all, at);
        return status;
    }
    for (int i = 0; i < found.count; i++) {
        cm_step_destroy(all->steps[found.steps[i]]);
        all->steps[found.steps[i]] = merged[i];
        note_uses(all, found.steps[i]);
    }
    cm_step_destroy(producer);
    all->steps[at] = NULL;
    return CM_OK;
}

cm_status cm_fuse(const char *name, cm_step **steps, int count, const cm_program *program) {
    fuser all = {.name = name, .steps = steps, .count = count};
    all.last_use = cm_calloc((size_t)cm_current_capture()->placeholder_count + 1, sizeof(int));
    if (!all.last_use) return cm_no_host_memory();
    for (int i = 0; i < cm_program_parameter_count(program); i++)
        all.last_use[cm_placeholder_number(cm_program_parameter(program, i))] = count;
    cm_status status = CM_OK;
    for (int at = count - 1; at >= 0 && status == CM_OK; at--) status = visit(&all, at);
    cm_free(all.last_use);
    return status;
}
