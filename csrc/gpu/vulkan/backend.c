// Opening a Vulkan device, and recording and submitting its commands.
#include "gpu/vulkan/vulkan.h"

#define STAGES (VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT)
#define WRITES (VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT)
#define READS (VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT)

cm_status cm_vulkan_status(cm_device *device, VkResult result, const char *call) {
    if (result >= VK_SUCCESS) return CM_OK;
    if (result == VK_ERROR_DEVICE_LOST) return cm_lose_device(device, call);
    if (result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY ||
        result == VK_ERROR_TOO_MANY_OBJECTS || result == VK_ERROR_MEMORY_MAP_FAILED)
        return cm_fail(CM_OUT_OF_MEMORY, "%s ran out of memory", call);
    return cm_fail(CM_FAILED, "%s failed with VkResult %d", call, result);
}

// ---- The device ----

static cm_status create_batch(cm_vulkan *device, cm_batch *batch) {
    VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .flags = VK_COMMAND_POOL_CREATE_TRANSIENT_BIT,
                                    .queueFamilyIndex = device->queue_family};
    VkCommandPool handle; // a failed call may leave anything in its output
    CM_TRY(CM_VULKAN(&device->base, vkCreateCommandPool, device->handle, &pool, NULL, &handle));
    batch->pool = handle;
    VkCommandBufferAllocateInfo commands = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                            .commandPool = batch->pool,
                                            .commandBufferCount = 1};
    return CM_VULKAN(&device->base, vkAllocateCommandBuffers, device->handle, &commands,
                     &batch->primary);
}

static cm_status create_objects(cm_vulkan *device) {
    vkGetDeviceQueue(device->handle, device->queue_family, 0, &device->queue);
    for (int i = 0; i < CM_BATCHES; i++) CM_TRY(create_batch(device, &device->batches[i]));
    VkSemaphoreCreateInfo timeline = {
        .sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO,
        .pNext = &(VkSemaphoreTypeCreateInfo){.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                              .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE},
    };
    VkSemaphore semaphore;
    CM_TRY(
        CM_VULKAN(&device->base, vkCreateSemaphore, device->handle, &timeline, NULL, &semaphore));
    device->timeline = semaphore;
    VkPipelineLayoutCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
        .pushConstantRangeCount = 1,
        .pPushConstantRanges =
            &(VkPushConstantRange){.stageFlags = VK_SHADER_STAGE_COMPUTE_BIT,
                                   .size = (uint32_t)device->base.info.max_push_constants},
    };
    VkPipelineLayout layout;
    CM_TRY(CM_VULKAN(&device->base, vkCreatePipelineLayout, device->handle, &info, NULL, &layout));
    device->layout = layout;
    return CM_OK;
}

static void close_device(cm_device *base) {
    cm_vulkan *device = cm_vulkan_of(base);
    vkDestroyPipelineLayout(device->handle, device->layout, NULL);
    vkDestroySemaphore(device->handle, device->timeline, NULL);
    for (int i = 0; i < CM_BATCHES; i++) {
        vkDestroyCommandPool(device->handle, device->batches[i].pool, NULL);
        vkDestroyQueryPool(device->handle, device->batches[i].timestamps, NULL);
        device->batches[i] = (cm_batch){0};
    }
    vkDestroyDevice(device->handle, NULL);
    device->layout = VK_NULL_HANDLE;
    device->timeline = VK_NULL_HANDLE;
}

static cm_status open_device(cm_device *base) {
    cm_vulkan *device = cm_vulkan_of(base);
    VkDeviceCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .pNext = &device->features.core,
        .queueCreateInfoCount = 1,
        .pQueueCreateInfos =
            &(VkDeviceQueueCreateInfo){.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                       .queueFamilyIndex = device->queue_family,
                                       .queueCount = 1,
                                       .pQueuePriorities = &(float){1}},
        .enabledExtensionCount = device->features.extension_count,
        .ppEnabledExtensionNames = device->features.extensions,
    };
    CM_TRY(CM_VULKAN(NULL, vkCreateDevice, device->physical, &info, NULL, &device->handle));
    base->stream.reverses = cm_debug_option("reverse", 0);
    device->skips_barriers = cm_debug_option("no_barriers", 0);
    cm_status status = create_objects(device);
    if (status != CM_OK) close_device(base);
    return status;
}

static void wait_idle(const cm_device *device) {
    vkDeviceWaitIdle(cm_vulkan_of(device)->handle);
}

static void destroy(const cm_device *device, cm_pipeline *pipeline) {
    vkDestroyPipeline(cm_vulkan_of(device)->handle, (VkPipeline)pipeline, NULL);
}

// ---- Commands ----

static cm_batch *open_batch(const cm_device *device) {
    return &cm_vulkan_of(device)->batches[cm_stream_ticket(&device->stream) % CM_BATCHES];
}

static cm_status begin_batch(cm_device *base) {
    cm_vulkan *device = cm_vulkan_of(base);
    cm_batch *batch = open_batch(base);
    batch->commands = batch->primary;
    device->bound = VK_NULL_HANDLE;
    device->singles_run = 0;
    CM_TRY(CM_VULKAN(base, vkResetCommandPool, device->handle, batch->pool, 0));
    VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                     .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    return CM_VULKAN(base, vkBeginCommandBuffer, batch->commands, &info);
}

static void record_barrier(cm_device *device, VkPipelineStageFlags stages, VkAccessFlags accesses) {
    cm_batch *batch = open_batch(device);
    if (device->stream.reverses) cm_reverse_flush(cm_vulkan_of(device), batch);
    VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                               .srcAccessMask = WRITES,
                               .dstAccessMask = accesses};
    vkCmdPipelineBarrier(batch->commands, STAGES, stages, 0, 1, &barrier, 0, NULL, 0, NULL);
}

static cm_status begin_command(cm_device *base, bool waits) {
    cm_vulkan *device = cm_vulkan_of(base);
    if (waits && !device->skips_barriers) record_barrier(base, STAGES, READS | WRITES);
    return base->stream.reverses ? cm_reverse_begin(device, open_batch(base)) : CM_OK;
}

static cm_status reset_timers(cm_vulkan *device, cm_batch *batch) {
    VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                  .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                  .queryCount = 2 * CM_BATCH_COMMANDS};
    if (!batch->timestamps) {
        VkQueryPool handle;
        CM_TRY(CM_VULKAN(&device->base, vkCreateQueryPool, device->handle, &info, NULL, &handle));
        batch->timestamps = handle;
    }
    vkCmdResetQueryPool(batch->commands, batch->timestamps, 0, info.queryCount);
    return CM_OK;
}

static void stamp(const cm_vulkan *device, const cm_batch *batch, int query) {
    if (query >= 0 && device->timestamp_bits)
        vkCmdWriteTimestamp(batch->commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT,
                            batch->timestamps, (uint32_t)query);
}

static cm_status dispatch(cm_device *base, const cm_dispatch *work) {
    cm_vulkan *device = cm_vulkan_of(base);
    cm_batch *batch = open_batch(base);
    if (work->timer == 0) CM_TRY(reset_timers(device, batch));
    VkPipeline pipeline = (VkPipeline)work->pipeline;
    if (device->bound != pipeline)
        vkCmdBindPipeline(batch->commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    device->bound = pipeline;
    vkCmdPushConstants(batch->commands, device->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                       (uint32_t)work->arguments_size, work->arguments);
    stamp(device, batch, 2 * work->timer);
    vkCmdDispatch(batch->commands, work->groups, 1, 1);
    stamp(device, batch, 2 * work->timer + 1);
    return CM_OK;
}

static cm_status copy(cm_device *device, const cm_block *to, uint64_t to_offset,
                      const cm_block *from, uint64_t from_offset, uint64_t size) {
    vkCmdCopyBuffer(open_batch(device)->commands, cm_buffer_of(from), cm_buffer_of(to), 1,
                    &(VkBufferCopy){from_offset, to_offset, size});
    return CM_OK;
}

static void update(cm_device *device, const cm_block *to, uint64_t offset, const uint32_t *words,
                   uint64_t count) {
    vkCmdUpdateBuffer(open_batch(device)->commands, cm_buffer_of(to), offset, 4 * count, words);
}

static cm_status submit(cm_device *base) {
    const cm_vulkan *device = cm_vulkan_of(base);
    uint64_t ticket = cm_stream_ticket(&base->stream);
    const cm_batch *batch = open_batch(base);
    record_barrier(base, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
    VkSubmitInfo info = {
        .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
        .pNext =
            &(VkTimelineSemaphoreSubmitInfo){
                .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                .signalSemaphoreValueCount = 1,
                .pSignalSemaphoreValues = &ticket,
            },
        .commandBufferCount = 1,
        .pCommandBuffers = &batch->commands,
        .signalSemaphoreCount = 1,
        .pSignalSemaphores = &device->timeline,
    };
    CM_TRY(CM_VULKAN(base, vkEndCommandBuffer, batch->commands));
    if (base->info.runs_nothing) return CM_OK;
    return CM_VULKAN(base, vkQueueSubmit, device->queue, 1, &info, VK_NULL_HANDLE);
}

// ---- Waits ----

static cm_status poll_batches(cm_device *base, uint64_t *out_ticket) {
    const cm_vulkan *device = cm_vulkan_of(base);
    *out_ticket = base->stream.submitted;
    if (base->info.runs_nothing) return CM_OK;
    CM_TRY(
        CM_VULKAN(base, vkGetSemaphoreCounterValue, device->handle, device->timeline, out_ticket));
    // Some drivers report a lost device by signalling the largest value.
    return *out_ticket > base->stream.submitted ? cm_lose_device(base, "a batch") : CM_OK;
}

static VkResult wait_for(const cm_vulkan *device, uint64_t ticket, double seconds) {
    // A CPU device needs the core that spinning would take.
    double spin_end =
        !seconds || device->base.info.kind == CM_CPU ? 0 : cm_seconds() + CM_SPIN_SECONDS;
    while (spin_end && cm_seconds() < spin_end) {
        uint64_t done;
        VkResult result = vkGetSemaphoreCounterValue(device->handle, device->timeline, &done);
        if (result != VK_SUCCESS || done >= ticket) return result;
    }
    VkSemaphoreWaitInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                .semaphoreCount = 1,
                                .pSemaphores = &device->timeline,
                                .pValues = &ticket};
    return vkWaitSemaphores(device->handle, &info, (uint64_t)(seconds * 1e9));
}

static cm_status wait_for_batch(cm_device *device, uint64_t ticket, double seconds) {
    if (device->info.runs_nothing) return CM_OK;
    CM_TRY(cm_planned_status(device, "vkWaitSemaphores"));
    void *token = seconds ? cm_visit_begin(device) : NULL;
    VkResult result = wait_for(cm_vulkan_of(device), ticket, seconds);
    if (seconds) cm_visit_end(device, token);
    return cm_vulkan_status(device, result, "vkWaitSemaphores");
}

static cm_status read_timers(cm_device *base, uint64_t ticket, int count, double *seconds) {
    const cm_vulkan *device = cm_vulkan_of(base);
    if (!device->timestamp_bits) return CM_OK;
    uint64_t ticks[CM_BATCH_COMMANDS][2], mask = UINT64_MAX >> (64 - device->timestamp_bits);
    CM_TRY(CM_VULKAN(base, vkGetQueryPoolResults, device->handle,
                     device->batches[ticket % CM_BATCHES].timestamps, 0, 2 * (uint32_t)count,
                     sizeof ticks, ticks, sizeof(uint64_t),
                     VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT));
    for (int i = 0; i < count; i++)
        seconds[i] = (double)((ticks[i][1] - ticks[i][0]) & mask) * device->timestamp_seconds;
    return CM_OK;
}

const cm_backend cm_vulkan_backend = {
    .device_size = sizeof(cm_vulkan),
    .find = cm_vulkan_find,
    .open = open_device,
    .wait_idle = wait_idle,
    .close = close_device,
    .allocate = cm_vulkan_allocate,
    .free = cm_vulkan_free,
    .synchronize = cm_vulkan_synchronize,
    .build = cm_vulkan_build,
    .count_spills = cm_vulkan_count_spills,
    .destroy = destroy,
    .begin_batch = begin_batch,
    .begin_command = begin_command,
    .dispatch = dispatch,
    .copy = copy,
    .update = update,
    .submit = submit,
    .poll = poll_batches,
    .wait = wait_for_batch,
    .read_timers = read_timers,
};
