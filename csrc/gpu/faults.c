#include "gpu/faults.h"

#include <stdatomic.h>
#include <stdlib.h>

// Until a test makes a plan, a call costs only the look at `watching`.
static atomic_bool watching;
static _Atomic cm_fault planned;
static _Atomic int64_t to_spare, to_fail, failed, live;

static bool is_watching(void) {
    return atomic_load_explicit(&watching, memory_order_relaxed);
}

int64_t cm_plan_faults(cm_fault kind, int64_t spared, int64_t count) {
    planned = kind;
    to_spare = spared;
    to_fail = count;
    watching = true;
    return atomic_exchange(&failed, 0);
}

bool cm_fault_strikes(cm_fault kind) {
    if (!is_watching() || kind != planned || to_spare-- > 0 || to_fail-- <= 0) return false;
    failed++;
    return true;
}

int64_t cm_live_allocations(void) {
    return live;
}

static void *counted(void *memory) {
    if (memory && is_watching()) live++;
    return memory;
}

void *cm_malloc(size_t size) {
    return cm_fault_strikes(CM_FAULT_HOST) ? NULL : counted(malloc(size));
}

void *cm_calloc(size_t count, size_t size) {
    return cm_fault_strikes(CM_FAULT_HOST) ? NULL : counted(calloc(count, size));
}

void *cm_realloc(void *memory, size_t size) {
    if (!memory) return cm_malloc(size);
    return cm_fault_strikes(CM_FAULT_HOST) ? NULL : realloc(memory, size);
}

void cm_free(void *memory) {
    if (memory && is_watching()) live--;
    free(memory);
}
