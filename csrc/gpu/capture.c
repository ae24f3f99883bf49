// The calling thread's capture, and its placeholders.
#include "gpu/internal.h"

static _Thread_local cm_capture *current;
static _Thread_local int asides;

void cm_capture_begin(cm_capture *capture) {
    static uint64_t serial;
    capture->serial = ++serial;
    capture->placeholder_count = 0;
}

cm_capture *cm_swap_capture(cm_capture *capture) {
    cm_capture *previous = current;
    current = capture;
    return previous;
}

cm_capture *cm_current_capture(void) {
    return current;
}

cm_capture *cm_begin_aside(void) {
    asides++;
    return cm_swap_capture(NULL);
}

void cm_end_aside(cm_capture *capture) {
    asides--;
    cm_swap_capture(capture);
}

bool cm_is_aside(void) {
    return asides > 0;
}

cm_status cm_placeholder_create(cm_device *device, uint64_t size, cm_buffer **out_buffer) {
    cm_buffer *buffer = cm_malloc(sizeof *buffer);
    if (!buffer) return cm_no_host_memory();
    *buffer = (cm_buffer){.device = device,
                          .size = size,
                          .references = 1,
                          .capture = current->serial,
                          .number = current->placeholder_count++};
    *out_buffer = buffer;
    return CM_OK;
}

int cm_placeholder_number(const cm_buffer *buffer) {
    return buffer && !buffer->block ? buffer->number : -1;
}

cm_status cm_require_current(const cm_buffer *buffer) {
    if (!buffer || buffer->block || (current && current->serial == buffer->capture)) return CM_OK;
    return cm_fail(CM_BAD_TYPE,
                   "this array was made while jit traced a function, and has no values "
                   "outside it: return it from that function, alone or in tuples, lists and dicts");
}

uint64_t cm_count_traced_writes(cm_buffer *buffer, int added) {
    return buffer->traced_writes += (uint64_t)added;
}

cm_status cm_buffer_create_like(const cm_buffer *placeholder, cm_buffer **out_buffer) {
    return cm_buffer_create(placeholder->device, placeholder->size, out_buffer);
}
