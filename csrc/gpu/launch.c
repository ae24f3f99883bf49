// Describing one run of a kernel, and recording it. This is the path of every operation, so the
// text is put together without printf.
#include <stdarg.h>
#include <string.h>

#include "gpu/internal.h"

// The push constants start with the index of the piece's first workgroup.
enum { ARGUMENTS_OFFSET = 8 };

static void append(cm_launch *launch, const char *text) {
    char *out = launch->defines + launch->defines_size;
    const char *end = launch->defines + CM_MAX_DEFINES_SIZE - 1;
    while (*text && out < end) *out++ = *text++;
    *out = '\0';
    launch->overflowed |= *text != '\0';
    launch->defines_size = (size_t)(out - launch->defines);
}

static void append_int(cm_launch *launch, int value) {
    char digits[12], *start = &digits[11];
    *start = '\0';
    unsigned rest = value < 0 ? 0U - (unsigned)value : (unsigned)value;
    do *--start = (char)('0' + rest % 10);
    while (rest /= 10);
    if (value < 0) *--start = '-';
    append(launch, start);
}

void cm_launch_begin(cm_launch *launch, cm_device *device, const char *file, const char *name,
                     cm_tier tier, int workgroup_size) {
    launch->device = device;
    launch->file = file;
    launch->name = name;
    launch->tier = tier;
    launch->overflowed = false;
    launch->access_count = 0;
    launch->defines_size = 0;
    launch->arguments_size = ARGUMENTS_OFFSET;
    append(launch, "// ");
    append(launch, file);
    cm_define(launch, "THREADS", workgroup_size);
    if (tier != CM_TIER_PORTABLE) {
        cm_define(launch, "MATRIX_TIER", (int)tier);
        cm_define(launch, "SUBGROUP_SIZE", device->info.subgroup_size);
    }
}

void cm_define_text(cm_launch *launch, const char *name, const char *text) {
    append(launch, "\n#define ");
    append(launch, name);
    append(launch, " ");
    append(launch, text);
}

void cm_define(cm_launch *launch, const char *name, int value) {
    cm_define_text(launch, name, "");
    append_int(launch, value);
}

void cm_define_entry(cm_launch *launch, const char *entry, const char *types, ...) {
    va_list args;
    va_start(args, types);
    append(launch, " ");
    append(launch, entry);
    for (const char *type = types; *type; type++) {
        append(launch, type == types ? "(" : ",");
        if (*type == 's')
            append(launch, va_arg(args, const char *));
        else
            append_int(launch, va_arg(args, int));
    }
    append(launch, ")");
    va_end(args);
}

static inline void pass(cm_launch *launch, const void *value, size_t size) {
    size_t start = CM_ROUND_UP(launch->arguments_size, size);
    if (start + size > CM_MAX_ARGUMENTS_SIZE) {
        launch->overflowed = true;
        return;
    }
    memcpy(launch->arguments + start, value, size);
    launch->arguments_size = start + size;
}

void cm_pass_u32(cm_launch *launch, uint32_t value) {
    pass(launch, &value, sizeof value);
}

void cm_pass_u64(cm_launch *launch, uint64_t value) {
    pass(launch, &value, sizeof value);
}

static void pass_buffer(cm_launch *launch, cm_buffer *buffer, int64_t offset, bool writes) {
    cm_pass_u64(launch, buffer ? buffer->block->address + buffer->offset + (uint64_t)offset : 0);
    if (launch->access_count == CM_MAX_ACCESSES)
        launch->overflowed = true;
    else if (buffer)
        launch->accesses[launch->access_count++] = (cm_access){buffer, writes};
}

void cm_pass_input(cm_launch *launch, cm_buffer *buffer, int64_t byte_offset) {
    pass_buffer(launch, buffer, byte_offset, false);
}

void cm_pass_output(cm_launch *launch, cm_buffer *buffer, int64_t byte_offset) {
    pass_buffer(launch, buffer, byte_offset, true);
}

// Moves the arguments into a buffer, and passes its address instead.
static cm_status spill_arguments(cm_launch *launch, cm_buffer **out_buffer) {
    size_t size = launch->arguments_size - ARGUMENTS_OFFSET;
    CM_TRY(cm_buffer_create(launch->device, size, out_buffer));
    CM_TRY(cm_buffer_upload(*out_buffer, launch->arguments + ARGUMENTS_OFFSET, size));
    launch->arguments_size = ARGUMENTS_OFFSET;
    cm_pass_input(launch, *out_buffer, 0);
    cm_define(launch, "SPILLED_ARGUMENTS", 1);
    return CM_OK;
}

static cm_status record_piece(cm_launch *launch, cm_kernel *kernel, uint32_t first, uint32_t groups,
                              double cost) {
    cm_device *device = launch->device;
    cm_batch *batch;
    CM_TRY(cm_stream_begin(device, launch->accesses, launch->access_count, cost, &batch));
    kernel->last_use = cm_stream_ticket(&device->stream);
    if (device->stream.bound != kernel->pipeline)
        vkCmdBindPipeline(batch->commands, VK_PIPELINE_BIND_POINT_COMPUTE, kernel->pipeline);
    device->stream.bound = kernel->pipeline;

    const uint32_t head[ARGUMENTS_OFFSET / 4] = {first};
    memcpy(launch->arguments, head, sizeof head);
    vkCmdPushConstants(batch->commands, device->kernels.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                       (uint32_t)launch->arguments_size, launch->arguments);
    bool timed = cm_profiling();
    cm_status status = timed ? cm_timing_start(device, batch, launch, first > 0) : CM_OK;
    vkCmdDispatch(batch->commands, groups, 1, 1);
    if (timed && status == CM_OK) cm_timing_stop(device, batch);
    CM_TRY(cm_stream_end(device));
    return status;
}

static cm_status record_pieces(cm_launch *launch, int64_t groups, double cost) {
    cm_device *device = launch->device;
    if (launch->overflowed || groups > INT32_MAX)
        return cm_fail(CM_BAD_VALUE, "%s: the operation is too large for one kernel", launch->name);
    cm_kernel *kernel;
    CM_TRY(cm_kernel_get(launch, &kernel));
    if (device->mimics) return CM_OK;

    int64_t most = device->info.max_workgroups;
    if (cost > device->stream.budget) {
        // Whole waves of workgroups, so that cutting the work leaves no unit idle.
        int64_t wave = 2 * (int64_t)device->info.compute_units;
        int64_t affordable = (int64_t)((double)groups * device->stream.budget / cost);
        most = CM_MIN(most, CM_MAX(affordable / wave, 1) * wave);
    }
    cm_status status = CM_OK;
    kernel->users++;
    for (int64_t first = 0; first < groups && status == CM_OK; first += most) {
        int64_t count = CM_MIN(most, groups - first);
        status = record_piece(launch, kernel, (uint32_t)first, (uint32_t)count,
                              cost * (double)count / (double)groups);
    }
    kernel->users--;
    return status;
}

cm_status cm_launch_run(cm_launch *launch, int64_t groups, double cost) {
    CM_TRY(cm_device_usable(launch->device));
    if (groups == 0) return CM_OK;
    cm_buffer *spilled = NULL;
    cm_status status = CM_OK;
    if (launch->arguments_size > (size_t)launch->device->info.max_push_constants)
        status = spill_arguments(launch, &spilled);
    if (status == CM_OK) status = record_pieces(launch, groups, cost);
    cm_buffer_release(spilled);
    return status;
}
