// Checks that kernels make, and the waits that raise their failures. gpu.h has the rules.
#include <string.h>

#include "gpu/internal.h"

static _Thread_local cm_failed_check last_failure;

const cm_failed_check *cm_last_failed_check(void) {
    return &last_failure;
}

static int own_record(void) {
    static _Thread_local int number = -1;
    static unsigned threads;
    if (number < 0) number = (int)(threads++ % CM_CHECK_RECORDS);
    return number;
}

enum { RECORD = sizeof(cm_failed_check), RECORDS = CM_CHECK_RECORDS * RECORD };

// The host's block has as many zeros after the records, to clear the remote ones with.
static cm_status clear_remote(cm_device *device, uint64_t offset, uint64_t size) {
    cm_checks *checks = &device->checks;
    return device->backend->copy(device, &checks->remote, offset, &checks->records, RECORDS, size);
}

cm_status cm_checks_create(cm_device *device) {
    cm_checks *checks = &device->checks;
    *checks = (cm_checks){.serial = 1};
    CM_TRY(cm_block_create(device, CM_COHERENT_MEMORY, 2 * (uint64_t)RECORDS, &checks->records));
    memset(checks->records.mapped, 0, checks->records.size);
    if (checks->records.address) return CM_OK;
    CM_TRY(cm_block_create(device, CM_DEVICE_MEMORY, RECORDS, &checks->remote));
    return clear_remote(device, 0, RECORDS);
}

cm_status cm_checks_publish(cm_device *device) {
    cm_checks *checks = &device->checks;
    if (!checks->is_stale || !checks->remote.size) return CM_OK;
    checks->is_stale = false;
    return device->backend->copy(device, &checks->records, 0, &checks->remote, 0, RECORDS);
}

uint64_t cm_check_record_address(const cm_device *device) {
    return (device->checks.records.address ?: device->checks.remote.address) +
           (uint64_t)own_record() * RECORD;
}

cm_status cm_checks_await(cm_device *device, uint64_t ticket, uint64_t threads) {
    if (ticket > device->stream.completed) CM_TRY(cm_stream_wait(device, ticket));
    CM_TRY(cm_device_usable(device));
    cm_failed_check *records = (cm_failed_check *)device->checks.records.mapped;
    for (threads |= (uint64_t)1 << own_record(); threads; threads &= threads - 1) {
        cm_failed_check *record = &records[__builtin_ctzll(threads)];
        if (!record->kind) continue;
        // Queued kernels may fail in the same way, and one exception stands for them all.
        CM_TRY(cm_device_synchronize(device));
        last_failure = *record;
        if (device->checks.remote.size) {
            CM_TRY(clear_remote(device, (uint64_t)(record - records) * RECORD, RECORD));
            // A batch that another thread has submitted meanwhile would publish it again.
            device->backend->wait_idle(device);
        }
        *record = (cm_failed_check){0};
        if (last_failure.kind) return CM_CHECK_FAILED;
    }
    return CM_OK;
}

cm_status cm_raise_failed_checks(cm_device *device, const cm_buffer *read) {
    if (!device->is_open || cm_is_aside()) return CM_OK;
    return cm_checks_await(device, device->checks.tickets[own_record()],
                           read ? read->taint.threads : 0);
}

static void merge(cm_taint *into, const cm_taint *from) {
    into->serial = CM_MAX(into->serial, from->serial);
    into->ticket = CM_MAX(into->ticket, from->ticket);
    into->threads |= from->threads;
}

static cm_taint taint_of(const cm_access *accesses, int count) {
    cm_taint all = {0};
    for (int i = 0; i < count; i++) // An output that holds nothing yet is no source.
        if (accesses[i].buffer->filled) merge(&all, &accesses[i].buffer->taint);
    return all;
}

cm_status cm_checks_guard(const cm_command *command, const cm_access *accesses) {
    cm_taint taint = taint_of(accesses, command->access_count);
    bool overwrites = false;
    for (int i = 0; taint.serial && i < command->access_count; i++) {
        uint64_t filled = accesses[i].buffer->filled;
        overwrites |= accesses[i].writes && filled && filled < taint.serial;
    }
    if (!overwrites) return CM_OK;
    CM_TRY(cm_checks_await(command->device, taint.ticket, taint.threads));
    for (int i = 0; i < command->access_count; i++)
        if (accesses[i].buffer->taint.serial <= taint.serial) accesses[i].buffer->taint.serial = 0;
    return CM_OK;
}

void cm_checks_note(const cm_command *command, const cm_access *accesses) {
    cm_checks *checks = &command->device->checks;
    uint64_t ticket = cm_stream_ticket(&command->device->stream);
    cm_taint taint = taint_of(accesses, command->access_count);
    if (command->marks.record) {
        checks->tickets[own_record()] = ticket;
        checks->is_stale = true;
        taint.threads |= (uint64_t)1 << own_record();
    }
    if (command->marks.vouches) taint = (cm_taint){++checks->serial, ticket, taint.threads};
    for (int i = 0; i < command->access_count; i++) {
        cm_buffer *buffer = accesses[i].buffer;
        if (accesses[i].writes || (command->marks.vouches >> i & 1)) merge(&buffer->taint, &taint);
        if (accesses[i].writes) cm_note_filled(buffer);
    }
}

void cm_note_filled(cm_buffer *buffer) {
    if (!buffer->filled) buffer->filled = buffer->device->checks.serial;
}
