// From SPIR-V, or the disk cache, to a pipeline.
#include <string.h>
#include <time.h>

#include "gpu/vulkan/vulkan.h"

// On disk: the size of the SPIR-V as a uint64_t, the SPIR-V, and the driver's pipeline cache.
typedef struct {
    const uint32_t *spirv;
    const char *driver_data;
    uint64_t spirv_size;
    size_t driver_size;
} binary;

static void store(const cm_launch *launch, const binary *code, VkPipelineCache cache) {
    VkDevice device = cm_vulkan_of(launch->device)->handle;
    size_t start = sizeof code->spirv_size + code->spirv_size, size = 0;
    if (vkGetPipelineCacheData(device, cache, &size, NULL) != VK_SUCCESS) return;
    char *entry = cm_malloc(start + size);
    if (entry && vkGetPipelineCacheData(device, cache, &size, entry + start) == VK_SUCCESS) {
        memcpy(entry, &code->spirv_size, sizeof code->spirv_size);
        memcpy(entry + sizeof code->spirv_size, code->spirv, code->spirv_size);
        cm_cache_write(launch->device, launch->defines, entry, start + size);
    }
    cm_free(entry);
}

// Runs without the lock, so a failure must not touch the device's state.
static cm_status create_pipeline(const cm_launch *launch, const binary *code,
                                 VkPipeline *out_pipeline) {
    const cm_vulkan *device = cm_vulkan_of(launch->device);
    bool matrices = launch->tier != CM_TIER_PORTABLE;
    if (matrices && device->pins_subgroups &&
        launch->workgroup_size > device->max_subgroups * device->base.info.subgroup_size)
        return cm_fail(CM_COMPILE_FAILED, "%s needs more subgroups than %s allows in a workgroup",
                       launch->file, device->base.info.name);
    VkShaderModuleCreateInfo module = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                       .codeSize = code->spirv_size,
                                       .pCode = code->spirv};
    VkPipelineCacheCreateInfo cached = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                        .initialDataSize = code->driver_size,
                                        .pInitialData = code->driver_data};
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
        .requiredSubgroupSize = (uint32_t)device->base.info.subgroup_size};
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .flags = cm_capture_flags(launch->device),
        .stage.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
        .stage.pNext = matrices && device->pins_subgroups ? &subgroup : NULL,
        .stage.flags = matrices ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT : 0,
        .stage.stage = VK_SHADER_STAGE_COMPUTE_BIT,
        .stage.pName = "main",
        .layout = device->layout,
    };
    CM_TRY(
        CM_VULKAN(NULL, vkCreateShaderModule, device->handle, &module, NULL, &info.stage.module));
    VkPipelineCache cache;
    cm_status status =
        CM_VULKAN(NULL, vkCreatePipelineCache, device->handle, &cached, NULL, &cache);
    if (status == CM_OK) {
        clock_t start = clock();
        status = CM_VULKAN(NULL, vkCreateComputePipelines, device->handle, cache, 1, &info, NULL,
                           out_pipeline);
        if (status == CM_OK &&
            info.flags & VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR)
            status = cm_write_assembly(launch, *out_pipeline,
                                       (double)(clock() - start) / CLOCKS_PER_SEC);
        else if (status == CM_OK && !code->driver_data)
            store(launch, code, cache);
        vkDestroyPipelineCache(device->handle, cache, NULL);
    }
    vkDestroyShaderModule(device->handle, info.stage.module, NULL);
    if (status != CM_FAILED) return status;
    return cm_fail(CM_COMPILE_FAILED, "the driver of %s rejects %s: %s", device->base.info.name,
                   launch->file, cm_error());
}

static cm_status build_from_source(const cm_launch *launch, VkPipeline *out_pipeline) {
    uint32_t *plain, *words;
    size_t count, size;
    CM_TRY(cm_compile(launch, &plain, &count));
    cm_status status = cm_add_float_controls(launch, plain, count, &words, &size);
    cm_free(plain);
    CM_TRY(status);
    binary code = {.spirv = words, .spirv_size = size};
    status = launch->device->mimics ? cm_mimic_kernel(launch, "spv", words, size)
                                    : create_pipeline(launch, &code, out_pipeline);
    cm_free(words);
    return status;
}

cm_status cm_vulkan_build(const cm_launch *launch, cm_pipeline **out_pipeline) {
    VkPipeline pipeline = VK_NULL_HANDLE;
    size_t size = 0;
    uint64_t *entry = cm_cache_read(launch->device, launch->defines, &size);
    cm_status status = CM_FAILED;
    if (entry && size >= sizeof *entry && *entry <= size - sizeof *entry) {
        binary code = {.spirv = (const uint32_t *)(entry + 1),
                       .spirv_size = *entry,
                       .driver_data = (const char *)(entry + 1) + *entry,
                       .driver_size = size - sizeof *entry - *entry};
        status = create_pipeline(launch, &code, &pipeline);
    }
    cm_free(entry);
    if (status != CM_OK) status = build_from_source(launch, &pipeline);
    *out_pipeline = (cm_pipeline *)pipeline;
    return status;
}
