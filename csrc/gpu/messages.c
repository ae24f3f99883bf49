// The queue of warnings and validation messages.
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "gpu/gpu.h"
#include "gpu/platform.h"

// A flood of messages repeats itself, so those past the capacity are dropped.
enum { CAPACITY = 64 };

static struct {
    const char *level;
    char *text;
} queue[CAPACITY];
static int first;
static atomic_int count;

void cm_post_message(const char *level, const char *format, ...) {
    char text[8192];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);

    cm_mutex_lock(CM_MESSAGE_MUTEX);
    if (count < CAPACITY) {
        int slot = (first + count) % CAPACITY;
        queue[slot].level = level;
        queue[slot].text = cm_copy_text(text);
        if (queue[slot].text) count++;
    }
    cm_mutex_unlock(CM_MESSAGE_MUTEX);
}

char *cm_take_message(const char **out_level) {
    if (count == 0 || cm_forked()) return NULL;
    char *text = NULL;
    cm_mutex_lock(CM_MESSAGE_MUTEX);
    if (count > 0) {
        *out_level = queue[first].level;
        text = queue[first].text;
        first = (first + 1) % CAPACITY;
        count--;
    }
    cm_mutex_unlock(CM_MESSAGE_MUTEX);
    return text;
}
