// Showing a missing barrier on any device. A GPU may overlap the commands between two barriers,
// but seldom does so harmfully, and lavapipe never. With the debug option reverse=1 each has a
// command buffer of its own, and they run last to first. no_barriers=1 shows that this can fail.
#include "gpu/vulkan/vulkan.h"

cm_status cm_reverse_begin(cm_vulkan *device, cm_batch *batch) {
    const cm_stream *stream = &device->base.stream;
    VkCommandBuffer *single = &batch->singles[stream->command_count];
    if (!*single) {
        VkCommandBufferAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                            .commandPool = batch->pool,
                                            .level = VK_COMMAND_BUFFER_LEVEL_SECONDARY,
                                            .commandBufferCount = 1};
        VkCommandBuffer made;
        CM_TRY(CM_VULKAN(&device->base, vkAllocateCommandBuffers, device->handle, &info, &made));
        *single = made;
    }
    VkCommandBufferBeginInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
        .pInheritanceInfo = &(VkCommandBufferInheritanceInfo){
            .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_INHERITANCE_INFO}};
    CM_TRY(CM_VULKAN(&device->base, vkBeginCommandBuffer, *single, &info));
    device->bound = VK_NULL_HANDLE;
    batch->commands = *single;
    return CM_OK;
}

void cm_reverse_flush(cm_vulkan *device, cm_batch *batch) {
    const cm_stream *stream = &device->base.stream;
    for (int i = stream->command_count - 1; i >= device->singles_run; i--) {
        if (vkEndCommandBuffer(batch->singles[i]) == VK_SUCCESS)
            vkCmdExecuteCommands(batch->primary, 1, &batch->singles[i]);
        else
            device->base.lost = true; // as when a whole batch is dropped
    }
    device->singles_run = stream->command_count;
    batch->commands = batch->primary;
}
