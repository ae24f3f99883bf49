// Timestamps around kernels, for profiles.
#include "gpu/internal.h"

static bool profiling;

void cm_set_profiling(bool enabled) {
    profiling = enabled;
}

bool cm_profiling(void) {
    return profiling && !cm_is_aside();
}

static void stamp(const cm_device *device, const cm_batch *batch, uint32_t query) {
    if (device->timestamp_bits)
        vkCmdWriteTimestamp(batch->commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT,
                            batch->timestamps, query);
}

cm_status cm_timing_start(cm_device *device, cm_batch *batch, cm_timing timing, bool continues) {
    VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                  .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                  .queryCount = 2 * CM_BATCH_COMMANDS};
    if (!batch->timestamps) {
        VkQueryPool handle;
        CM_TRY(CM_VULKAN(device, vkCreateQueryPool, device->handle, &info, NULL, &handle));
        batch->timestamps = handle;
    }
    if (batch->timed_count == 0)
        vkCmdResetQueryPool(batch->commands, batch->timestamps, 0, info.queryCount);
    batch->timed[batch->timed_count].timing = timing;
    batch->timed[batch->timed_count].continues = continues;
    stamp(device, batch, 2 * batch->timed_count);
    return CM_OK;
}

void cm_timing_stop(cm_device *device, cm_batch *batch) {
    stamp(device, batch, 2 * batch->timed_count++ + 1);
    cm_stream_barrier(device, batch);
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

cm_status cm_timing_collect(cm_device *device, cm_batch *batch) {
    uint32_t count = batch->timed_count;
    batch->timed_count = 0;
    if (count && device->timestamp_bits) {
        uint64_t ticks[CM_BATCH_COMMANDS][2], mask = UINT64_MAX >> (64 - device->timestamp_bits);
        CM_TRY(CM_VULKAN(device, vkGetQueryPoolResults, device->handle, batch->timestamps, 0,
                         2 * count, sizeof ticks, ticks, sizeof(uint64_t),
                         VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT));
        for (uint32_t i = 0; i < count; i++)
            batch->timed[i].timing.seconds =
                (double)((ticks[i][1] - ticks[i][0]) & mask) * device->timestamp_seconds;
    }
    for (uint32_t i = 0; i < count; i++)
        CM_TRY(append(&device->profile, batch->timed[i].timing, batch->timed[i].continues));
    return CM_OK;
}

cm_status cm_device_take_profile(cm_device *device, cm_profile *out_profile) {
    CM_TRY(cm_device_synchronize(device));
    *out_profile = device->profile;
    device->profile = (cm_profile){0};
    return CM_OK;
}
