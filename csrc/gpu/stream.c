// The asynchronous stream: batches of commands, the barriers between them, and waits.
#include "gpu/internal.h"

#define STAGES (VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT)
#define WRITES (VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT)
#define READS (VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT)

// Sleeping and waking takes longer than most small results do.
#define SPIN_SECONDS 300e-6
// How often a wait looks for Ctrl-C.
#define WAIT_SLICE_NANOSECONDS 50000000

// A few tenths of a second on the slowest device of each kind. Watchdogs allow two seconds.
static double batch_budget(cm_device_kind kind) {
    int64_t usual = kind == CM_DISCRETE ? 200000000000 : kind == CM_CPU ? 1000000000 : 20000000000;
    return (double)cm_debug_option("budget", usual);
}

static cm_status create_batch(cm_device *device, cm_batch *batch) {
    VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .flags = VK_COMMAND_POOL_CREATE_TRANSIENT_BIT,
                                    .queueFamilyIndex = device->queue_family};
    VkCommandPool handle; // a failed call may leave anything in its output
    CM_TRY(CM_VULKAN(device, vkCreateCommandPool, device->handle, &pool, NULL, &handle));
    batch->pool = handle;
    VkCommandBufferAllocateInfo commands = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                            .commandPool = batch->pool,
                                            .commandBufferCount = 1};
    return CM_VULKAN(device, vkAllocateCommandBuffers, device->handle, &commands, &batch->primary);
}

cm_status cm_stream_create(cm_device *device) {
    cm_stream *stream = &device->stream;
    *stream = (cm_stream){.budget = batch_budget(device->info.kind),
                          .reverses = cm_debug_option("reverse", 0),
                          .skips_barriers = cm_debug_option("no_barriers", 0)};
    vkGetDeviceQueue(device->handle, device->queue_family, 0, &stream->queue);
    for (int i = 0; i < CM_BATCHES; i++) CM_TRY(create_batch(device, &stream->batches[i]));
    VkSemaphoreCreateInfo timeline = {
        .sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO,
        .pNext = &(VkSemaphoreTypeCreateInfo){.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                              .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE},
    };
    VkSemaphore handle;
    CM_TRY(CM_VULKAN(device, vkCreateSemaphore, device->handle, &timeline, NULL, &handle));
    stream->timeline = handle;
    return CM_OK;
}

void cm_stream_destroy(cm_device *device) {
    vkDestroySemaphore(device->handle, device->stream.timeline, NULL);
    for (int i = 0; i < CM_BATCHES; i++) {
        vkDestroyCommandPool(device->handle, device->stream.batches[i].pool, NULL);
        vkDestroyQueryPool(device->handle, device->stream.batches[i].timestamps, NULL);
    }
}

static cm_batch *batch_of(cm_stream *stream, uint64_t ticket) {
    return &stream->batches[ticket % CM_BATCHES];
}

static void record_barrier(cm_device *device, cm_batch *batch, VkPipelineStageFlags stages,
                           VkAccessFlags accesses) {
    if (device->stream.reverses) cm_reverse_flush(device, batch);
    VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                               .srcAccessMask = WRITES,
                               .dstAccessMask = accesses};
    vkCmdPipelineBarrier(batch->commands, STAGES, stages, 0, 1, &barrier, 0, NULL, 0, NULL);
}

void cm_stream_barrier(cm_device *device, cm_batch *batch) {
    if (!device->stream.skips_barriers) record_barrier(device, batch, STAGES, READS | WRITES);
    device->stream.hazard_count = 0;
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

static void note_access(cm_stream *stream, const cm_access *access) {
    cm_buffer *buffer = access->buffer;
    buffer->last_use = cm_stream_ticket(stream);
    int slot = stream->hazard_count++;
    stream->hazards[slot].start = cm_buffer_address(buffer);
    stream->hazards[slot].end = stream->hazards[slot].start + buffer->size;
    stream->hazards[slot].writes = access->writes;
}

static cm_status start_batch(cm_device *device) {
    cm_stream *stream = &device->stream;
    cm_batch *batch = batch_of(stream, cm_stream_ticket(stream));
    batch->commands = batch->primary;
    CM_TRY(CM_VULKAN(device, vkResetCommandPool, device->handle, batch->pool, 0));
    VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                     .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    CM_TRY(CM_VULKAN(device, vkBeginCommandBuffer, batch->commands, &info));
    stream->recording = true;
    stream->command_count = stream->singles_run = 0;
    stream->cost = 0;
    stream->bound = VK_NULL_HANDLE;
    return CM_OK;
}

cm_status cm_stream_begin(cm_device *device, const cm_access *accesses, int count, double cost,
                          cm_batch **out_batch) {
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
    cm_batch *batch = batch_of(stream, cm_stream_ticket(stream));
    if (stream->hazard_count + count > CM_MAX_HAZARDS || conflicts(stream, accesses, count))
        cm_stream_barrier(device, batch);
    if (stream->reverses) CM_TRY(cm_reverse_begin(device, batch));
    for (int i = 0; i < count; i++) note_access(stream, &accesses[i]);
    stream->command_count++;
    stream->cost += cost;
    *out_batch = batch;
    return CM_OK;
}

cm_status cm_stream_end(cm_device *device) {
    const cm_stream *stream = &device->stream;
    if (stream->command_count >= CM_BATCH_COMMANDS) return cm_stream_submit(device);
    // An idle device gets work early. The further behind it is, the fuller the batches.
    double eager = stream->budget / (1U << CM_BATCHES);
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
    uint64_t ticket = cm_stream_ticket(stream);
    cm_batch *batch = batch_of(stream, ticket);
    record_barrier(device, batch, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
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
        .pSignalSemaphores = &stream->timeline,
    };
    stream->recording = false;
    cm_status status = CM_VULKAN(device, vkEndCommandBuffer, batch->commands);
    if (status == CM_OK)
        status = CM_VULKAN(device, vkQueueSubmit, stream->queue, 1, &info, VK_NULL_HANDLE);
    if (status == CM_DEVICE_LOST) return status;
    if (status != CM_OK) {
        // Arrays that were already returned depend on the dropped commands.
        device->lost = true;
        return cm_fail(CM_DEVICE_LOST, "%s was lost, with its arrays: %s", device->info.name,
                       cm_error());
    }
    stream->submitted = ticket;
    return CM_OK;
}

cm_status cm_stream_poll(cm_device *device) {
    cm_stream *stream = &device->stream;
    if (device->lost) return cm_device_usable(device);
    if (stream->completed == stream->submitted) return CM_OK;
    uint64_t done;
    CM_TRY(CM_VULKAN(device, vkGetSemaphoreCounterValue, device->handle, stream->timeline, &done));
    // Some drivers report a lost device by signalling the largest value.
    if (done > stream->submitted) return cm_vulkan_status(device, VK_ERROR_DEVICE_LOST, "a batch");
    while (stream->completed < done)
        CM_TRY(cm_timing_collect(device, batch_of(stream, ++stream->completed)));
    return CM_OK;
}

static VkResult wait_for(const cm_device *device, uint64_t ticket, uint64_t nanoseconds) {
    VkSemaphoreWaitInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                .semaphoreCount = 1,
                                .pSemaphores = &device->stream.timeline,
                                .pValues = &ticket};
    return vkWaitSemaphores(device->handle, &info, nanoseconds);
}

static VkResult wait_briefly(const cm_device *device, uint64_t ticket) {
    VkSemaphore timeline = device->stream.timeline;
    // A CPU device needs the core that spinning would take.
    double spin_end = device->info.kind == CM_CPU ? 0 : cm_seconds() + SPIN_SECONDS;
    while (cm_seconds() < spin_end) {
        uint64_t done;
        VkResult result = vkGetSemaphoreCounterValue(device->handle, timeline, &done);
        if (result != VK_SUCCESS || done >= ticket) return result;
    }
    return wait_for(device, ticket, WAIT_SLICE_NANOSECONDS);
}

cm_status cm_stream_wait(cm_device *device, uint64_t ticket) {
    const cm_stream *stream = &device->stream;
    CM_TRY(cm_device_usable(device));
    if (ticket > stream->submitted) CM_TRY(cm_stream_submit(device));
    CM_TRY(cm_stream_poll(device));
    while (stream->completed < ticket) {
        CM_TRY(cm_planned_status(device, "vkWaitSemaphores"));
        void *token = cm_visit_begin(device);
        VkResult result = wait_briefly(device, ticket);
        cm_visit_end(device, token);
        CM_TRY(cm_vulkan_status(device, result, "vkWaitSemaphores"));
        if (cm_settings.host.interrupted()) return CM_INTERRUPTED;
        CM_TRY(cm_device_usable(device));
        CM_TRY(cm_stream_poll(device));
    }
    // After a reset, Mesa's counter moves on as if the work were done. Only a wait sees the loss.
    CM_TRY(cm_planned_status(device, "vkWaitSemaphores"));
    return cm_vulkan_status(device, wait_for(device, ticket, 0), "vkWaitSemaphores");
}
