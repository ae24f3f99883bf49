// The asynchronous stream: batches of commands, the barriers between them, and waits.
#include "gpu/internal.h"

// How often a wait looks for Ctrl-C.
#define WAIT_SLICE_SECONDS 0.05

// Watchdogs allow two seconds. The margin is for kernels that are slower than their cost says.
#define BATCH_SECONDS 0.05

void cm_stream_start(cm_device *device) {
    const int64_t giga = 1000000000;
    const cm_device_info *info = &device->info;
    int64_t full = giga * (info->kind == CM_DISCRETE ? 200 : info->kind == CM_CPU ? 1 : 20);
    // One kernel that overstates its cost must not give a small GPU the batches of a large one.
    if (info->compute_units < 32) full = CM_MIN(full, 2 * giga * CM_MAX(info->compute_units, 1));
    full = cm_debug_option("budget", full);
    int64_t first = cm_debug_option("first_budget", cm_debug_option("budget", giga));
    device->stream = (cm_stream){.budget = (double)first, .full_budget = (double)full};
}

// Takes the speed of the batches that are newly done. The host's clock can only overstate their
// time, so the budget grows no further than is safe, and never needs to shrink.
static void grow_budget(cm_stream *stream, uint64_t done) {
    double cost = 0;
    for (uint64_t ticket = stream->completed + 1; ticket <= done; ticket++)
        cost += stream->batches[ticket % CM_BATCHES].cost;
    double seconds = cm_seconds() - stream->batches[(stream->completed + 1) % CM_BATCHES].start;
    if (cost * BATCH_SECONDS > stream->budget * seconds)
        stream->budget = CM_MIN(cost * BATCH_SECONDS / seconds, stream->full_budget);
}

static bool is_growing(const cm_stream *stream) {
    return stream->budget < stream->full_budget;
}

static bool conflicts(const cm_stream *stream, const cm_access *accesses, int count) {
    for (const cm_access *access = accesses; access < accesses + count; access++) {
        uint64_t start = cm_buffer_address(access->buffer);
        uint64_t end = start + access->buffer->size;
        for (int i = 0; i < stream->hazard_count; i++)
            if ((access->writes || stream->hazards[i].writes) && start < stream->hazards[i].end &&
                stream->hazards[i].start < end)
                return true;
    }
    return false;
}

static void note_hazard(cm_stream *stream, const cm_access *access) {
    const cm_buffer *buffer = access->buffer;
    int slot = stream->hazard_count++;
    stream->hazards[slot].start = cm_buffer_address(buffer);
    stream->hazards[slot].end = stream->hazards[slot].start + buffer->size;
    stream->hazards[slot].writes = access->writes;
}

static cm_status start_batch(cm_device *device) {
    cm_stream *stream = &device->stream;
    if (device->backend->begin_batch) CM_TRY(device->backend->begin_batch(device));
    stream->recording = true;
    stream->command_count = 0;
    stream->cost = 0;
    if (is_growing(stream))
        stream->batches[cm_stream_ticket(stream) % CM_BATCHES].start = cm_seconds();
    return CM_OK;
}

cm_status cm_stream_begin(cm_device *device, const cm_access *accesses, int count, double cost) {
    cm_stream *stream = &device->stream;
    CM_TRY(cm_device_usable(device));
    if (stream->recording && stream->cost + cost > stream->budget) CM_TRY(cm_stream_submit(device));
    // Another thread may start, or even fill, the next batch during the wait.
    while (!stream->recording || (stream->reverses && stream->command_count == CM_BATCH_COMMANDS)) {
        CM_TRY(cm_stream_submit(device));
        uint64_t ticket = cm_stream_ticket(stream);
        CM_TRY(ticket > stream->completed + CM_BATCHES ? cm_stream_wait(device, ticket - CM_BATCHES)
                                                       : start_batch(device));
    }
    if (device->backend->begin_command) {
        bool waits =
            stream->hazard_count + count > CM_MAX_HAZARDS || conflicts(stream, accesses, count);
        CM_TRY(device->backend->begin_command(device, waits));
        if (waits) stream->hazard_count = 0;
        for (int i = 0; i < count; i++) note_hazard(stream, &accesses[i]);
    }
    for (int i = 0; i < count; i++) {
        accesses[i].buffer->last_use = cm_stream_ticket(stream);
        accesses[i].buffer->writes += accesses[i].writes;
    }
    stream->command_count++;
    stream->cost += cost;
    return CM_OK;
}

cm_status cm_stream_end(cm_device *device) {
    const cm_stream *stream = &device->stream;
    if (stream->command_count >= CM_BATCH_COMMANDS) return cm_stream_submit(device);
    // An idle device gets work early. The further behind it is, the fuller the batches.
    double eager = stream->full_budget / (1U << CM_BATCHES);
    if (stream->cost < eager || stream->reverses) return CM_OK;
    CM_TRY(cm_stream_poll(device));
    unsigned in_flight = (unsigned)(stream->submitted - stream->completed);
    return stream->cost >= eager * (1U << 2 * in_flight) ? cm_stream_submit(device) : CM_OK;
}

cm_status cm_stream_feed(cm_device *device) {
    const cm_stream *stream = &device->stream;
    CM_TRY(cm_stream_poll(device));
    return stream->submitted - stream->completed < 2 ? cm_stream_submit(device) : CM_OK;
}

cm_status cm_stream_submit(cm_device *device) {
    cm_stream *stream = &device->stream;
    if (!stream->recording) return CM_OK;
    CM_TRY(cm_device_usable(device));
    cm_status status = cm_checks_publish(device);
    if (status == CM_OK) status = device->backend->submit(device);
    stream->recording = false;
    if (status == CM_DEVICE_LOST) return status;
    if (status != CM_OK) {
        // Arrays that were already returned depend on the dropped commands.
        device->lost = true;
        return cm_fail(CM_DEVICE_LOST, "%s was lost, with its arrays: %s", device->info.name,
                       cm_error());
    }
    stream->batches[++stream->submitted % CM_BATCHES].cost = stream->cost;
    return CM_OK;
}

cm_status cm_stream_poll(cm_device *device) {
    cm_stream *stream = &device->stream;
    if (device->lost) return cm_device_usable(device);
    if (stream->completed == stream->submitted) return CM_OK;
    uint64_t done;
    CM_TRY(device->backend->poll(device, &done));
    if (is_growing(stream) && stream->completed < done) grow_budget(stream, done);
    while (stream->completed < done) CM_TRY(cm_timing_collect(device, ++stream->completed));
    return CM_OK;
}

cm_status cm_stream_wait(cm_device *device, uint64_t ticket) {
    const cm_stream *stream = &device->stream;
    CM_TRY(cm_device_usable(device));
    if (ticket > stream->submitted) CM_TRY(cm_stream_submit(device));
    CM_TRY(cm_stream_poll(device));
    while (stream->completed < ticket) {
        CM_TRY(device->backend->wait(device, ticket, WAIT_SLICE_SECONDS));
        if (cm_settings.host.interrupted()) return CM_INTERRUPTED;
        CM_TRY(cm_device_usable(device));
        CM_TRY(cm_stream_poll(device));
    }
    // After a reset, Mesa's counter moves on as if the work were done. Only a wait sees the loss.
    return device->backend->wait(device, ticket, 0);
}
