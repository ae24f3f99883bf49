// The list of a device's allocations from its driver.
#include "gpu/internal.h"

cm_status cm_block_create(cm_device *device, cm_memory_use use, uint64_t size,
                          cm_block *out_block) {
    *out_block = (cm_block){.size = size, .next = device->blocks};
    if (device->blocks) device->blocks->previous = out_block;
    device->blocks = out_block;
    device->block_count++;
    cm_status status =
        device->block_count > device->max_blocks
            ? cm_fail(CM_OUT_OF_MEMORY, "%s allows no further allocation", device->info.name)
            : device->backend->allocate(device, use, out_block);
    if (status != CM_OK) cm_block_destroy(device, out_block);
    return status;
}

void cm_block_destroy(cm_device *device, cm_block *block) {
    if (block->size == 0) return;
    device->backend->free(device, block);
    if (block->next) block->next->previous = block->previous;
    *(block->previous ? &block->previous->next : &device->blocks) = block->next;
    device->block_count--;
    *block = (cm_block){0};
}

void cm_blocks_destroy(cm_device *device) {
    while (device->blocks) cm_block_destroy(device, device->blocks);
}
