// Timestamps around kernels, for profiles.
#include "gpu/internal.h"

static bool profiling;

void cm_set_profiling(bool enabled) {
    profiling = enabled;
}

bool cm_profiling(void) {
    return profiling && !cm_is_aside();
}

int cm_timing_add(cm_device *device, cm_timing timing, bool continues) {
    cm_stream *stream = &device->stream;
    cm_timers *timers = &stream->timers[cm_stream_ticket(stream) % CM_BATCHES];
    timers->items[timers->count].timing = timing;
    timers->items[timers->count].continues = continues;
    stream->hazard_count = CM_MAX_HAZARDS; // The next command is to wait for it.
    return timers->count++;
}

static cm_status append(cm_profile *profile, cm_timing timing, bool continues) {
    if (continues && profile->count && profile->timings[profile->count - 1].name == timing.name) {
        profile->timings[profile->count - 1].seconds += timing.seconds;
        return CM_OK;
    }
    if (profile->count == profile->capacity) {
        size_t capacity = 2 * profile->capacity + 64;
        cm_timing *grown = cm_realloc(profile->timings, capacity * sizeof *grown);
        if (!grown) return cm_no_host_memory();
        profile->timings = grown;
        profile->capacity = capacity;
    }
    profile->timings[profile->count++] = timing;
    return CM_OK;
}

cm_status cm_timing_collect(cm_device *device, uint64_t ticket) {
    cm_timers *timers = &device->stream.timers[ticket % CM_BATCHES];
    int count = timers->count;
    if (count == 0) return CM_OK;
    timers->count = 0;
    double seconds[CM_BATCH_COMMANDS];
    for (int i = 0; i < count; i++) seconds[i] = timers->items[i].timing.seconds;
    CM_TRY(device->backend->read_timers(device, ticket, count, seconds));
    for (int i = 0; i < count; i++) {
        timers->items[i].timing.seconds = seconds[i];
        CM_TRY(append(&device->profile, timers->items[i].timing, timers->items[i].continues));
    }
    return CM_OK;
}

cm_status cm_device_take_profile(cm_device *device, cm_profile *out_profile) {
    CM_TRY(cm_device_synchronize(device));
    *out_profile = device->profile;
    device->profile = (cm_profile){0};
    return CM_OK;
}
