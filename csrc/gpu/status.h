// The result of every call that can fail.
#pragma once

#include <stddef.h>

#include "gpu/faults.h"

typedef enum {
    CM_OK,
    CM_BAD_VALUE,
    CM_BAD_TYPE,
    CM_OUT_OF_MEMORY,
    CM_NO_DEVICE,
    CM_DEVICE_LOST,
    CM_COMPILE_FAILED,
    CM_INTERRUPTED,  // the host asked for a wait to end; there is no message
    CM_CHECK_FAILED, // no message either: see cm_last_failed_check
    CM_FAILED,
} cm_status;

#ifdef __clang__
#define CM_PRINTF(position) __attribute__((format(printf, position, (position) + 1)))
#else // MinGW takes plain printf for that of Microsoft's old library
#define CM_PRINTF(position) __attribute__((format(gnu_printf, position, (position) + 1)))
#endif
#define CM_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define CM_MIN(a, b) ((a) < (b) ? (a) : (b))
#define CM_MAX(a, b) ((a) > (b) ? (a) : (b))
#define CM_CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define CM_ROUND_UP(a, b) (CM_CEIL_DIV(a, b) * (b))

enum { CM_ERROR_SIZE = 4096 };

// The message belongs to the calling thread. An argument may be the previous message.
void cm_set_error(const char *format, ...) CM_PRINTF(1);
const char *cm_error(void);

#define cm_fail(status, ...) (cm_set_error(__VA_ARGS__), (status))
#define cm_no_host_memory() cm_fail(CM_OUT_OF_MEMORY, "out of host memory")

// Makes room for one more item in an array of `count` that only this call has ever allocated.
cm_status cm_grow(void **items, int count, size_t item_size);

// For the caller to free. NULL without memory.
char *cm_copy_text(const char *text);

#define CM_TRY(call)                                                                               \
    do {                                                                                           \
        cm_status tried = (call);                                                                  \
        if (tried != CM_OK) return tried;                                                          \
    } while (0)
