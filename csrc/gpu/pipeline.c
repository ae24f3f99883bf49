// Building a pipeline, from the disk cache or else from its source, while other threads run.
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "gpu/internal.h"

// On disk: the size of the SPIR-V as a uint64_t, the SPIR-V, and the driver's pipeline cache.
typedef struct {
    const uint32_t *spirv;
    const char *driver_data;
    uint64_t spirv_size;
    size_t driver_size;
} binary;

static void store(const cm_launch *launch, const binary *code, VkPipelineCache cache) {
    VkDevice device = launch->device->handle;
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
    const cm_device *device = launch->device;
    bool matrices = launch->tier != CM_TIER_PORTABLE;
    if (matrices && device->pins_subgroups &&
        launch->workgroup_size > device->max_subgroups * device->info.subgroup_size)
        return cm_fail(CM_COMPILE_FAILED, "%s needs more subgroups than %s allows in a workgroup",
                       launch->file, device->info.name);
    VkShaderModuleCreateInfo module = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                       .codeSize = code->spirv_size,
                                       .pCode = code->spirv};
    VkPipelineCacheCreateInfo cached = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                        .initialDataSize = code->driver_size,
                                        .pInitialData = code->driver_data};
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
        .requiredSubgroupSize = (uint32_t)device->info.subgroup_size};
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
        .stage.pNext = matrices && device->pins_subgroups ? &subgroup : NULL,
        .stage.flags = matrices ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT : 0,
        .stage.stage = VK_SHADER_STAGE_COMPUTE_BIT,
        .stage.pName = "main",
        .layout = device->kernels.layout,
    };
    CM_TRY(
        CM_VULKAN(NULL, vkCreateShaderModule, device->handle, &module, NULL, &info.stage.module));
    VkPipelineCache cache;
    cm_status status =
        CM_VULKAN(NULL, vkCreatePipelineCache, device->handle, &cached, NULL, &cache);
    if (status == CM_OK) {
        status = CM_VULKAN(NULL, vkCreateComputePipelines, device->handle, cache, 1, &info, NULL,
                           out_pipeline);
        if (status == CM_OK && !code->driver_data) store(launch, code, cache);
        vkDestroyPipelineCache(device->handle, cache, NULL);
    }
    vkDestroyShaderModule(device->handle, info.stage.module, NULL);
    if (status != CM_FAILED) return status;
    return cm_fail(CM_COMPILE_FAILED, "the driver of %s rejects %s: %s", device->info.name,
                   launch->file, cm_error());
}

static cm_status build_from_source(const cm_launch *launch, VkPipeline *out_pipeline) {
    const cm_device *device = launch->device;
    char preamble[CM_MAX_DEFINES_SIZE + sizeof device->feature_defines + 128];
    bool broken = cm_debug_option("broken_tier", -1) == launch->tier;
    snprintf(preamble, sizeof preamble, "%s%s%s\n", broken ? "#define main broken\n" : "",
             device->feature_defines, launch->defines);
    uint32_t *words;
    size_t size;
    CM_TRY(cm_compile(launch, preamble, &words, &size));
    binary code = {.spirv = words, .spirv_size = size};
    cm_status status = device->mimics ? cm_mimic_pipeline(launch, words, size, out_pipeline)
                                      : create_pipeline(launch, &code, out_pipeline);
    cm_free(words);
    return status;
}

static cm_status build(const cm_launch *launch, VkPipeline *out_pipeline) {
    size_t size = 0;
    uint64_t *entry = cm_cache_read(launch->device, launch->defines, &size);
    cm_status status = CM_FAILED;
    if (entry && size >= sizeof *entry && *entry <= size - sizeof *entry) {
        binary code = {.spirv = (const uint32_t *)(entry + 1),
                       .spirv_size = *entry,
                       .driver_data = (const char *)(entry + 1) + *entry,
                       .driver_size = size - sizeof *entry - *entry};
        status = create_pipeline(launch, &code, out_pipeline);
    }
    cm_free(entry);
    return status == CM_OK ? CM_OK : build_from_source(launch, out_pipeline);
}

static atomic_int builds_in_progress;

void cm_wait_for_builds(void) {
    while (builds_in_progress > 0) cm_sleep_briefly();
}

typedef struct {
    const char *text;
    char **out_text;
} expansion;

static cm_status run_expansion(void *context) {
    const expansion *job = context;
    return cm_expand_macros(job->text, job->out_text);
}

cm_status cm_preprocess(const char *text, char **out_text) {
    builds_in_progress++;
    void *token = cm_settings.host.unlock();
    cm_status status = cm_call_on_large_stack(run_expansion, &(expansion){text, out_text});
    builds_in_progress--;
    cm_settings.host.lock(token);
    return status;
}

typedef struct {
    const cm_launch *launch;
    VkPipeline *out_pipeline;
} request;

static cm_status run_build(void *context) {
    const request *job = context;
    return build(job->launch, job->out_pipeline);
}

static cm_status build_unlocked(request *job) {
    cm_device *device = job->launch->device;
    builds_in_progress++;
    void *token = cm_visit_begin(device);
    // Compilers recurse as deeply as a user's text nests.
    cm_status status =
        job->launch->source ? cm_call_on_large_stack(run_build, job) : run_build(job);
    builds_in_progress--;
    cm_visit_end(device, token);
    return status == CM_DEVICE_LOST ? cm_vulkan_status(device, VK_ERROR_DEVICE_LOST, "a build")
                                    : status;
}

cm_status cm_pipeline_build(const cm_launch *launch, VkPipeline *out_pipeline) {
    // Let the device work during the compilation.
    if (!launch->device->stream.reverses) CM_TRY(cm_stream_submit(launch->device));
    request job = {launch, out_pipeline};
    cm_status status = build_unlocked(&job);
    if (status != CM_OUT_OF_MEMORY) return status;
    // A pipeline takes the device's memory too, all of which the pool may hold idle.
    CM_TRY(cm_device_trim(launch->device));
    return build_unlocked(&job);
}
