// What the files of csrc/gpu share. The threading rules of gpu.h hold here too.
#pragma once

#include "gpu/backend.h"
#include "gpu/platform.h"
#include "gpu/program.h"

// ---- devices.c ----

extern cm_config cm_settings;

// ---- blocks.c ----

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
    uint64_t writes;
    int references;
    bool small;
    cm_buffer *before, *after;            // its neighbours in the block
    cm_buffer *previous_free, *next_free; // the others of its size class
    uint64_t capture;                     // a placeholder's serial number, and its own
    int number;

    uint64_t serial; // 0 until someone asks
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

// The calling thread must have a capture.
cm_status cm_placeholder_create(cm_device *device, uint64_t size, cm_buffer **out_buffer);

// ---- stream.c ----

// Commands are recorded into a ring of batches, whose tickets count from 1.
enum { CM_MAX_HAZARDS = 48 };

typedef struct {
    int count;
    struct {
        cm_timing timing;
        bool continues; // a further piece of the launch before it
    } items[CM_BATCH_COMMANDS];
} cm_timers;

typedef struct {
    uint64_t submitted, completed;
    cm_timers timers[CM_BATCHES];

    // The most cost that one batch may hold. It grows to `full_budget` as batches prove quick.
    double budget, full_budget;
    struct {
        double start, cost; // in seconds, when its recording began
    } batches[CM_BATCHES];

    bool recording;
    int command_count;
    double cost;
    bool reverses; // see vulkan/reverse.c

    // Addresses, not buffers, so that reused memory is ordered too.
    int hazard_count;
    struct {
        uint64_t start, end;
        bool writes;
    } hazards[CM_MAX_HAZARDS]; // what was touched since the last barrier
} cm_stream;

void cm_stream_start(cm_device *device);

// Makes room for one command, after whatever it conflicts with. Blocks, but the caller must not
// until it has recorded the command and called cm_stream_end.
cm_status cm_stream_begin(cm_device *device, const cm_access *accesses, int count, double cost);
cm_status cm_stream_end(cm_device *device);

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

// ---- timing.c ----

bool cm_profiling(void);
// The number of a timer in the open batch, for the next command.
int cm_timing_add(cm_device *device, cm_timing timing, bool continues);
// Moves a finished batch's times into the device's profile.
cm_status cm_timing_collect(cm_device *device, uint64_t ticket);

// ---- transfer.c ----

typedef struct cm_staging cm_staging;
void cm_staging_trim(cm_device *device);

// ---- cache.c ----

// For a device that mimics another: writes the kernel's defines and code to two files. Needs no
// lock.
cm_status cm_mimic_kernel(const cm_launch *launch, const char *suffix, const void *code,
                          size_t size);

// ---- debug.c ----

// Fails for an unknown switch, and for one without a value.
cm_status cm_check_debug_options(const char *text);
// The features and limits that vulkan/mimic.c takes as switches, each after a space.
extern const char cm_mimicked_facts[];

// ---- arguments.c ----

// Fails unless the SPIR-V's push constants have the sizes and offsets of the launch's arguments.
cm_status cm_check_arguments(const cm_launch *launch, const uint32_t *words, size_t count);

// ---- compiler.c ----

// The launch's kernel as SPIR-V of `*out_count` words, for the caller to free. Needs no lock.
cm_status cm_compile(const cm_launch *launch, uint32_t **out_words, size_t *out_count);
// The same for cm_preprocess.
cm_status cm_expand_macros(const char *text, char **out_text);

// ---- pipeline.c ----

// Blocks.
cm_status cm_pipeline_build(const cm_launch *launch, cm_pipeline **out_pipeline);

typedef struct {
    cm_launch launch;
    cm_pipeline *pipeline;
    bool is_built;
} cm_build;

// Builds kernels of one device on all cores, and tells no reason for those that fail. Blocks.
void cm_pipelines_build(cm_build *builds, int count);

// For the end of the process. Returns once no other thread is inside a compiler.
void cm_wait_for_builds(void);

// ---- kernels.c ----

typedef struct cm_kernel {
    cm_pipeline *pipeline;
    uint64_t hash, last_use;
    int users; // launches in progress and programs, which keep it from being evicted
    struct cm_kernel *next;
    size_t key_size;
    char key[];
} cm_kernel;

enum { CM_KERNEL_BUCKETS = 1024 };

typedef struct {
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

// Adds the defines that follow from the arguments. cm_command_prepare does so itself.
void cm_finish_defines(cm_launch *launch);

// Both block. The second may overwrite the arguments, and add an access.
cm_status cm_command_prepare(cm_launch *launch, int64_t groups, double cost,
                             cm_command *out_command);
cm_status cm_command_run(cm_command *command, unsigned char *arguments, cm_access *accesses);

// ---- checks.c ----

// Further threads share the records.
enum { CM_CHECK_RECORDS = 64 };

typedef struct {
    cm_block records;
    cm_block remote; // where kernels report if they cannot reach `records`, which then mirrors it
    bool is_stale;
    uint64_t serial;                    // of the latest check
    uint64_t tickets[CM_CHECK_RECORDS]; // of the last launch that may report to each
} cm_checks;

cm_status cm_checks_create(cm_device *device);
// Ends the open batch with what the host needs to see its reports.
cm_status cm_checks_publish(cm_device *device);
uint64_t cm_check_record_address(const cm_device *device);
// Waits for the ticket, and takes a failure from the record of this thread or those. Blocks.
cm_status cm_checks_await(cm_device *device, uint64_t ticket, uint64_t threads);
// The first comes before a command, and blocks. The second comes while its batch is open.
cm_status cm_checks_guard(const cm_command *command, const cm_access *accesses);
void cm_checks_note(const cm_command *command, const cm_access *accesses);
void cm_note_filled(cm_buffer *buffer);

// ---- device.c ----

// A back end's own record of a device starts with this.
struct cm_device {
    cm_device_info info;
    const cm_backend *backend;
    uint64_t identity;      // a hash of the hardware and the driver's version
    unsigned char uuid[16]; // the same through both APIs, or zeros
    bool is_preferred;      // to the same GPU through the other API
    bool mimics;            // see vulkan/mimic.c
    bool may_split_fma;     // into a product and a sum, each of which is rounded
    char feature_defines[1024];

    bool is_open;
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

// Marks it as lost, and fails. `device` may be NULL.
cm_status cm_lose_device(cm_device *device, const char *call);
// CM_OK, unless a test has planned for this call of the driver to fail.
cm_status cm_planned_status(cm_device *device, const char *call);

// Whether a debug option, or `minimal`, hides a feature.
bool cm_is_hidden(const char *option);
const char *cm_vendor_name(uint32_t pci_id);
// Ends the description of its limits and arithmetic. `note` is what else kernels depend on.
void cm_finish_description(cm_device *device, bool rounds_float16, const char *note);

// ---- recovery.c ----

// These drop the lock and take it again. In between, the device's objects and mappings stay.
void *cm_visit_begin(cm_device *device);
void cm_visit_end(cm_device *device, void *token);
