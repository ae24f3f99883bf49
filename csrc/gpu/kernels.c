// Pipelines, kept in memory and on disk under the text of their defines.
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "gpu/internal.h"

enum { MAX_KERNELS = 2048 };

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

static cm_kernel *find(const cm_launch *launch, uint64_t hash) {
    cm_kernel *kernel = launch->device->kernels.buckets[hash % CM_KERNEL_BUCKETS];
    while (kernel && !(kernel->hash == hash && kernel->key_size == launch->defines_size &&
                       memcmp(kernel->key, launch->defines, kernel->key_size) == 0))
        kernel = kernel->next;
    return kernel;
}

static bool evict_oldest(cm_device *device) {
    cm_kernel **oldest = NULL;
    for (int i = 0; i < CM_KERNEL_BUCKETS; i++)
        for (cm_kernel **link = &device->kernels.buckets[i]; *link; link = &(*link)->next)
            if (!(*link)->users && (!oldest || (*link)->last_use < (*oldest)->last_use))
                oldest = link;
    if (!oldest || (*oldest)->last_use > device->stream.completed) return false;
    cm_kernel *kernel = *oldest;
    *oldest = kernel->next;
    vkDestroyPipeline(device->handle, kernel->pipeline, NULL);
    cm_free(kernel);
    device->kernels.count--;
    return true;
}

void cm_kernels_destroy(cm_device *device) {
    for (int i = 0; i < CM_KERNEL_BUCKETS; i++) {
        for (cm_kernel **link = &device->kernels.buckets[i]; *link;) {
            cm_kernel *kernel = *link;
            if (kernel->pipeline) vkDestroyPipeline(device->handle, kernel->pipeline, NULL);
            kernel->pipeline = VK_NULL_HANDLE;
            if (kernel->users) {
                link = &kernel->next;
            } else {
                *link = kernel->next;
                cm_free(kernel);
            }
        }
    }
}

static atomic_int builds_in_progress;

void cm_wait_for_builds(void) {
    while (builds_in_progress > 0) cm_sleep_briefly();
}

cm_status cm_preprocess(const char *text, char **out_text) {
    builds_in_progress++;
    void *token = cm_settings.host.unlock();
    cm_status status = cm_expand_macros(text, out_text);
    builds_in_progress--;
    cm_settings.host.lock(token);
    return status;
}

static cm_status build_unlocked(const cm_launch *launch, VkPipeline *out_pipeline) {
    builds_in_progress++;
    void *token = cm_visit_begin(launch->device);
    cm_status status = build(launch, out_pipeline);
    builds_in_progress--;
    cm_visit_end(launch->device, token);
    launch->device->lost |= status == CM_DEVICE_LOST;
    return status;
}

cm_status cm_kernel_get(const cm_launch *launch, cm_kernel **out_kernel) {
    cm_device *device = launch->device;
    uint64_t hash = cm_hash(launch->defines, launch->defines_size, 0);
    *out_kernel = find(launch, hash);
    if (*out_kernel) return CM_OK;

    // Let the device work during the compilation.
    CM_TRY(cm_stream_submit(device));
    VkPipeline pipeline;
    cm_status status = build_unlocked(launch, &pipeline);
    // A pipeline takes the device's memory too, all of which the pool may hold idle.
    if (status == CM_OUT_OF_MEMORY)
        status = cm_device_trim(device) ?: build_unlocked(launch, &pipeline);
    CM_TRY(status);

    // Another thread may have built the same kernel meanwhile.
    *out_kernel = find(launch, hash);
    cm_kernel *kernel = *out_kernel ? NULL : cm_malloc(sizeof *kernel + launch->defines_size);
    if (!kernel) {
        vkDestroyPipeline(device->handle, pipeline, NULL);
        return *out_kernel ? CM_OK : cm_no_host_memory();
    }
    int64_t limit = cm_debug_option("max_kernels", MAX_KERNELS);
    while (device->kernels.count >= limit && evict_oldest(device)) {
    }

    cm_kernel **bucket = &device->kernels.buckets[hash % CM_KERNEL_BUCKETS];
    *kernel = (cm_kernel){
        .pipeline = pipeline, .hash = hash, .next = *bucket, .key_size = launch->defines_size};
    memcpy(kernel->key, launch->defines, launch->defines_size);
    *out_kernel = *bucket = kernel;
    device->kernels.count++;
    device->profile.compiled += cm_profiling();
    return CM_OK;
}
