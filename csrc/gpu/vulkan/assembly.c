// What the driver made of a kernel. With the debug option dry_run=1 that goes to the cache's
// folder: a line of "name: value" for each of its statistics, an empty line, and the assembly.
#include <stdio.h>
#include <string.h>

#include "gpu/vulkan/vulkan.h"

enum { MOST_STATISTICS = 64, MOST_FORMS = 16, LINE_SIZE = VK_MAX_DESCRIPTION_SIZE + 32 };

VkPipelineCreateFlags cm_capture_flags(const cm_device *device) {
    if (!device->info.counts_spills) return 0;
    return VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR |
           (device->info.runs_nothing ? VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR
                                      : 0);
}

static uint32_t read_statistics(VkDevice device, VkPipeline pipeline,
                                VkPipelineExecutableStatisticKHR all[MOST_STATISTICS]) {
    VkPipelineExecutableInfoKHR kernel = {.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
                                          .pipeline = pipeline};
    uint32_t count = MOST_STATISTICS;
    for (uint32_t i = 0; i < count; i++)
        all[i] = (VkPipelineExecutableStatisticKHR){
            .sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR};
    VkResult result =
        CM_INSTANCE_FUNCTION(vkGetPipelineExecutableStatisticsKHR)(device, &kernel, &count, all);
    return result < VK_SUCCESS ? 0 : count;
}

int cm_vulkan_count_spills(const cm_device *device, cm_pipeline *pipeline) {
    // RADV's name for them, ANV's new and old ones, and NVK's.
    static const char *const names[] = {"Spilled VGPRs", "Spills", "Spill Count",
                                        "Spills to memory"};
    VkPipelineExecutableStatisticKHR all[MOST_STATISTICS];
    uint32_t count = read_statistics(cm_vulkan_of(device)->handle, (VkPipeline)pipeline, all);
    for (uint32_t i = 0; i < count; i++)
        for (int j = 0; j < CM_COUNT(names); j++)
            if (strcmp(all[i].name, names[j]) == 0) return (int)all[i].value.u64;
    return 0;
}

static size_t print_statistics(VkDevice device, VkPipeline pipeline, char *text) {
    VkPipelineExecutableStatisticKHR all[MOST_STATISTICS];
    uint32_t count = read_statistics(device, pipeline, all);
    size_t size = 0;
    for (uint32_t i = 0; i < count; i++)
        if (all[i].format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR)
            size += (size_t)snprintf(text + size, LINE_SIZE, "%s: %llu\n", all[i].name,
                                     (unsigned long long)all[i].value.u64);
    return size;
}

cm_status cm_write_assembly(const cm_launch *launch, VkPipeline pipeline, double seconds) {
    VkDevice device = cm_vulkan_of(launch->device)->handle;
    VkPipelineExecutableInfoKHR kernel = {.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
                                          .pipeline = pipeline};
    VkPipelineExecutableInternalRepresentationKHR forms[MOST_FORMS] = {0};
    uint32_t count = MOST_FORMS;
    for (uint32_t i = 0; i < count; i++)
        forms[i].sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INTERNAL_REPRESENTATION_KHR;
    PFN_vkGetPipelineExecutableInternalRepresentationsKHR read =
        CM_INSTANCE_FUNCTION(vkGetPipelineExecutableInternalRepresentationsKHR);
    read(device, &kernel, &count, forms);
    // The assembly is the last form, and that call gave its size.
    VkPipelineExecutableInternalRepresentationKHR *last = &forms[count ? count - 1 : 0];
    char *text = cm_calloc((size_t)(MOST_STATISTICS + 1) * LINE_SIZE + last->dataSize, 1);
    if (!text) return cm_no_host_memory();
    size_t size = print_statistics(device, pipeline, text);
    size += (size_t)snprintf(text + size, LINE_SIZE, "seconds: %.3f\n\n", seconds);
    last->pData = text + size;
    read(device, &kernel, &count, forms);
    cm_status status = cm_mimic_kernel(launch, "asm", text, size + last->dataSize);
    cm_free(text);
    return status;
}
