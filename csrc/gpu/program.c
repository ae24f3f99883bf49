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
} stored_command;

struct cm_program {
    int parameter_count, slot_count, command_count;
    slot *slots;
    stored_command *commands;
};

// Searches backwards, because most buffers are used soon after they are made.
static cm_status find_slot(cm_program *program, cm_buffer *buffer, int *out_slot) {
    for (*out_slot = program->slot_count - 1; *out_slot >= 0; --*out_slot)
        if (program->slots[*out_slot].buffer == buffer) return CM_OK;
    CM_TRY(cm_grow((void **)&program->slots, program->slot_count, sizeof(slot)));
    cm_buffer_retain(buffer);
    *out_slot = program->slot_count++;
    program->slots[*out_slot] = (slot){.buffer = buffer};
    return CM_OK;
}

cm_status cm_program_create(cm_buffer *const *parameters, int count, cm_program **out_program) {
    cm_program *program = cm_calloc(1, sizeof *program);
    if (!program) return cm_no_host_memory();
    program->parameter_count = count;
    cm_status status = CM_OK;
    for (int i = 0, found; i < count && status == CM_OK; i++)
        status = find_slot(program, parameters[i], &found);
    if (status == CM_OK)
        *out_program = program;
    else
        cm_program_destroy(program);
    return status;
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
    stored_command stored;
    CM_TRY(cm_grow((void **)&program->commands, program->command_count, sizeof stored));
    CM_TRY(cm_command_prepare(launch, groups, cost, &stored.command));
    for (int i = 0; i < launch->access_count; i++) {
        stored.accesses[i] = launch->accesses[i];
        CM_TRY(find_slot(program, launch->accesses[i].buffer, &stored.slots[i]));
        program->slots[stored.slots[i]].written |= launch->accesses[i].writes;
        program->slots[stored.slots[i]].last_use = program->command_count;
    }
    stored.arguments = cm_malloc(launch->arguments_size);
    if (!stored.arguments) return cm_no_host_memory();
    memcpy(stored.arguments, launch->arguments, launch->arguments_size);
    stored.command.kernel->users++;
    program->commands[program->command_count++] = stored;
    return CM_OK;
}

bool cm_program_writes(const cm_program *program, int parameter) {
    return program->slots[parameter].written;
}

bool cm_program_is_aliased(const cm_program *program, const cm_binding *bindings, int count) {
    for (int i = 0; i < program->slot_count; i++) {
        const slot *target = &program->slots[i];
        if (!target->written || (i >= count && !target->buffer->block)) continue;
        const cm_buffer *buffer = i < count ? bindings[i].buffer : target->buffer;
        for (int other = 0; other < (i < count ? program->slot_count : count); other++)
            if (other != i &&
                buffer == (other < count ? bindings[other].buffer : program->slots[other].buffer))
                return true;
    }
    return false;
}

// `temporaries` has a place for each slot.
static cm_status run_command(const cm_program *program, int number, const cm_binding *bindings,
                             cm_buffer **temporaries) {
    const stored_command *stored = &program->commands[number];
    cm_command command = stored->command;
    cm_access accesses[CM_MAX_ACCESSES];
    unsigned char arguments[CM_MAX_ARGUMENTS_SIZE];
    memcpy(arguments, stored->arguments, command.arguments_size);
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

static cm_status run_commands(const cm_program *program, int start, int end,
                              const cm_binding *bindings, cm_buffer **temporaries) {
    for (int i = start; i < end; i++) {
        if (starts_early(program, i)) CM_TRY(cm_stream_feed(program->commands[i].command.device));
        CM_TRY(run_command(program, i, bindings, temporaries));
    }
    return CM_OK;
}

static cm_status run_watched(const cm_program *program, const cm_binding *bindings,
                             cm_buffer **temporaries, cm_watch *watch) {
    int count = program->command_count;
    int split = CM_MIN(program->slots[watch->parameter].last_use + 1, count);
    const cm_binding *watched = &bindings[watch->parameter];
    cm_fetch fetch;
    CM_TRY(run_commands(program, 0, split, bindings, temporaries));
    CM_TRY(cm_fetch_begin(watched->buffer, (uint64_t)(watched->offset + watch->offset), &fetch));
    cm_status status = run_commands(program, split, count, bindings, temporaries);
    cm_status fetched = cm_fetch_end(&fetch, &watch->value);
    return status == CM_OK ? fetched : status;
}

cm_status cm_program_run(const cm_program *program, const cm_binding *bindings, cm_watch *watch) {
    for (int i = 0; i < program->parameter_count; i++)
        CM_TRY(cm_require_current(bindings[i].buffer));
    cm_buffer **temporaries =
        (cm_buffer **)cm_calloc((size_t)program->slot_count + 1, sizeof(cm_buffer *));
    if (!temporaries) return cm_no_host_memory();
    cm_status status =
        watch ? run_watched(program, bindings, temporaries, watch)
              : run_commands(program, 0, program->command_count, bindings, temporaries);
    for (int i = 0; i < program->slot_count; i++) cm_buffer_release(temporaries[i]);
    cm_free((void *)temporaries);
    return status;
}
