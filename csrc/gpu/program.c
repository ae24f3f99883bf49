// Stored commands, whose addresses are completed at each run.
#include <string.h>

#include "gpu/internal.h"

// A buffer that the commands use: a parameter, a temporary or a real one.
typedef struct {
    cm_buffer *buffer;
    bool written;
    int last_use;
} slot;

typedef struct {
    cm_command command;
    unsigned char *arguments;
    cm_access accesses[CM_MAX_ACCESSES];
    int slots[CM_MAX_ACCESSES];
    bool has_effects;
} stored_command;

struct cm_program {
    int input_count, parameter_count, slot_count, command_count;
    int checks_end; // the commands up to the last that vouches for a buffer
    bool has_effects;
    slot *slots;
    stored_command *commands;
};

// A real buffer gets a second slot if another thread's program has met it since, which is harmless.
static cm_status find_slot(cm_program *program, cm_buffer *buffer, int *out_slot) {
    *out_slot = buffer->slot;
    if (*out_slot < program->slot_count && program->slots[*out_slot].buffer == buffer) return CM_OK;
    CM_TRY(cm_grow((void **)&program->slots, program->slot_count, sizeof(slot)));
    cm_buffer_retain(buffer);
    *out_slot = buffer->slot = program->slot_count++;
    program->slots[*out_slot] = (slot){.buffer = buffer};
    return CM_OK;
}

cm_status cm_program_create(int input_count, cm_program **out_program) {
    *out_program = cm_calloc(1, sizeof(cm_program));
    if (!*out_program) return cm_no_host_memory();
    (*out_program)->input_count = input_count;
    return CM_OK;
}

cm_status cm_program_add_parameter(cm_program *program, cm_buffer *placeholder, int *out_number) {
    CM_TRY(find_slot(program, placeholder, out_number));
    program->parameter_count = program->slot_count;
    return CM_OK;
}

int cm_program_parameter_count(const cm_program *program) {
    return program->parameter_count;
}

cm_buffer *cm_program_parameter(const cm_program *program, int number) {
    return program->slots[number].buffer;
}

void cm_program_destroy(cm_program *program) {
    if (!program) return;
    for (int i = 0; i < program->command_count; i++) {
        const cm_command *command = &program->commands[i].command;
        if (--command->kernel->users == 0 && command->device->successor)
            cm_kernels_destroy(command->device);
        cm_free(program->commands[i].arguments);
    }
    for (int i = 0; i < program->slot_count; i++) cm_buffer_release(program->slots[i].buffer);
    cm_free(program->commands);
    cm_free(program->slots);
    cm_free(program);
}

cm_status cm_program_add(cm_program *program, cm_launch *launch, int64_t groups, double cost) {
    stored_command stored = {0};
    CM_TRY(cm_grow((void **)&program->commands, program->command_count, sizeof stored));
    CM_TRY(cm_command_prepare(launch, groups, cost, &stored.command));
    for (int i = 0; i < launch->access_count; i++) {
        stored.accesses[i] = launch->accesses[i];
        CM_TRY(find_slot(program, launch->accesses[i].buffer, &stored.slots[i]));
        program->slots[stored.slots[i]].written |= launch->accesses[i].writes;
        program->slots[stored.slots[i]].last_use = program->command_count;
        stored.has_effects |=
            launch->accesses[i].writes &&
            (stored.slots[i] < program->input_count || launch->accesses[i].buffer->block);
    }
    program->has_effects |= stored.has_effects;
    stored.arguments = cm_malloc(launch->arguments_size);
    if (!stored.arguments) return cm_no_host_memory();
    memcpy(stored.arguments, launch->arguments, launch->arguments_size);
    stored.command.kernel->users++;
    program->commands[program->command_count++] = stored;
    if (launch->marks.vouches) program->checks_end = program->command_count;
    return CM_OK;
}

bool cm_program_writes(const cm_program *program, int parameter) {
    return program->slots[parameter].written;
}

bool cm_program_has_effects(const cm_program *program) {
    return program->has_effects;
}

bool cm_program_is_aliased(const cm_program *program, const cm_binding *bindings) {
    static uint64_t test;
    test++;
    for (int i = 0, count = program->input_count; program->has_effects && i < program->slot_count;
         i++) {
        const slot *own = &program->slots[i];
        cm_buffer *buffer = i < count ? bindings[i].buffer : own->buffer;
        if (buffer->bound == test && (own->written || buffer->bound_written == test)) return true;
        if (i < count) buffer->bound = test;
        if (i < count && own->written) buffer->bound_written = test;
    }
    return false;
}

// `temporaries` has a place for each slot.
static cm_status run_command(const cm_program *program, int number, const cm_binding *bindings,
                             const cm_run_options *options, cm_buffer **temporaries) {
    const stored_command *stored = &program->commands[number];
    cm_command command = stored->command;
    cm_access accesses[CM_MAX_ACCESSES];
    unsigned char arguments[CM_MAX_ARGUMENTS_SIZE];
    memcpy(arguments, stored->arguments, command.arguments_size);
    const cm_marks *marks = &command.marks;
    if ((size_t)marks->late_offset + (size_t)marks->late_size > options->late_size)
        return cm_fail(CM_BAD_VALUE, "the program needs more late values");
    if (marks->late_size)
        memcpy(arguments + marks->late_position, options->late_values + marks->late_offset,
               (size_t)marks->late_size);
    for (int i = 0; i < command.access_count; i++) {
        int at = stored->slots[i];
        accesses[i] = stored->accesses[i];
        if (accesses[i].buffer->block) continue;
        bool given = at < program->parameter_count;
        if (!given && !temporaries[at])
            CM_TRY(cm_buffer_create_like(accesses[i].buffer, &temporaries[at]));
        accesses[i].buffer = given ? bindings[at].buffer : temporaries[at];
        uint64_t address;
        memcpy(&address, arguments + accesses[i].position, sizeof address);
        address +=
            cm_buffer_address(accesses[i].buffer) + (uint64_t)(given ? bindings[at].offset : 0);
        memcpy(arguments + accesses[i].position, &address, sizeof address);
    }
    command.more_follow = number + 1 < program->command_count;
    CM_TRY(cm_command_run(&command, arguments, accesses));
    for (int i = 0; i < stored->command.access_count; i++) {
        int at = stored->slots[i];
        if (program->slots[at].last_use != number) continue;
        cm_buffer_release(temporaries[at]);
        temporaries[at] = NULL;
    }
    return CM_OK;
}

// A device that has nothing to do need not wait until all of a long program has been recorded.
static bool starts_early(const cm_program *program, int recorded) {
    enum { SHORTEST_PART = 16 };
    return recorded >= SHORTEST_PART && (recorded & (recorded - 1)) == 0 &&
           program->command_count - recorded >= SHORTEST_PART;
}

static cm_status run_commands(const cm_program *program, const cm_binding *bindings,
                              const cm_run_options *options, cm_buffer **temporaries) {
    cm_device *checking = NULL; // the device of the last check, until that has passed
    uint64_t ticket = 0;
    for (int i = 0; i < program->command_count; i++) {
        const stored_command *stored = &program->commands[i];
        cm_device *device = stored->command.device;
        if (checking && stored->has_effects) {
            CM_TRY(cm_checks_await(checking, ticket, 0));
            checking = NULL;
        }
        if (starts_early(program, i)) CM_TRY(cm_stream_feed(device));
        CM_TRY(run_command(program, i, bindings, options, temporaries));
        if (!options->awaits_checks || !stored->command.marks.vouches) continue;
        checking = device;
        ticket = device->stream.submitted + device->stream.recording;
        if (i + 1 == program->checks_end) CM_TRY(cm_stream_submit(device));
    }
    if (!checking) return CM_OK;
    // The device is to have the later work by the time that the host wakes up.
    CM_TRY(cm_stream_submit(checking));
    return cm_checks_await(checking, ticket, 0);
}

cm_status cm_program_run(const cm_program *program, const cm_binding *bindings,
                         const cm_run_options *options) {
    for (int i = 0; i < program->parameter_count; i++)
        CM_TRY(cm_require_current(bindings[i].buffer));
    cm_buffer **temporaries =
        (cm_buffer **)cm_calloc((size_t)program->slot_count + 1, sizeof(cm_buffer *));
    if (!temporaries) return cm_no_host_memory();
    cm_status status = run_commands(program, bindings, options, temporaries);
    for (int i = 0; i < program->slot_count; i++) cm_buffer_release(temporaries[i]);
    cm_free((void *)temporaries);
    return status;
}
