// What the files of the Vulkan back end share.
#pragma once

#include "gpu/internal.h"
#include "gpu/vulkan/loader.h"

typedef struct cm_vulkan cm_vulkan;

static inline cm_vulkan *cm_vulkan_of(const cm_device *device) {
    return (cm_vulkan *)device;
}

// ---- instance.c ----

extern VkInstance cm_instance;

// For the functions of extensions, which loader.h leaves out.
#define CM_INSTANCE_FUNCTION(name) ((PFN_##name)vkGetInstanceProcAddr(cm_instance, #name))

bool cm_has_extension(const VkExtensionProperties *list, uint32_t count, const char *name);

cm_status cm_vulkan_find(cm_device **out_devices, int room, int *out_count);

// ---- features.c ----

// The structures that vkCreateDevice takes. They point to one another, so this must not move.
typedef struct {
    VkPhysicalDeviceFeatures2 core;
    VkPhysicalDeviceVulkan11Features v11;
    VkPhysicalDeviceVulkan12Features v12;
    VkPhysicalDeviceVulkan13Features v13;
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR coopmat;
    VkPhysicalDeviceCooperativeMatrix2FeaturesNV coopmat2;
    VkPhysicalDeviceCooperativeVectorFeaturesNV coopvec;
    VkPhysicalDeviceShaderReplicatedCompositesFeaturesEXT replicated;
    VkPhysicalDeviceShaderBfloat16FeaturesKHR bfloat16;
    VkPhysicalDeviceShaderAtomicFloatFeaturesEXT float_atomics;
    VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR assembly;
    const char *extensions[16];
    uint32_t extension_count;
} cm_features;

typedef struct {
    VkPhysicalDeviceProperties2 core;
    VkPhysicalDeviceVulkan11Properties v11;
    VkPhysicalDeviceVulkan12Properties v12;
    VkPhysicalDeviceVulkan13Properties v13;
    VkPhysicalDeviceCooperativeMatrix2PropertiesNV coopmat2;
    VkPhysicalDeviceCooperativeVectorPropertiesNV coopvec;
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia_units;
    VkPhysicalDeviceShaderCoreProperties2AMD amd_units;
} cm_properties;

// Fills in everything that is known before the device is opened. CM_NO_DEVICE says why it falls
// short of the baseline.
cm_status cm_device_inspect(cm_vulkan *device);

// ---- matrix_shapes.c ----

// Adds the shapes of one scope, a workgroup's or a subgroup's, to the device's description.
void cm_list_matrix_shapes(cm_vulkan *device, bool workgroup);

// Takes the result of a query for products, and warns if it failed.
bool cm_was_listed(VkResult result);

// Declares `list` and `count`, and fills them with the driver's products, whose structure is
// Vk<name>. There are none if the query fails.
#define CM_LIST_PRODUCTS(device, name, type)                                                       \
    Vk##name list[256] = {0};                                                                      \
    uint32_t count = CM_COUNT(list);                                                               \
    for (uint32_t i = 0; i < count; i++) list[i].sType = VK_STRUCTURE_TYPE_##type;                 \
    PFN_vkGetPhysicalDevice##name query = CM_INSTANCE_FUNCTION(vkGetPhysicalDevice##name);         \
    if (!query || !cm_was_listed(query((device)->physical, &count, list))) count = 0

// ---- assembly.c ----

// What a pipeline must be made with, for the next two.
VkPipelineCreateFlags cm_capture_flags(const cm_device *device);
int cm_vulkan_count_spills(const cm_device *device, cm_pipeline *pipeline);
// For a pipeline that was made in so many seconds. Needs no lock.
cm_status cm_write_assembly(const cm_launch *launch, VkPipeline pipeline, double seconds);

// ---- vectors.c ----

// Adds the coopvec tier to the description of a device that has it.
void cm_describe_vectors(cm_vulkan *device, const cm_properties *all);

// ---- mimic.c ----

// These stand in for the driver's answers.
void cm_mimic_features(cm_features *all);
void cm_mimic_properties(cm_properties *all);
void cm_mimic_shapes(cm_device_info *info, bool workgroup);

// ---- float_controls.c ----

// Unless asked, a driver may assume that there is no NaN, flush denormals and round as it likes.
typedef enum { CM_KEEP_NAN, CM_KEEP_DENORMALS, CM_ROUND_TO_EVEN, CM_FLOAT_MODES } cm_float_mode;

// A copy of a module of `count` words, with the device's modes. The caller frees it.
cm_status cm_add_float_controls(const cm_launch *launch, const uint32_t *words, size_t count,
                                uint32_t **out_words, size_t *out_size);

// ---- backend.c ----

typedef struct {
    VkCommandPool pool;
    VkCommandBuffer primary, singles[CM_BATCH_COMMANDS]; // the latter for reverse.c
    VkCommandBuffer commands;                            // where the next command goes
    VkQueryPool timestamps;
} cm_batch;

struct cm_vulkan {
    cm_device base;
    VkPhysicalDevice physical;
    VkDriverId driver;
    uint8_t luid[VK_LUID_SIZE]; // Windows' name for the GPU, or zeros
    cm_features features;
    VkPhysicalDeviceMemoryProperties memory_types;
    uint32_t queue_family, timestamp_bits;
    double timestamp_seconds;
    bool pins_subgroups;
    int64_t max_subgroups;                 // in a workgroup whose subgroup size is pinned
    unsigned float_widths[CM_FLOAT_MODES]; // the sum of those that get each mode
    bool has_safe_metal;                   // see float_controls.c

    VkDevice handle;
    VkPipelineLayout layout;
    VkQueue queue;
    VkSemaphore timeline; // It takes a batch's ticket when that is done.
    cm_batch batches[CM_BATCHES];
    VkPipeline bound;
    bool skips_barriers; // see reverse.c
    int singles_run;     // how many of the batch's commands have been moved into `primary`
};

// Turns a Vulkan result into a status, and remembers a lost device. `device` may be NULL.
cm_status cm_vulkan_status(cm_device *device, VkResult result, const char *call);
#define CM_VULKAN(device, function, ...)                                                           \
    (cm_planned_status(device, #function)                                                          \
         ?: cm_vulkan_status(device, function(__VA_ARGS__), #function))

// ---- memory.c ----

// Lists the device's memory types, and sets its total.
void cm_describe_memory(cm_vulkan *device);

cm_status cm_vulkan_allocate(cm_device *device, cm_memory_use use, cm_block *block);
void cm_vulkan_free(cm_device *device, cm_block *block);
cm_status cm_vulkan_synchronize(cm_device *device, const cm_block *block, uint64_t offset,
                                uint64_t size, bool has_written);

static inline VkBuffer cm_buffer_of(const cm_block *block) {
    return (VkBuffer)block->handles[0];
}

// ---- pipeline.c ----

cm_status cm_vulkan_build(const cm_launch *launch, cm_pipeline **out_pipeline);

// ---- reverse.c ----

// Points the batch's `commands` at a buffer for one command.
cm_status cm_reverse_begin(cm_vulkan *device, cm_batch *batch);
// Moves those begun since the last call into the batch, last first.
void cm_reverse_flush(cm_vulkan *device, cm_batch *batch);
