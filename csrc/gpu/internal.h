// What the files of csrc/gpu share. The threading rules of gpu.h hold here too.
#pragma once

#include "gpu/gpu.h"
#include "gpu/loader.h"
#include "gpu/platform.h"
#include "gpu/program.h"

// ---- instance.c ----

extern cm_config cm_settings;
extern VkInstance cm_instance;

// For the functions of extensions, which loader.h leaves out.
#define CM_INSTANCE_FUNCTION(name) ((PFN_##name)vkGetInstanceProcAddr(cm_instance, #name))

bool cm_has_extension(const VkExtensionProperties *list, uint32_t count, const char *name);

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
    const char *extensions[8];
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
cm_status cm_device_inspect(cm_device *device);

// ---- matrix_shapes.c ----

// Adds the shapes of one scope, a workgroup's or a subgroup's, to the device's description.
void cm_list_matrix_shapes(cm_device *device, bool workgroup);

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

// ---- vectors.c ----

// Adds the coopvec tier to the description of a device that has it.
void cm_describe_vectors(cm_device *device, const cm_properties *all);

// ---- mimic.c ----

// These stand in for the driver's answers.
void cm_mimic_features(cm_features *all);
void cm_mimic_properties(cm_properties *all);
void cm_mimic_shapes(cm_device_info *info, bool workgroup);

// Writes the kernel's defines and SPIR-V to two files, and gives a null pipeline. Needs no lock.
cm_status cm_mimic_pipeline(const cm_launch *launch, const uint32_t *spirv, size_t size,
                            VkPipeline *out_pipeline);

// ---- memory.c ----

// One driver allocation, wholly covered by one VkBuffer.
typedef struct cm_block {
    VkDeviceMemory memory;
    VkBuffer handle;
    uint64_t address, size;
    char *mapped; // NULL unless the host can reach it
    struct cm_block *previous, *next;
} cm_block;

typedef enum { CM_DEVICE_MEMORY, CM_STAGING_MEMORY } cm_memory_use;

// The device lists its blocks, so one must not move. Destroying it again does nothing.
cm_status cm_block_create(cm_device *device, cm_memory_use use, uint64_t size, cm_block *out_block);
void cm_block_destroy(cm_device *device, cm_block *block);
void cm_blocks_destroy(cm_device *device);

// ---- pool.c ----

// The checks that a buffer's values depend on.
typedef struct {
    uint64_t serial, ticket; // of the latest; serial 0 if they are known to have passed
    uint64_t threads;        // a bit for each record that they report to
} cm_taint;

// A range of a block: a buffer while it has references, and free space otherwise. Without a block
// it is a placeholder.
struct cm_buffer {
    cm_device *device;
    cm_block *block;
    uint64_t offset, size;
    uint64_t last_use; // the ticket of the last batch that touched this memory, for any owner
    int references;
    bool small;
    cm_buffer *before, *after;            // its neighbours in the block
    cm_buffer *previous_free, *next_free; // the others of its size class
    uint64_t capture;                     // a placeholder's serial number, and its own
    int number;

    cm_taint taint;
    uint64_t filled;        // the device's latest check when it was first written, or 0 until then
    uint64_t traced_writes; // how many traced launches and expressions have written it
    int slot;               // in the program that last looked for it
    uint64_t bound, bound_written; // the last alias test that met it so
};

static inline uint64_t cm_buffer_address(const cm_buffer *buffer) {
    return buffer->block ? buffer->block->address + buffer->offset : 0;
}

typedef struct {
    cm_buffer *free[2][64]; // by `small`, then by the logarithm of the size
    cm_memory_usage usage;
    uint64_t peak;
} cm_pool;

void cm_release_idle_blocks(cm_device *device);

// ---- capture.c ----

bool cm_is_aside(void);
// The calling thread must have a capture.
cm_status cm_placeholder_create(cm_device *device, uint64_t size, cm_buffer **out_buffer);

// ---- stream.c ----

// Commands are recorded into a ring of batches. A batch's ticket is the value that the timeline
// semaphore takes when it is done.
enum { CM_BATCHES = 8, CM_BATCH_COMMANDS = 128, CM_MAX_HAZARDS = 48 };

typedef struct {
    VkCommandPool pool;
    VkCommandBuffer primary, singles[CM_BATCH_COMMANDS]; // the latter for reverse.c
    VkCommandBuffer commands;                            // where the next command goes
    VkQueryPool timestamps;
    uint32_t timed_count;
    struct {
        cm_timing timing;
        bool continues; // a further piece of the launch before it
    } timed[CM_BATCH_COMMANDS];
} cm_batch;

typedef struct {
    VkQueue queue;
    VkSemaphore timeline;
    uint64_t submitted, completed;
    cm_batch batches[CM_BATCHES];
    double budget; // the most cost that one batch may hold

    bool recording;
    int command_count;
    double cost;
    VkPipeline bound;

    bool reverses, skips_barriers; // see reverse.c
    int singles_run; // how many of the batch's commands have been moved into `primary`

    // Addresses, not buffers, so that reused memory is ordered too.
    int hazard_count;
    struct {
        uint64_t start, end;
        bool writes;
    } hazards[CM_MAX_HAZARDS]; // what was touched since the last barrier
} cm_stream;

cm_status cm_stream_create(cm_device *device);
void cm_stream_destroy(cm_device *device);

// Makes room for one command, after whatever it conflicts with. Blocks, but the caller must not
// until it has recorded the command and called cm_stream_end.
cm_status cm_stream_begin(cm_device *device, const cm_access *accesses, int count, double cost,
                          cm_batch **out_batch);
cm_status cm_stream_end(cm_device *device);

// Orders everything recorded after it behind everything before.
void cm_stream_barrier(cm_device *device, cm_batch *batch);

// Submits what has been recorded, unless the device has enough to go on with.
cm_status cm_stream_feed(cm_device *device);
cm_status cm_stream_submit(cm_device *device);
// Brings `completed` up to date.
cm_status cm_stream_poll(cm_device *device);
// Submits the ticket's batch if need be. Blocks.
cm_status cm_stream_wait(cm_device *device, uint64_t ticket);

static inline uint64_t cm_stream_ticket(const cm_stream *stream) {
    return stream->submitted + 1;
}

// ---- reverse.c ----

// Points the batch's `commands` at a buffer for one command.
cm_status cm_reverse_begin(cm_device *device, cm_batch *batch);
// Moves those begun since the last call into the batch, last first.
void cm_reverse_flush(cm_device *device, cm_batch *batch);

// ---- timing.c ----

bool cm_profiling(void);
cm_status cm_timing_start(cm_device *device, cm_batch *batch, cm_timing timing, bool continues);
void cm_timing_stop(cm_device *device, cm_batch *batch);
// Moves a finished batch's times into the device's profile.
cm_status cm_timing_collect(cm_device *device, cm_batch *batch);

// ---- transfer.c ----

typedef struct cm_staging cm_staging;
void cm_staging_trim(cm_device *device);

// ---- float_controls.c ----

// Unless asked, a driver may assume that there is no NaN, flush denormals and round as it likes.
typedef enum { CM_KEEP_NAN, CM_KEEP_DENORMALS, CM_ROUND_TO_EVEN, CM_FLOAT_MODES } cm_float_mode;

// A copy of a module of `count` words, with the device's modes. The caller frees it.
cm_status cm_add_float_controls(const cm_launch *launch, const uint32_t *words, size_t count,
                                uint32_t **out_words, size_t *out_size);

// ---- compiler.c ----

// Compiles the launch's file after `preamble`. The caller frees the words. Needs no lock.
cm_status cm_compile(const cm_launch *launch, const char *preamble, uint32_t **out_words,
                     size_t *out_size);
// The same for cm_preprocess.
cm_status cm_expand_macros(const char *text, char **out_text);

// ---- pipeline.c ----

// Blocks.
cm_status cm_pipeline_build(const cm_launch *launch, VkPipeline *out_pipeline);

// Returns once no other thread is inside a compiler.
void cm_wait_for_builds(void);

// ---- kernels.c ----

typedef struct cm_kernel {
    VkPipeline pipeline;
    uint64_t hash, last_use;
    int users; // launches in progress and programs, which keep it from being evicted
    struct cm_kernel *next;
    size_t key_size;
    char key[];
} cm_kernel;

enum { CM_KERNEL_BUCKETS = 1024 };

typedef struct {
    VkPipelineLayout layout;
    int count;
    cm_kernel *buckets[CM_KERNEL_BUCKETS];
} cm_kernels;

// Finds or builds the launch's kernel. Blocks.
cm_status cm_kernel_get(const cm_launch *launch, cm_kernel **out_kernel);

// Destroys the pipelines of an idle device, and frees the kernels that no program holds.
void cm_kernels_destroy(cm_device *device);

// ---- launch.c ----

// A launch whose kernel is compiled, without its arguments and accesses.
typedef struct {
    cm_device *device;
    cm_kernel *kernel;
    cm_timing timing;
    int access_count;
    size_t arguments_size;
    int64_t groups;
    double cost;
    cm_marks marks;
    bool more_follow; // at once, so the batch should stay open
} cm_command;

// Both block. The second may overwrite the arguments, and add an access.
cm_status cm_command_prepare(cm_launch *launch, int64_t groups, double cost,
                             cm_command *out_command);
cm_status cm_command_run(cm_command *command, unsigned char *arguments, cm_access *accesses);

// ---- checks.c ----

// Further threads share the records.
enum { CM_CHECK_RECORDS = 64 };

typedef struct {
    cm_block records;
    uint64_t serial;                    // of the latest check
    uint64_t tickets[CM_CHECK_RECORDS]; // of the last launch that may report to each
} cm_checks;

cm_status cm_checks_create(cm_device *device);
uint64_t cm_check_record_address(const cm_device *device);
// Waits for the ticket, and takes a failure from the record of this thread or those. Blocks.
cm_status cm_checks_await(cm_device *device, uint64_t ticket, uint64_t threads);
// The first comes before a command, and blocks. The second comes while its batch is open.
cm_status cm_checks_guard(const cm_command *command, const cm_access *accesses);
void cm_checks_note(const cm_command *command, const cm_access *accesses);
void cm_note_filled(cm_buffer *buffer);

// ---- device.c ----

struct cm_device {
    cm_device_info info;
    VkPhysicalDevice physical;
    cm_features features;
    VkPhysicalDeviceMemoryProperties memory_types;
    uint64_t identity; // a hash of the hardware and the driver's version
    uint32_t queue_family, timestamp_bits;
    double timestamp_seconds;
    bool pins_subgroups;
    int64_t max_subgroups; // in a workgroup whose subgroup size is pinned
    bool mimics;           // see mimic.c
    char feature_defines[1024];
    unsigned float_widths[CM_FLOAT_MODES]; // for each mode, those of 16 | 32 | 64 that get it

    VkDevice handle; // null until it is opened, and once it is replaced
    bool lost;
    cm_device *successor;
    int visitors; // see cm_visit_begin
    cm_block *blocks;
    uint32_t block_count, max_blocks;
    cm_pool pool;
    cm_stream stream;
    cm_staging *staging;
    cm_checks checks;
    cm_kernels kernels;
    cm_profile profile;
};

// Turns a Vulkan result into a status, and remembers a lost device. `device` may be NULL.
cm_status cm_vulkan_status(cm_device *device, VkResult result, const char *call);
// CM_OK, unless a test has planned for this call to fail.
cm_status cm_planned_status(cm_device *device, const char *call);
#define CM_VULKAN(device, function, ...)                                                           \
    (cm_planned_status(device, #function)                                                          \
         ?: cm_vulkan_status(device, function(__VA_ARGS__), #function))

// ---- recovery.c ----

// These drop the lock and take it again. In between, the device's objects and mappings stay.
void *cm_visit_begin(cm_device *device);
void cm_visit_end(cm_device *device, void *token);
