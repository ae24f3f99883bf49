// Buffers, cut from large blocks: best fit, with free neighbours merged. The stream's barriers
// work on addresses, so a released range can be handed out again at once.
#include <inttypes.h>
#include <stdio.h>

#include "gpu/internal.h"

#define MIB ((uint64_t)1 << 20)
// Small buffers have blocks of their own, so that one of them never pins a large block.
#define SMALL_BUFFER MIB
#define SMALL_BLOCK (4 * MIB)
#define LARGE_BLOCK (64 * MIB)
#define BLOCK_GRANULE (2 * MIB)
// Empty blocks are kept up to this much, or as much as is in use, while the pool grows.
#define SPARE_MEMORY (256 * MIB)

enum { SIZE_CLASSES = 64, FITS_TRIED = 16 };

static int size_class(uint64_t size) {
    return 63 - __builtin_clzll(size);
}

static cm_buffer **free_list(const cm_buffer *range) {
    return &range->device->pool.free[range->small][size_class(range->size)];
}

static void add_free(cm_buffer *range) {
    cm_buffer **head = free_list(range);
    range->previous_free = NULL;
    range->next_free = *head;
    if (*head) (*head)->previous_free = range;
    *head = range;
}

static void remove_free(const cm_buffer *range) {
    if (range->next_free) range->next_free->previous_free = range->previous_free;
    *(range->previous_free ? &range->previous_free->next_free : free_list(range)) =
        range->next_free;
}

static cm_buffer *find_free(const cm_pool *pool, uint64_t size, bool small,
                            uint64_t largest_block) {
    cm_buffer *best = NULL;
    for (int class = size_class(size); class < SIZE_CLASSES && !best; class++) {
        cm_buffer *range = pool->free[small][class];
        for (int tried = 0; range && tried < FITS_TRIED; range = range->next_free) {
            if (range->block->size > largest_block) continue;
            if (range->size == size) return range;
            if (range->size > size && (!best || range->size < best->size)) best = range;
            // Large ranges are few, and missing one would cost a driver allocation.
            tried += small;
        }
    }
    return best;
}

void cm_release_idle_blocks(cm_device *device) {
    for (int list = 0; list < 2 * SIZE_CLASSES; list++) {
        cm_buffer *range = device->pool.free[list / SIZE_CLASSES][list % SIZE_CLASSES];
        for (cm_buffer *next; range; range = next) {
            next = range->next_free;
            if (range->before || range->after || range->last_use > device->stream.completed)
                continue;
            remove_free(range);
            device->pool.usage.reserved -= range->size;
            cm_block_destroy(device, range->block);
            cm_free(range->block);
            cm_free(range);
        }
    }
}

static cm_status add_block(cm_device *device, uint64_t size, bool small) {
    if (size > device->info.max_allocation ||
        device->pool.usage.reserved + size > device->info.total_memory)
        return CM_OUT_OF_MEMORY;
    cm_block *block = cm_malloc(sizeof *block);
    cm_buffer *range = cm_malloc(sizeof *range);
    cm_status status =
        block && range ? cm_block_create(device, CM_DEVICE_MEMORY, size, block) : CM_OUT_OF_MEMORY;
    if (status != CM_OK) {
        cm_free(block);
        cm_free(range);
        return status;
    }
    *range = (cm_buffer){.device = device, .block = block, .size = size, .small = small};
    add_free(range);
    device->pool.usage.reserved += size;
    return CM_OK;
}

typedef struct {
    char text[32];
} size_text;

static size_text format_size(uint64_t bytes) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    int unit = size_class(bytes | 1) / 10;
    size_text result;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit > 0,
             (double)bytes / (double)((uint64_t)1 << 10 * unit), units[unit]);
    return result;
}

static cm_status out_of_memory(const cm_device *device, uint64_t size) {
    const cm_device_info *info = &device->info;
    if (size > info->max_allocation && size <= info->total_memory)
        return cm_fail(CM_OUT_OF_MEMORY,
                       "cannot allocate %s on %s: its largest single allocation is %" PRIu64
                       " bytes",
                       format_size(size).text, info->name, info->max_allocation);
    const cm_memory_usage *usage = &device->pool.usage;
    return cm_fail(CM_OUT_OF_MEMORY, "cannot allocate %s on %s: %s of %s in use%s, %s reserved",
                   format_size(size).text, info->name, format_size(usage->in_use).text,
                   format_size(info->total_memory).text,
                   info->total_memory == cm_settings.memory_limit ? " (COOPML_MEMORY_LIMIT)" : "",
                   format_size(usage->reserved).text);
}

// On success the pool has a free range of this size.
static cm_status grow(cm_device *device, uint64_t size, bool small) {
    const cm_memory_usage *usage = &device->pool.usage;
    if (usage->reserved - usage->in_use > CM_MAX(SPARE_MEMORY, usage->in_use)) {
        CM_TRY(cm_stream_poll(device));
        cm_release_idle_blocks(device);
    }
    // Drivers may allow as few as 4096 allocations.
    bool modest = small && device->block_count < device->max_blocks / 16;
    uint64_t usual = CM_MIN(modest ? SMALL_BLOCK : LARGE_BLOCK, device->info.total_memory / 16);
    uint64_t roomy = CM_MAX(usual - usual % CM_BUFFER_ALIGNMENT, size);
    if (roomy > LARGE_BLOCK) roomy = CM_ROUND_UP(roomy, BLOCK_GRANULE);
    cm_status status = add_block(device, roomy, small);
    if (status != CM_OUT_OF_MEMORY) return status;

    CM_TRY(cm_device_trim(device));
    status = add_block(device, size, small);
    return status == CM_OUT_OF_MEMORY ? out_of_memory(device, size) : status;
}

static cm_status find_range(cm_device *device, uint64_t size, cm_buffer **out_range) {
    const cm_pool *pool = &device->pool;
    bool small = size < SMALL_BUFFER;
    // A buffer pins its block, so one that is much of the device is kept for those of its own size.
    uint64_t largest_block = CM_MAX(device->info.total_memory / 4, 16 * size);
    cm_status status = CM_OK;
    while (status == CM_OK && !(*out_range = find_free(pool, size, small, largest_block)))
        status = grow(device, size, small);
    if (status != CM_OUT_OF_MEMORY) return status;

    // Any free range is better than none.
    *out_range =
        find_free(pool, size, false, UINT64_MAX) ?: find_free(pool, size, true, UINT64_MAX);
    return *out_range ? CM_OK : status;
}

// Without host memory for the remainder's record, the buffer just stays larger.
static void split(cm_buffer *range, uint64_t size) {
    cm_buffer *rest = range->size > size ? cm_malloc(sizeof *rest) : NULL;
    if (!rest) return;
    *rest = *range;
    rest->offset += size;
    rest->size -= size;
    rest->before = range;
    if (rest->after) rest->after->before = rest;
    range->after = rest;
    range->size = size;
    add_free(rest);
}

cm_status cm_buffer_create(cm_device *device, uint64_t size, cm_buffer **out_buffer) {
    CM_TRY(cm_device_usable(device));
    if (cm_current_capture()) return cm_placeholder_create(device, size, out_buffer);
    if (size > device->info.max_allocation || size > device->info.total_memory)
        return out_of_memory(device, size);
    size = CM_ROUND_UP(CM_MAX(size, 1), CM_BUFFER_ALIGNMENT);

    cm_buffer *range;
    CM_TRY(find_range(device, size, &range));
    remove_free(range);
    split(range, size);
    range->references = 1;
    range->taint = (cm_taint){0};
    range->filled = range->serial = 0;
    device->pool.usage.in_use += range->size;
    device->pool.peak = CM_MAX(device->pool.peak, device->pool.usage.in_use);
    *out_buffer = range;
    return CM_OK;
}

void cm_buffer_retain(cm_buffer *buffer) {
    buffer->references++;
}

uint64_t cm_buffer_writes(const cm_buffer *buffer) {
    return buffer->writes;
}

uint64_t cm_buffer_serial(cm_buffer *buffer) {
    static uint64_t last;
    if (!buffer->serial) buffer->serial = ++last;
    return buffer->serial;
}

static void absorb_next(cm_buffer *range) {
    cm_buffer *next = range->after;
    range->size += next->size;
    range->last_use = CM_MAX(range->last_use, next->last_use);
    range->after = next->after;
    if (range->after) range->after->before = range;
    cm_free(next);
}

void cm_buffer_release(cm_buffer *buffer) {
    if (!buffer || --buffer->references > 0) return;
    if (!buffer->block) {
        cm_free(buffer);
        return;
    }
    buffer->device->pool.usage.in_use -= buffer->size;
    if (buffer->after && buffer->after->references == 0) {
        remove_free(buffer->after);
        absorb_next(buffer);
    }
    if (buffer->before && buffer->before->references == 0) {
        buffer = buffer->before;
        remove_free(buffer);
        absorb_next(buffer);
    }
    add_free(buffer);
    if (!buffer->before && !buffer->after && buffer->device->successor)
        cm_release_idle_blocks(buffer->device);
}

cm_memory_usage cm_device_memory(const cm_device *device) {
    return device->pool.usage;
}

uint64_t cm_device_take_peak(cm_device *device) {
    uint64_t peak = device->pool.peak;
    device->pool.peak = device->pool.usage.in_use;
    return peak;
}

cm_status cm_device_trim(cm_device *device) {
    CM_TRY(cm_device_synchronize(device));
    cm_release_idle_blocks(device);
    cm_staging_trim(device);
    return CM_OK;
}
