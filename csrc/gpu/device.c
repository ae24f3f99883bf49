// Opening a device, and noticing when it is gone.
#include "gpu/internal.h"

const cm_device_info *cm_device_describe(const cm_device *device) {
    return &device->info;
}

cm_status cm_device_usable(const cm_device *device) {
    if (cm_forked())
        return cm_fail(CM_FAILED,
                       "this process was forked after coopml started Vulkan, whose drivers do not "
                       "survive a fork. Start workers with multiprocessing's 'spawn' method");
    if (device->lost)
        return cm_fail(CM_DEVICE_LOST,
                       "%s was lost, with its arrays: its driver crashed or reset. New arrays, and "
                       "coopml.get_device(), open it again",
                       device->info.name);
    return CM_OK;
}

cm_status cm_vulkan_status(cm_device *device, VkResult result, const char *call) {
    if (result >= VK_SUCCESS) return CM_OK;
    if (result == VK_ERROR_DEVICE_LOST) {
        if (!device) return cm_fail(CM_DEVICE_LOST, "%s found the device lost", call);
        device->lost = true;
        return cm_device_usable(device);
    }
    if (result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY ||
        result == VK_ERROR_TOO_MANY_OBJECTS || result == VK_ERROR_MEMORY_MAP_FAILED)
        return cm_fail(CM_OUT_OF_MEMORY, "%s ran out of memory", call);
    return cm_fail(CM_FAILED, "%s failed with VkResult %d", call, result);
}

cm_status cm_planned_status(cm_device *device, const char *call) {
    if (device && cm_fault_strikes(CM_FAULT_LOSS))
        return cm_vulkan_status(device, VK_ERROR_DEVICE_LOST, call);
    if (!cm_fault_strikes(CM_FAULT_DRIVER)) return CM_OK;
    return cm_vulkan_status(device, VK_ERROR_OUT_OF_DEVICE_MEMORY, call);
}

static cm_status create_layout(cm_device *device) {
    VkPipelineLayoutCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
        .pushConstantRangeCount = 1,
        .pPushConstantRanges =
            &(VkPushConstantRange){.stageFlags = VK_SHADER_STAGE_COMPUTE_BIT,
                                   .size = (uint32_t)device->info.max_push_constants},
    };
    return CM_VULKAN(device, vkCreatePipelineLayout, device->handle, &info, NULL,
                     &device->kernels.layout);
}

// The limits that no planner needs to know.
static void read_runtime_limits(cm_device *device) {
    VkPhysicalDeviceSubgroupSizeControlProperties subgroups = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                       .pNext = device->pins_subgroups ? &subgroups : NULL};
    vkGetPhysicalDeviceProperties2(device->physical, &all);
    device->max_subgroups =
        cm_debug_option("max_subgroups", subgroups.maxComputeWorkgroupSubgroups);
    device->max_blocks =
        (uint32_t)cm_debug_option("max_blocks", all.properties.limits.maxMemoryAllocationCount);
}

cm_status cm_device_open(cm_device *device) {
    CM_TRY(cm_device_usable(device));
    if (device->handle) return CM_OK;

    VkDeviceCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .pNext = &device->features.core,
        .queueCreateInfoCount = 1,
        .pQueueCreateInfos =
            &(VkDeviceQueueCreateInfo){.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                       .queueFamilyIndex = device->queue_family,
                                       .queueCount = 1,
                                       .pQueuePriorities = &(float){1}},
        .enabledExtensionCount = device->features.extension_count,
        .ppEnabledExtensionNames = device->features.extensions,
    };
    VkDevice handle;
    cm_status status = CM_VULKAN(NULL, vkCreateDevice, device->physical, &info, NULL, &handle);
    if (status != CM_OK)
        return cm_fail(status, "cannot open %s: %s", device->info.name, cm_error());

    read_runtime_limits(device);
    device->handle = handle;
    status = cm_stream_create(device);
    if (status == CM_OK) status = cm_checks_create(device);
    if (status == CM_OK) status = create_layout(device);
    if (status != CM_OK) {
        cm_blocks_destroy(device);
        cm_stream_destroy(device);
        vkDestroyDevice(handle, NULL);
        device->handle = VK_NULL_HANDLE;
    }
    return status;
}

cm_status cm_device_synchronize(cm_device *device) {
    if (!device->handle && !device->lost) return CM_OK;
    return cm_stream_wait(device, device->stream.submitted + device->stream.recording);
}

uint64_t cm_device_submissions(const cm_device *device) {
    return device->stream.submitted;
}
