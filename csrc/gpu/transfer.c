// Moving data between the host and a buffer: directly where it is mapped, inside the command
// buffer when it is tiny, and otherwise through staging blocks, so that the host copies one piece
// while the device copies another.
#include <string.h>

#include "gpu/internal.h"

enum {
    INLINE_SIZE = 4096,
    STAGING_SIZE = 16 << 20,
    STAGING_BLOCKS = 4,
    UNLOCKED_COPY_SIZE = 256 << 10, // below this, regaining the lock can cost more than the copy
};

struct cm_staging {
    cm_block block;
    uint64_t used, last_use;
    bool held; // a call is copying to or from it
    cm_staging *next;
};

// A stretch of a staging block, and of the transfer that passes through it.
typedef struct {
    cm_staging *staging;
    uint64_t staging_offset, start, size;
} piece;

static void copy_on_host(cm_device *device, void *to, const void *from, uint64_t size) {
    if (size < UNLOCKED_COPY_SIZE) {
        memcpy(to, from, size);
        return;
    }
    void *token = cm_visit_begin(device);
    cm_parallel_copy(to, from, size);
    cm_visit_end(device, token);
}

static cm_status add_staging(cm_device *device) {
    cm_staging *staging = cm_calloc(1, sizeof *staging);
    if (!staging) return cm_no_host_memory();
    cm_status status = cm_block_create(device, CM_STAGING_MEMORY, STAGING_SIZE, &staging->block);
    if (status != CM_OK) {
        cm_free(staging);
        return status;
    }
    staging->next = device->staging;
    device->staging = staging;
    return CM_OK;
}

// Holds room for the next piece of a transfer of `total` bytes.
static cm_status hold_piece(cm_device *device, uint64_t start, uint64_t total, piece *out_piece) {
    uint64_t size = CM_MIN(total - start, STAGING_SIZE);
    for (bool trimmed = false;;) {
        CM_TRY(cm_stream_poll(device));
        int count = 0;
        uint64_t soonest = UINT64_MAX;
        for (cm_staging *staging = device->staging; staging; staging = staging->next, count++) {
            if (staging->held) continue;
            if (staging->last_use <= device->stream.completed) staging->used = 0;
            if (staging->used + size <= STAGING_SIZE) {
                *out_piece = (piece){staging, staging->used, start, size};
                staging->used += CM_ROUND_UP(size, CM_BUFFER_ALIGNMENT);
                staging->held = true;
                return CM_OK;
            }
            soonest = CM_MIN(soonest, staging->last_use);
        }
        bool can_wait = soonest != UINT64_MAX;
        cm_status status =
            count < STAGING_BLOCKS || !can_wait ? add_staging(device) : CM_OUT_OF_MEMORY;
        if (status == CM_OUT_OF_MEMORY && can_wait) {
            status = cm_stream_wait(device, soonest);
        } else if (status == CM_OUT_OF_MEMORY && !trimmed) {
            status = cm_device_trim(device);
            trimmed = true;
        }
        CM_TRY(status);
    }
}

static char *host_side(const piece *part) {
    return part->staging->block.mapped + part->staging_offset;
}

static cm_status synchronize(cm_device *device, const piece *part, bool has_written) {
    const cm_block *block = &part->staging->block;
    if (!block->is_incoherent) return CM_OK;
    CM_TRY(cm_device_usable(device));
    return device->backend->synchronize(device, block, part->staging_offset,
                                        CM_ROUND_UP(part->size, CM_BUFFER_ALIGNMENT), has_written);
}

static cm_status copy_on_device(cm_access access, uint64_t offset, const piece *part) {
    cm_buffer *buffer = access.buffer;
    cm_device *device = buffer->device;
    // PCIe is far slower than the device's memory.
    CM_TRY(cm_stream_begin(device, &access, 1, 32 * CM_COST_OF_BYTE * (double)part->size));
    const cm_block *staged = &part->staging->block, *resident = buffer->block;
    uint64_t at = buffer->offset + offset + part->start;
    CM_TRY(access.writes ? device->backend->copy(device, resident, at, staged, part->staging_offset,
                                                 part->size)
                         : device->backend->copy(device, staged, part->staging_offset, resident, at,
                                                 part->size));
    part->staging->last_use = cm_stream_ticket(&device->stream);
    bool streaming = !access.writes || part->size == STAGING_SIZE;
    return streaming ? cm_stream_submit(device) : cm_stream_end(device);
}

static cm_status upload_inline(cm_buffer *buffer, const void *data, uint64_t size) {
    uint32_t words[INLINE_SIZE / 4];
    uint64_t count = CM_CEIL_DIV(size, 4);
    words[count - 1] = 0;
    memcpy(words, data, size);
    CM_TRY(cm_stream_begin(buffer->device, &(cm_access){.buffer = buffer, .writes = true}, 1, 0));
    buffer->device->backend->update(buffer->device, buffer->block, buffer->offset, words, count);
    return cm_stream_end(buffer->device);
}

cm_status cm_buffer_upload(cm_buffer *buffer, const void *data, uint64_t size) {
    cm_device *device = buffer->device;
    CM_TRY(cm_device_usable(device));
    if (size == 0) return CM_OK;
    cm_note_filled(buffer);
    if (buffer->block->mapped) {
        CM_TRY(cm_stream_poll(device));
        if (buffer->last_use <= device->stream.completed) {
            copy_on_host(device, buffer->block->mapped + buffer->offset, data, size);
            return CM_OK;
        }
    }
    if (size <= INLINE_SIZE && device->backend->update) return upload_inline(buffer, data, size);

    for (uint64_t start = 0; start < size; start += STAGING_SIZE) {
        piece part;
        CM_TRY(hold_piece(device, start, size, &part));
        copy_on_host(device, host_side(&part), (const char *)data + start, part.size);
        cm_status status =
            synchronize(device, &part, true)
                ?: copy_on_device((cm_access){.buffer = buffer, .writes = true}, 0, &part);
        part.staging->held = false;
        CM_TRY(status);
    }
    return CM_OK;
}

static cm_status download(cm_buffer *buffer, uint64_t offset, void *out_data, uint64_t size) {
    cm_device *device = buffer->device;
    if (buffer->block->mapped) {
        CM_TRY(cm_stream_wait(device, buffer->last_use));
        copy_on_host(device, out_data, buffer->block->mapped + buffer->offset + offset, size);
        return CM_OK;
    }

    cm_status status = CM_OK;
    piece arriving = {0};
    for (uint64_t start = 0; start == 0 || arriving.staging; start += STAGING_SIZE) {
        piece requested = {0};
        if (status == CM_OK && start < size) {
            status = hold_piece(device, start, size, &requested);
            if (status == CM_OK)
                status = copy_on_device((cm_access){.buffer = buffer}, offset, &requested);
        }
        if (arriving.staging) {
            if (status == CM_OK) status = cm_stream_wait(device, arriving.staging->last_use);
            if (status == CM_OK) status = synchronize(device, &arriving, false);
            if (status == CM_OK)
                copy_on_host(device, (char *)out_data + arriving.start, host_side(&arriving),
                             arriving.size);
            arriving.staging->held = false;
        }
        arriving = requested;
    }
    return status;
}

static bool is_idle_on_host(const cm_buffer *buffer) {
    return !buffer->device->lost && buffer->block && buffer->block->mapped &&
           buffer->last_use <= buffer->device->stream.completed;
}

bool cm_buffer_copy_on_host(cm_buffer *to, const cm_buffer *from, int64_t offset, int size) {
    if (!is_idle_on_host(to) || !is_idle_on_host(from)) return false;
    memcpy(to->block->mapped + to->offset, from->block->mapped + from->offset + offset,
           (size_t)size);
    to->taint = from->taint;
    cm_note_filled(to);
    return true;
}

cm_status cm_buffer_download(cm_buffer *buffer, uint64_t offset, void *out_data, uint64_t size) {
    CM_TRY(cm_device_usable(buffer->device));
    if (cm_current_capture())
        return cm_fail(
            CM_BAD_TYPE,
            "an array's values cannot be read while jit traces a function, so no branch "
            "or shape may depend on them: use coopml.where, or move this step out of the function");
    CM_TRY(cm_require_current(buffer));
    if (size > 0) CM_TRY(download(buffer, offset, out_data, size));
    return cm_raise_failed_checks(buffer->device, buffer);
}

void cm_staging_trim(cm_device *device) {
    for (cm_staging **link = &device->staging; *link;) {
        cm_staging *staging = *link;
        if (staging->held || staging->last_use > device->stream.completed) {
            link = &staging->next;
            continue;
        }
        *link = staging->next;
        cm_block_destroy(device, &staging->block);
        cm_free(staging);
    }
}
