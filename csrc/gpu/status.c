#include "gpu/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[CM_ERROR_SIZE];

void cm_set_error(const char *format, ...) {
    char text[sizeof message];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    memcpy(message, text, strlen(text) + 1);
}

const char *cm_error(void) {
    return message;
}

cm_status cm_grow(void **items, int count, size_t item_size) {
    // The capacity is the next power of two.
    if (count & (count - 1)) return CM_OK;
    void *grown = cm_realloc(*items, CM_MAX(2 * (size_t)count, 1) * item_size);
    if (!grown) return cm_no_host_memory();
    *items = grown;
    return CM_OK;
}

char *cm_copy_text(const char *text) {
    size_t size = strlen(text) + 1;
    char *copy = cm_malloc(size);
    return copy ? memcpy(copy, text, size) : NULL;
}
