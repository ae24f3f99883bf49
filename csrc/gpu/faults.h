// Host memory, and the tests' switch that makes an allocation or a driver's call fail. No call
// needs the lock.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// As the C library's. Wherever a header says that the caller frees something, it means cm_free.
void *cm_malloc(size_t size);
void *cm_calloc(size_t count, size_t size);
void *cm_realloc(void *memory, size_t size);
void cm_free(void *memory);

typedef enum {
    CM_FAULT_HOST,   // an allocation above gives NULL
    CM_FAULT_DRIVER, // a driver's call runs out of memory
    CM_FAULT_LOSS,   // a driver's call on an open device finds it lost
} cm_fault;

// After `spared` more calls of this kind, `count` of them fail. Returns how many failed under the
// plan before.
int64_t cm_plan_faults(cm_fault kind, int64_t spared, int64_t count);

// Counts a call, and tells whether it is to fail.
bool cm_fault_strikes(cm_fault kind);

// Allocations less frees, since the first plan.
int64_t cm_live_allocations(void);
