// Describing one run of a kernel, and recording it. This is the path of every operation, so the
// text is put together without printf.
#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "gpu/internal.h"

// Inlined, so that a literal's length is a constant.
static inline void append(cm_launch *launch, const char *text) {
    size_t length = strlen(text);
    if (launch->defines_size + length >= CM_MAX_DEFINES_SIZE) {
        launch->overflowed = true;
        return;
    }
    memcpy(launch->defines + launch->defines_size, text, length + 1);
    launch->defines_size += length;
}

static void append_int(cm_launch *launch, int value) {
    if (launch->defines_size + sizeof "-2147483648" > CM_MAX_DEFINES_SIZE) {
        launch->overflowed = true;
        return;
    }
    char digits[10], *out = launch->defines + launch->defines_size;
    unsigned rest = value < 0 ? 0U - (unsigned)value : (unsigned)value, count = 0;
    do digits[count++] = (char)('0' + rest % 10);
    while (rest /= 10);
    if (value < 0) *out++ = '-';
    while (count) *out++ = digits[--count];
    *out = '\0';
    launch->defines_size = (size_t)(out - launch->defines);
}

void cm_launch_begin(cm_launch *launch, cm_device *device, const char *file, const char *name,
                     cm_tier tier, int workgroup_size) {
    launch->device = device;
    launch->file = file;
    launch->name = name;
    launch->source = NULL;
    launch->tier = tier;
    launch->workgroup_size = workgroup_size;
    launch->overflowed = false;
    launch->access_count = launch->argument_count = 0;
    launch->defines_size = 0;
    launch->marks = (cm_marks){0};
    launch->arguments_size = CM_ARGUMENTS_OFFSET;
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

void cm_define_source(cm_launch *launch, const char *text, const char *digest) {
    launch->source = text;
    append(launch, "\n// ");
    append(launch, digest);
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
    launch->argument_sizes[launch->argument_count++] = (uint8_t)size;
}

void cm_pass_u32(cm_launch *launch, uint32_t value) {
    pass(launch, &value, sizeof value);
}

void cm_pass_u64(cm_launch *launch, uint64_t value) {
    pass(launch, &value, sizeof value);
}

static void pass_buffer(cm_launch *launch, cm_buffer *buffer, int64_t offset, bool writes) {
    cm_pass_u64(launch, buffer ? cm_buffer_address(buffer) + (uint64_t)offset : 0);
    // One access is left for spilled arguments.
    if (launch->access_count == CM_MAX_ACCESSES - 1)
        launch->overflowed = true;
    else if (buffer)
        launch->accesses[launch->access_count++] =
            (cm_access){buffer, writes, (int)(launch->arguments_size - sizeof(uint64_t))};
}

void cm_pass_input(cm_launch *launch, cm_buffer *buffer, int64_t byte_offset) {
    pass_buffer(launch, buffer, byte_offset, false);
}

void cm_pass_output(cm_launch *launch, cm_buffer *buffer, int64_t byte_offset) {
    pass_buffer(launch, buffer, byte_offset, true);
}

void cm_pass_checked(cm_launch *launch, cm_buffer *buffer, int64_t byte_offset) {
    if (buffer) launch->marks.vouches |= 1U << launch->access_count;
    cm_pass_input(launch, buffer, byte_offset);
}

void cm_pass_check_record(cm_launch *launch) {
    cm_pass_u64(launch, 0); // A program's runs may come from any thread.
    launch->marks.record = (int)(launch->arguments_size - sizeof(uint64_t));
}

void cm_pass_late(cm_launch *launch, const void *words, int size, int offset) {
    for (int i = 0; i < size; i += 4) pass(launch, (const char *)words + i, 4);
    if (offset < 0) return;
    launch->marks.late_position = (int)launch->arguments_size - size;
    launch->marks.late_size = size;
    launch->marks.late_offset = offset;
}

static bool spills(const cm_device *device, size_t arguments_size) {
    return arguments_size > (size_t)device->info.max_push_constants;
}

void cm_finish_defines(cm_launch *launch) {
    if (spills(launch->device, launch->arguments_size)) cm_define(launch, "SPILLED_ARGUMENTS", 1);
}

cm_status cm_command_prepare(cm_launch *launch, int64_t groups, double cost,
                             cm_command *out_command) {
    cm_finish_defines(launch);
    if (launch->overflowed || groups > INT32_MAX)
        return cm_fail(CM_BAD_VALUE, "%s: the operation is too large for one kernel", launch->name);
    *out_command = (cm_command){.device = launch->device,
                                .timing = {launch->name, launch->tier, NAN},
                                .access_count = launch->access_count,
                                .arguments_size = launch->arguments_size,
                                .groups = groups,
                                .cost = cost,
                                .marks = launch->marks};
    return cm_kernel_get(launch, &out_command->kernel);
}

// Moves the arguments into a buffer, and passes its address instead.
static cm_status spill_arguments(cm_command *command, unsigned char *arguments, cm_access *accesses,
                                 cm_buffer **out_buffer) {
    size_t size = command->arguments_size - CM_ARGUMENTS_OFFSET;
    CM_TRY(cm_buffer_create(command->device, size, out_buffer));
    CM_TRY(cm_buffer_upload(*out_buffer, arguments + CM_ARGUMENTS_OFFSET, size));
    uint64_t address = cm_buffer_address(*out_buffer);
    memcpy(arguments + CM_ARGUMENTS_OFFSET, &address, sizeof address);
    command->arguments_size = CM_ARGUMENTS_OFFSET + sizeof address;
    accesses[command->access_count++] = (cm_access){.buffer = *out_buffer};
    return CM_OK;
}

static cm_status record_piece(const cm_command *command, unsigned char *arguments,
                              const cm_access *accesses, int64_t first, int64_t groups) {
    cm_device *device = command->device;
    cm_kernel *kernel = command->kernel;
    double cost = command->cost * (double)groups / (double)command->groups;
    CM_TRY(cm_stream_begin(device, accesses, command->access_count, cost));
    cm_checks_note(command, accesses);
    kernel->last_use = cm_stream_ticket(&device->stream);

    const uint32_t head[CM_ARGUMENTS_OFFSET / 4] = {(uint32_t)first};
    memcpy(arguments, head, sizeof head);
    bool timed = cm_profiling();
    cm_dispatch dispatch = {.pipeline = kernel->pipeline,
                            .arguments = arguments,
                            .arguments_size = command->arguments_size,
                            .accesses = accesses,
                            .access_count = command->access_count,
                            .groups = (uint32_t)groups,
                            .timer =
                                timed ? cm_timing_add(device, command->timing, first > 0) : -1};
    cm_status status = device->backend->dispatch(device, &dispatch);
    if (timed && status != CM_OK) device->stream.timers[kernel->last_use % CM_BATCHES].count--;
    if (timed || !command->more_follow) CM_TRY(cm_stream_end(device));
    return status;
}

static int64_t largest_piece(const cm_command *command) {
    const cm_device *device = command->device;
    int64_t most = device->info.max_workgroups;
    if (command->cost <= device->stream.budget) return most;
    // Whole waves of workgroups, so that cutting the work leaves no unit idle.
    int64_t wave = 2 * (int64_t)device->info.compute_units;
    int64_t affordable = (int64_t)((double)command->groups * device->stream.budget / command->cost);
    return CM_MIN(most, CM_MAX(affordable / wave, 1) * wave);
}

cm_status cm_command_run(cm_command *command, unsigned char *arguments, cm_access *accesses) {
    const cm_device *device = command->device;
    if (device->info.runs_nothing) return CM_OK;
    cm_buffer *spilled = NULL;
    if (command->marks.record) {
        uint64_t address = cm_check_record_address(device);
        memcpy(arguments + command->marks.record, &address, sizeof address);
    }
    command->kernel->users++;
    cm_status status = cm_checks_guard(command, accesses);
    if (status == CM_OK && spills(device, command->arguments_size))
        status = spill_arguments(command, arguments, accesses, &spilled);
    for (int64_t first = 0; first < command->groups && status == CM_OK;) {
        int64_t groups = CM_MIN(largest_piece(command), command->groups - first);
        status = record_piece(command, arguments, accesses, first, groups);
        first += groups;
    }
    command->kernel->users--;
    cm_buffer_release(spilled);
    return status;
}

cm_status cm_launch_compile(cm_launch *launch, int *out_spills) {
    const cm_device *device = launch->device;
    CM_TRY(cm_device_usable(launch->device));
    cm_command command;
    CM_TRY(cm_command_prepare(launch, 0, 0, &command));
    if (out_spills) *out_spills = device->backend->count_spills(device, command.kernel->pipeline);
    return CM_OK;
}

cm_status cm_launch_run(cm_launch *launch, int64_t groups, double cost) {
    CM_TRY(cm_device_usable(launch->device));
    if (groups == 0) return CM_OK;
    for (int i = 0; i < launch->access_count; i++)
        CM_TRY(cm_require_current(launch->accesses[i].buffer));
    cm_capture *capture = cm_current_capture();
    if (capture) return capture->receive(capture, launch, groups, cost);
    cm_command command;
    CM_TRY(cm_command_prepare(launch, groups, cost, &command));
    return cm_command_run(&command, launch->arguments, launch->accesses);
}
