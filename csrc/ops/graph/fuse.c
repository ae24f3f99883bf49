// Chooses which operations of a trace to merge. They are visited from last to first, so by one's
// turn all that reads its result has been merged as far as it can be.
#include "ops/graph/fuse_merge.h"

// How far apart merged operations may be. It keeps the time linear.
enum { WINDOW = 8192 };
// A result may become cheap to repeat only once its own inputs have been merged into it.
enum { PASSES = 2 };

typedef struct {
    const char *name;
    cm_trace_op **ops;
    int count;
    int *last_use; // for each placeholder; `count` if its values outlive the trace
} fuser;

typedef struct {
    int count, ops[CM_MAX_MERGED_READS];
} readers;

static bool accesses(const cm_trace_op *op, const cm_buffer *buffer, bool writes) {
    for (int i = 0; i < op->access_count; i++)
        if (op->accesses[i].buffer == buffer && op->accesses[i].writes == writes) return true;
    return false;
}

static bool changes_inputs(const cm_trace_op *op, const cm_trace_op *of) {
    for (int i = 0; i < of->access_count; i++)
        if (!of->accesses[i].writes && accesses(op, of->accesses[i].buffer, true)) return true;
    return false;
}

static int last_use(const fuser *all, const cm_buffer *buffer) {
    int number = cm_placeholder_number(buffer);
    return number < 0 ? all->count : all->last_use[number];
}

static void note_uses(const fuser *all, int at) {
    const cm_trace_op *op = all->ops[at];
    for (int i = 0; i < op->access_count; i++) {
        int number = cm_placeholder_number(op->accesses[i].buffer);
        if (number >= 0) all->last_use[number] = CM_MAX(all->last_use[number], at);
    }
}

// True if only these operations need the result, and each could compute it where it stands.
static bool find_readers(const fuser *all, int at, readers *out) {
    const cm_trace_op *producer = all->ops[at];
    const cm_buffer *result = producer->out.buffer;
    int end = last_use(all, result);
    bool stale = false;
    out->count = 0;
    for (int next = at + 1; next <= end; next++) {
        if (next == all->count || next > at + WINDOW) return false;
        const cm_trace_op *op = all->ops[next];
        if (!op) continue;
        if (accesses(op, result, false)) {
            if (stale || op->launch || op->factors || out->count == CM_MAX_MERGED_READS)
                return false;
            out->ops[out->count++] = next;
        }
        if (accesses(op, result, true))
            return !op->launch && cm_views_equal(&op->out, &producer->out);
        stale |= changes_inputs(op, producer);
    }
    return true;
}

static bool is_unused(const fuser *all, int at) {
    const cm_trace_op *op = all->ops[at];
    for (int i = 0; i < op->access_count; i++)
        if (op->accesses[i].writes && last_use(all, op->accesses[i].buffer) > at) return false;
    return !op->launch->marks.vouches;
}

// Whether an operation may run before those from `first` up to `end`.
static bool may_precede(const fuser *all, const cm_trace_op *op, int first, int end) {
    for (int at = first; at < end; at++) {
        const cm_trace_op *other = all->ops[at];
        if (!other) continue;
        // After a failed check, nothing that outlives the trace may be written.
        if (other->launch && other->launch->marks.record &&
            last_use(all, op->out.buffer) == all->count)
            return false;
        if (changes_inputs(other, op) || accesses(other, op->out.buffer, false)) return false;
        if (accesses(other, op->out.buffer, true) &&
            (other->launch || cm_views_overlap(&other->out, &op->out)))
            return false;
    }
    return true;
}

static cm_status visit(const fuser *all, int at) {
    cm_trace_op *producer = all->ops[at], *merged[CM_MAX_MERGED_READS] = {0};
    readers found = {0};
    bool merges = producer->launch ? is_unused(all, at) : find_readers(all, at, &found);
    cm_status status = CM_OK;
    for (int i = 0; i < found.count && merges; i++) {
        status =
            cm_merge_ops(all->name, producer, all->ops[found.ops[i]], found.count > 1, &merged[i]);
        merges = merged[i];
    }
    if (!merges) {
        for (int i = 0; i < found.count; i++) cm_trace_op_destroy(merged[i]);
        note_uses(all, at);
        return status;
    }
    all->ops[at] = NULL;
    for (int i = 0; i < found.count; i++) {
        int place = found.ops[i];
        cm_trace_op_destroy(all->ops[place]);
        all->ops[place] = NULL;
        // Putting off a product or a reduction would keep its large inputs alive.
        if ((producer->factors || producer->axes) && may_precede(all, merged[i], at, place))
            place = at;
        all->ops[place] = merged[i];
        note_uses(all, place);
    }
    cm_trace_op_destroy(producer);
    return CM_OK;
}

cm_status cm_fuse(const char *name, cm_trace_op **ops, int count, const cm_program *program) {
    cm_status status = CM_OK;
    for (int pass = 0; pass < PASSES && status == CM_OK; pass++) {
        fuser all = {.name = name, .ops = ops, .count = count};
        all.last_use = cm_calloc((size_t)cm_current_capture()->placeholder_count + 1, sizeof(int));
        if (!all.last_use) return cm_no_host_memory();
        for (int i = 0; i < cm_program_parameter_count(program); i++)
            all.last_use[cm_placeholder_number(cm_program_parameter(program, i))] = count;
        for (int at = count - 1; at >= 0 && status == CM_OK; at--)
            if (ops[at]) status = visit(&all, at);
        cm_free(all.last_use);
    }
    return status;
}
