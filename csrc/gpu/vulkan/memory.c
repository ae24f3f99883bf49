// Allocations from the driver.
#include "gpu/vulkan/vulkan.h"

enum {
    LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
    VISIBLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT,
    COHERENT = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
    CACHED = VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
};

// The room on each side of a block. lavapipe makes a loop's uniform loads even in a turn that no
// thread takes: past the end of an array, or before its start if the loop is empty.
static uint64_t margin_of(const cm_device *device, const cm_block *block) {
    const uint64_t margin = 64 << 10;
    bool fits = block->size + 3 * margin <= device->info.max_allocation;
    return device->info.kind == CM_CPU && fits ? margin : 0;
}

// For the tests, in place of a CPU driver's only type: the heaps of AMD's integrated GPUs, and the
// types of Meteor Lake.
static const VkPhysicalDeviceMemoryProperties two_heaps = {
    .memoryTypeCount = 3,
    .memoryTypes = {{LOCAL, 0}, {VISIBLE | COHERENT, 1}, {VISIBLE | CACHED, 1}},
    .memoryHeapCount = 2,
    .memoryHeaps = {{32 << 20, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}, {128 << 20, 0}},
};

// Whether all of its memory is the host's.
static bool is_unified(const cm_vulkan *device) {
    return device->base.info.kind == CM_INTEGRATED || device->base.info.kind == CM_CPU;
}

void cm_describe_memory(cm_vulkan *device) {
    vkGetPhysicalDeviceMemoryProperties(device->physical, &device->memory_types);
    if (cm_debug_option("two_heaps", 0)) device->memory_types = two_heaps;
    uint64_t local = 0, other = 0;
    for (uint32_t i = 0; i < device->memory_types.memoryHeapCount; i++) {
        const VkMemoryHeap *heap = &device->memory_types.memoryHeaps[i];
        uint64_t *largest = heap->flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT ? &local : &other;
        *largest = CM_MAX(*largest, heap->size);
    }
    device->base.info.total_memory = is_unified(device) ? local + other : local;
}

// Drivers list the plainer and faster types first.
static int find_type(const cm_vulkan *device, uint32_t allowed, VkMemoryPropertyFlags with,
                     VkMemoryPropertyFlags without) {
    for (uint32_t i = 0; i < device->memory_types.memoryTypeCount; i++)
        if ((allowed >> i & 1) &&
            (device->memory_types.memoryTypes[i].propertyFlags & (with | without)) == with)
            return (int)i;
    return -1;
}

static bool has_room(const cm_vulkan *device, int type, uint64_t size) {
    uint32_t heap = device->memory_types.memoryTypes[type].heapIndex;
    for (const cm_block *block = device->base.blocks; block; block = block->next)
        if (block->address && block->heap == heap) size += block->size;
    return size <= device->memory_types.memoryHeaps[heap].size;
}

static int choose_host_type(const cm_vulkan *device, cm_memory_use use, uint32_t allowed) {
    int type = find_type(device, allowed, VISIBLE | COHERENT | CACHED, 0);
    // To read uncached memory is far slower than to flush and invalidate caches.
    if (type < 0 && use == CM_STAGING_MEMORY)
        type = find_type(device, allowed, VISIBLE | CACHED, 0);
    return type >= 0 ? type : find_type(device, allowed, VISIBLE | COHERENT, 0);
}

static int choose_type(const cm_vulkan *device, cm_memory_use use, VkMemoryRequirements needs,
                       bool *out_mapped) {
    uint32_t allowed = needs.memoryTypeBits;
    *out_mapped = true;
    if (use != CM_DEVICE_MEMORY) return choose_host_type(device, use, allowed);
    // Where the device shares the host's memory, transfers need no staging.
    int type = find_type(device, allowed, LOCAL | VISIBLE | COHERENT | CACHED, 0);
    *out_mapped = type >= 0 && is_unified(device) && !cm_debug_option("staging", 0);
    if (!*out_mapped) type = find_type(device, allowed, LOCAL, 0);
    // There the local heap may be only a part of the same memory.
    int other = find_type(device, allowed, 0, LOCAL);
    if (!is_unified(device) || type < 0 || other < 0 || has_room(device, type, needs.size))
        return type;
    *out_mapped = false;
    return other;
}

cm_status cm_vulkan_allocate(cm_device *base, cm_memory_use use, cm_block *block) {
    cm_vulkan *device = cm_vulkan_of(base);
    VkBufferCreateInfo buffer = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = block->size,
        .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                 VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT,
    };
    VkBuffer handle;
    CM_TRY(CM_VULKAN(&device->base, vkCreateBuffer, device->handle, &buffer, NULL, &handle));
    block->handles[0] = (uint64_t)handle;

    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(device->handle, handle, &needs);
    uint64_t margin = margin_of(&device->base, block);
    needs.size += 2 * margin;
    bool mapped, poses = cm_debug_option("two_heaps", 0);
    if (poses) needs.memoryTypeBits = UINT32_MAX;
    int type = choose_type(device, use, needs, &mapped);
    if (type < 0) return cm_fail(CM_FAILED, "%s has no memory for buffers", device->base.info.name);
    block->heap = device->memory_types.memoryTypes[type].heapIndex;
    block->is_incoherent =
        mapped && !(device->memory_types.memoryTypes[type].propertyFlags & COHERENT);
    // To ask for more than the heap holds is not an error that drivers must report.
    if (needs.size > device->memory_types.memoryHeaps[block->heap].size)
        return cm_fail(CM_OUT_OF_MEMORY, "%s allows no further allocation", device->base.info.name);
    VkMemoryAllocateInfo allocation = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
        .pNext = &(VkMemoryAllocateFlagsInfo){.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                              .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT},
        .allocationSize = needs.size,
        .memoryTypeIndex = poses ? 0 : (uint32_t)type,
    };
    VkDeviceMemory memory;
    CM_TRY(CM_VULKAN(&device->base, vkAllocateMemory, device->handle, &allocation, NULL, &memory));
    block->handles[1] = (uint64_t)memory;
    CM_TRY(CM_VULKAN(&device->base, vkBindBufferMemory, device->handle, handle, memory, margin));

    VkBufferDeviceAddressInfo address = {.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                         .buffer = handle};
    block->address = vkGetBufferDeviceAddress(device->handle, &address);
    // lavapipe reports success when its mmap fails, and counts from that call's -1.
    if (block->address <= margin || block->address == UINT64_MAX)
        return cm_fail(CM_OUT_OF_MEMORY, "%s ran out of address space", device->base.info.name);
    if (!mapped) return CM_OK;
    return CM_VULKAN(&device->base, vkMapMemory, device->handle, memory, margin, VK_WHOLE_SIZE, 0,
                     (void **)&block->mapped);
}

void cm_vulkan_free(cm_device *device, cm_block *block) {
    vkDestroyBuffer(cm_vulkan_of(device)->handle, cm_buffer_of(block), NULL);
    vkFreeMemory(cm_vulkan_of(device)->handle, (VkDeviceMemory)block->handles[1], NULL);
}

cm_status cm_vulkan_synchronize(cm_device *base, const cm_block *block, uint64_t offset,
                                uint64_t size, bool has_written) {
    VkDevice device = cm_vulkan_of(base)->handle;
    VkMappedMemoryRange range = {.sType = VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE,
                                 .memory = (VkDeviceMemory)block->handles[1],
                                 .offset = margin_of(base, block) + offset,
                                 .size = size};
    return has_written ? CM_VULKAN(base, vkFlushMappedMemoryRanges, device, 1, &range)
                       : CM_VULKAN(base, vkInvalidateMappedMemoryRanges, device, 1, &range);
}
