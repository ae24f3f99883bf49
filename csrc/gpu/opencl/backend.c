// Opening an OpenCL device, its memory, and its commands. Those run in order, and go to the driver
// at once; a batch is only an event after its last command.
#include <string.h>

#include "gpu/opencl/opencl.h"

static cl_command_queue queue_of(const cm_opencl *device) {
    return device->queues[device->is_timing];
}

cm_status cm_opencl_status(cm_device *device, cl_int code, const char *call) {
    if (code == CL_SUCCESS) return CM_OK;
    // OpenCL has no code for a lost device. Its calls give any, such as that for want of memory.
    if (device && cl.Finish(queue_of(cm_opencl_of(device))) != CL_SUCCESS)
        return cm_lose_device(device, call);
    if (code == CL_OUT_OF_HOST_MEMORY || code == CL_OUT_OF_RESOURCES ||
        code == CL_MEM_OBJECT_ALLOCATION_FAILURE)
        return cm_fail(CM_OUT_OF_MEMORY, "%s ran out of memory", call);
    return cm_fail(CM_FAILED, "%s failed with OpenCL's error %d", call, code);
}

static void release(cl_event *event) {
    if (*event) cl.ReleaseEvent(*event);
    *event = NULL;
}

// ---- The device ----

static void wait_idle(const cm_device *device) {
    cl.Finish(queue_of(cm_opencl_of(device)));
}

static void release_queue(cl_command_queue *queue) {
    if (*queue) cl.ReleaseCommandQueue(*queue);
    *queue = NULL;
}

static void close_device(cm_device *base) {
    cm_opencl *device = cm_opencl_of(base);
    for (int i = 0; i < CM_BATCHES; i++) {
        release(&device->ends[i]);
        for (int k = 0; k < CM_BATCH_COMMANDS; k++) release(&device->timers[i][k]);
    }
    for (int i = 0; i < CM_COUNT(device->queues); i++) release_queue(&device->queues[i]);
    release_queue(&device->mapper);
    cl.ReleaseContext(device->context);
    device->is_timing = false;
}

static cm_status create_queue(cm_opencl *device, bool times, cl_command_queue *out_queue) {
    const cl_queue_properties properties[] = {CL_QUEUE_PROPERTIES,
                                              times ? CL_QUEUE_PROFILING_ENABLE : 0, 0};
    return CM_OPENCL_MAKE(NULL, *out_queue, CreateCommandQueueWithProperties, device->context,
                          device->id, properties);
}

static cm_status open_device(cm_device *base) {
    cm_opencl *device = cm_opencl_of(base);
    CM_TRY(CM_OPENCL_MAKE(NULL, device->context, CreateContext, NULL, 1, &device->id, NULL, NULL));
    cm_status status = create_queue(device, false, &device->queues[0])
                           ?: create_queue(device, false, &device->mapper);
    if (status != CM_OK) close_device(base);
    return status;
}

static void destroy(const cm_device *device, cm_pipeline *pipeline) {
    (void)device;
    cl.ReleaseKernel(pipeline->kernel);
    cm_free(pipeline);
}

// ---- Memory ----

// The only portable way to pinned memory is a buffer that stays mapped.
static cm_status allocate_pinned(cm_opencl *device, cm_block *block) {
    cl_mem buffer = NULL;
    CM_TRY(CM_OPENCL_MAKE(&device->base, buffer, CreateBuffer, device->context,
                          CL_MEM_ALLOC_HOST_PTR, block->size, NULL));
    block->handles[0] = (uintptr_t)buffer;
    return CM_OPENCL_MAKE(&device->base, block->mapped, EnqueueMapBuffer, device->mapper, buffer,
                          CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, block->size, 0, NULL, NULL);
}

static cm_status allocate(cm_device *base, cm_memory_use use, cm_block *block) {
    cm_opencl *device = cm_opencl_of(base);
    if (use != CM_DEVICE_MEMORY && !device->shares_memory) return allocate_pinned(device, block);
    CM_TRY(cm_planned_status(base, "clSVMAlloc"));
    cl_svm_mem_flags flags = device->shares_memory ? CL_MEM_SVM_FINE_GRAIN_BUFFER : 0;
    // Drivers refuse an alignment beyond that of OpenCL's largest type.
    void *start = cl.SVMAlloc(device->context, CL_MEM_READ_WRITE | flags, block->size, 128);
    if (!start) return cm_fail(CM_OUT_OF_MEMORY, "clSVMAlloc ran out of memory");
    block->address = (uintptr_t)start;
    block->mapped = device->shares_memory ? start : NULL;
    return CM_OK;
}

static void free_block(cm_device *base, cm_block *block) {
    cm_opencl *device = cm_opencl_of(base);
    cl_mem buffer = (cl_mem)block->handles[0];
    if (block->address) cl.SVMFree(device->context, (void *)block->address);
    if (buffer && block->mapped) {
        cl.EnqueueUnmapMemObject(device->mapper, buffer, block->mapped, 0, NULL, NULL);
        cl.Finish(device->mapper); // Until then, the memory would stay taken.
    }
    if (buffer) cl.ReleaseMemObject(buffer);
    device->freed_blocks++;
}

// ---- Commands ----

static cm_status choose_queue(cm_opencl *device, bool times) {
    if (device->is_timing == times) return CM_OK;
    if (!device->queues[times]) CM_TRY(create_queue(device, times, &device->queues[times]));
    cl_event last = NULL;
    CM_TRY(CM_OPENCL(&device->base, EnqueueMarkerWithWaitList, queue_of(device), 0, NULL, &last));
    cm_status status = CM_OPENCL(&device->base, Flush, queue_of(device))
                           ?: CM_OPENCL(&device->base, EnqueueBarrierWithWaitList,
                                        device->queues[times], 1, &last, NULL);
    release(&last);
    if (status == CM_OK) device->is_timing = times;
    return status;
}

static void add_block(void **blocks, int *count, const cm_block *block) {
    for (int i = 0; i < *count; i++)
        if (blocks[i] == (void *)block->address) return;
    blocks[(*count)++] = (void *)block->address;
}

// Addresses are plain numbers to the driver, so it must be told which blocks they lead to.
static cm_status declare_blocks(cm_opencl *device, const cm_dispatch *work) {
    cm_pipeline *pipeline = work->pipeline;
    const cm_checks *checks = &device->base.checks;
    void *blocks[CM_COUNT(pipeline->blocks)];
    int count = 0;
    add_block(blocks, &count, checks->remote.size ? &checks->remote : &checks->records);
    for (int i = 0; i < work->access_count; i++)
        add_block(blocks, &count, work->accesses[i].buffer->block);
    size_t size = (size_t)count * sizeof *blocks;
    if (pipeline->freed_blocks == device->freed_blocks && pipeline->block_count == count &&
        memcmp(pipeline->blocks, blocks, size) == 0)
        return CM_OK;
    CM_TRY(CM_OPENCL(&device->base, SetKernelExecInfo, pipeline->kernel,
                     CL_KERNEL_EXEC_INFO_SVM_PTRS, size, blocks));
    memcpy(pipeline->blocks, blocks, size);
    pipeline->block_count = count;
    pipeline->freed_blocks = device->freed_blocks;
    return CM_OK;
}

static cm_status dispatch(cm_device *base, const cm_dispatch *work) {
    cm_opencl *device = cm_opencl_of(base);
    const cm_pipeline *pipeline = work->pipeline;
    CM_TRY(choose_queue(device, work->timer >= 0));
    CM_TRY(declare_blocks(device, work));
    unsigned char arguments[CM_OPENCL_ARGUMENTS_SIZE] = {0};
    memcpy(arguments, work->arguments, work->arguments_size);
    CM_TRY(CM_OPENCL(base, SetKernelArg, pipeline->kernel, 0, sizeof arguments, arguments));
    cl_event *timers = device->timers[cm_stream_ticket(&base->stream) % CM_BATCHES];
    size_t threads = work->groups * pipeline->threads;
    return CM_OPENCL(base, EnqueueNDRangeKernel, queue_of(device), pipeline->kernel, 1, NULL,
                     &threads, &pipeline->threads, 0, NULL,
                     work->timer >= 0 ? &timers[work->timer] : NULL);
}

static char *start_of(const cm_block *block) {
    return block->mapped ?: (char *)block->address;
}

static cm_status copy(cm_device *device, const cm_block *to, uint64_t to_offset,
                      const cm_block *from, uint64_t from_offset, uint64_t size) {
    return CM_OPENCL(device, EnqueueSVMMemcpy, queue_of(cm_opencl_of(device)), CL_FALSE,
                     start_of(to) + to_offset, start_of(from) + from_offset, size, 0, NULL, NULL);
}

static cm_status submit(cm_device *base) {
    cm_opencl *device = cm_opencl_of(base);
    cl_event *end = &device->ends[cm_stream_ticket(&base->stream) % CM_BATCHES];
    release(end);
    CM_TRY(CM_OPENCL(base, EnqueueMarkerWithWaitList, queue_of(device), 0, NULL, end));
    return CM_OPENCL(base, Flush, queue_of(device));
}

// ---- Waits ----

// CL_COMPLETE, more while it is to come, or less if the device has failed.
static cl_int state_of(cl_event event) {
    cl_int state;
    return cl.GetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL)
               ?: state;
}

static cm_status poll_batches(cm_device *device, uint64_t *out_ticket) {
    CM_TRY(cm_planned_status(device, "clGetEventInfo"));
    cl_int state = CL_COMPLETE;
    for (*out_ticket = device->stream.completed; *out_ticket < device->stream.submitted;
         ++*out_ticket) {
        state = state_of(cm_opencl_of(device)->ends[(*out_ticket + 1) % CM_BATCHES]);
        if (state != CL_COMPLETE) break;
    }
    return state < CL_COMPLETE ? cm_lose_device(device, "a batch") : CM_OK;
}

// OpenCL's own waits have no time limit.
static cm_status wait_for_batch(cm_device *device, uint64_t ticket, double seconds) {
    CM_TRY(cm_planned_status(device, "clGetEventInfo"));
    if (!seconds) return CM_OK; // A batch that failed never counts as done.
    cl_event end = cm_opencl_of(device)->ends[ticket % CM_BATCHES];
    cl.RetainEvent(end); // Another thread may take its place in the ring.
    void *token = cm_visit_begin(device);
    double start = cm_seconds(), spin = device->info.kind == CM_CPU ? 0 : CM_SPIN_SECONDS;
    while (state_of(end) > CL_COMPLETE && cm_seconds() < start + seconds)
        if (cm_seconds() >= start + spin) cm_sleep_briefly();
    release(&end);
    cm_visit_end(device, token);
    return CM_OK;
}

static cm_status read_timers(cm_device *device, uint64_t ticket, int count, double *seconds) {
    cl_event *timers = cm_opencl_of(device)->timers[ticket % CM_BATCHES];
    for (int i = 0; i < count; i++) {
        cl_ulong start, end;
        if (!cl.GetEventProfilingInfo(timers[i], CL_PROFILING_COMMAND_START, 8, &start, NULL) &&
            !cl.GetEventProfilingInfo(timers[i], CL_PROFILING_COMMAND_END, 8, &end, NULL))
            seconds[i] = 1e-9 * (double)(end - start);
        release(&timers[i]);
    }
    return CM_OK;
}

const cm_backend cm_opencl_backend = {
    .device_size = sizeof(cm_opencl),
    .find = cm_opencl_find,
    .open = open_device,
    .wait_idle = wait_idle,
    .close = close_device,
    .allocate = allocate,
    .free = free_block,
    .build = cm_opencl_build,
    .destroy = destroy,
    .dispatch = dispatch,
    .copy = copy,
    .submit = submit,
    .poll = poll_batches,
    .wait = wait_for_batch,
    .read_timers = read_timers,
};
