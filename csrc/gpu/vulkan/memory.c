// Allocations from the driver.
#include "gpu/vulkan/vulkan.h"

enum {
    LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
    // Coherent memory always exists, and spares every flush.
    MAPPABLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
    CACHED = VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
};

// lavapipe makes a loop's uniform loads once more after its last turn, past the end of an array.
enum { CPU_OVERRUN = 64 << 10 };

// Drivers list the plainer and faster types first.
static int find_type(const cm_vulkan *device, uint32_t allowed, VkMemoryPropertyFlags flags) {
    for (uint32_t i = 0; i < device->memory_types.memoryTypeCount; i++)
        if ((allowed >> i & 1) &&
            (device->memory_types.memoryTypes[i].propertyFlags & flags) == flags)
            return (int)i;
    return -1;
}

static int choose_type(const cm_vulkan *device, cm_memory_use use, uint32_t allowed,
                       bool *out_mapped) {
    *out_mapped = true;
    if (use == CM_STAGING_MEMORY) {
        int type = find_type(device, allowed, MAPPABLE | CACHED);
        return type >= 0 ? type : find_type(device, allowed, MAPPABLE);
    }
    // Where the device shares the host's memory, transfers need no staging.
    bool unified = device->base.info.kind == CM_INTEGRATED || device->base.info.kind == CM_CPU;
    if (unified && !cm_debug_option("staging", 0)) {
        int type = find_type(device, allowed, LOCAL | MAPPABLE | CACHED);
        if (type >= 0) return type;
    }
    *out_mapped = false;
    return find_type(device, allowed, LOCAL);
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
    if (device->base.info.kind == CM_CPU &&
        needs.size + CPU_OVERRUN <= device->base.info.max_allocation)
        needs.size += CPU_OVERRUN;
    bool mapped;
    int type = choose_type(device, use, needs.memoryTypeBits, &mapped);
    if (type < 0) return cm_fail(CM_FAILED, "%s has no memory for buffers", device->base.info.name);
    // To ask for more than the heap holds is not an error that drivers must report.
    uint32_t heap = device->memory_types.memoryTypes[type].heapIndex;
    if (needs.size > device->memory_types.memoryHeaps[heap].size)
        return cm_fail(CM_OUT_OF_MEMORY, "%s allows no further allocation", device->base.info.name);
    VkMemoryAllocateInfo allocation = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
        .pNext = &(VkMemoryAllocateFlagsInfo){.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                              .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT},
        .allocationSize = needs.size,
        .memoryTypeIndex = (uint32_t)type,
    };
    VkDeviceMemory memory;
    CM_TRY(CM_VULKAN(&device->base, vkAllocateMemory, device->handle, &allocation, NULL, &memory));
    block->handles[1] = (uint64_t)memory;
    CM_TRY(CM_VULKAN(&device->base, vkBindBufferMemory, device->handle, handle, memory, 0));

    VkBufferDeviceAddressInfo address = {.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                         .buffer = handle};
    block->address = vkGetBufferDeviceAddress(device->handle, &address);
    // lavapipe reports success when its mmap fails, and hands out that call's -1.
    if (block->address == 0 || block->address == UINT64_MAX)
        return cm_fail(CM_OUT_OF_MEMORY, "%s ran out of address space", device->base.info.name);
    if (!mapped) return CM_OK;
    return CM_VULKAN(&device->base, vkMapMemory, device->handle, memory, 0, VK_WHOLE_SIZE, 0,
                     (void **)&block->mapped);
}

void cm_vulkan_free(cm_device *device, cm_block *block) {
    vkDestroyBuffer(cm_vulkan_of(device)->handle, cm_buffer_of(block), NULL);
    vkFreeMemory(cm_vulkan_of(device)->handle, (VkDeviceMemory)block->handles[1], NULL);
}
