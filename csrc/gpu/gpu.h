// Devices, memory and kernel launches. No type of Vulkan's or OpenCL's appears here.
//
// Threads: every call is made under one lock that the host owns (Python's GIL). A call marked
// "blocks" drops that lock while it waits, compiles or copies, so other calls can run meanwhile;
// it touches no shared state until it has the lock again.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "gpu/dtype.h"
#include "gpu/status.h"

// ---- Start-up ----

typedef enum {
    CM_TIER_PORTABLE,
    CM_TIER_COOPMAT,
    CM_TIER_COOPMAT2,
    CM_TIER_COOPVEC,
    CM_TIER_WARPGROUP
} cm_tier;
enum { CM_MOST_REGISTERS = 256 };
enum { CM_TIER_COUNT = CM_TIER_WARPGROUP + 1, CM_MAX_DEVICES = 64, CM_MAX_MATRIX_SHAPES = 64 };
extern const char *const cm_tier_names[CM_TIER_COUNT];

typedef enum { CM_VULKAN_API, CM_OPENCL_API } cm_api;
enum { CM_API_COUNT = CM_OPENCL_API + 1 };
extern const char *const cm_api_names[CM_API_COUNT];

typedef struct {
    void *(*unlock)(void);
    void (*lock)(void *token);
    bool (*interrupted)(void); // asked during waits, with the lock held
} cm_host;

// The strings are copied, and may be empty.
typedef struct {
    cm_host host;
    const char *fallback_loader; // used when the system has no loader, or too old a one
    const char *compiler;        // the paths of glslang's two libraries
    const char *compiler_limits;
    const char *cache_dir;
    const char *cpu_driver; // a driver manifest to add to the system's
    const char *debug;      // "name=integer,...": see cm_debug_option
    unsigned apis;          // a bit for each to start
    bool validate;
    cm_tier max_tier;      // extensions above it are not even queried
    uint64_t memory_limit; // bytes a device, or 0
} cm_config;

typedef struct cm_device cm_device;

// Lists the usable devices of all APIs, without opening any. They live until the process ends.
// After CM_NO_DEVICE it may be called again.
cm_status cm_find_devices(const cm_config *config, cm_device *out_devices[CM_MAX_DEVICES],
                          int *out_count);

// Why the API gave no device, or else an empty text.
const char *cm_api_problem(cm_api api);

// For the end of the process, once no other thread can take the lock. Waits for compilations and
// submitted work, so that neither outlives its libraries.
void cm_shut_down(void);

// A switch for the tests. Each must be in the table of debug.c.
int64_t cm_debug_option(const char *name, int64_t fallback);

// Warnings and validation messages wait in a queue, because the host cannot run inside a driver.
// `level` is a literal. These two calls need no lock.
void cm_post_message(const char *level, const char *format, ...) CM_PRINTF(2);
// Returns the oldest message, for the caller to free, or NULL.
char *cm_take_message(const char **out_level);

// ---- Devices ----

typedef enum { CM_DISCRETE, CM_INTEGRATED, CM_VIRTUAL, CM_OTHER, CM_CPU } cm_device_kind;

// A is m x k and B is k x n.
typedef struct {
    int m, n, k;
    cm_dtype operand, accumulator;
    int workgroup_size; // 0 for a subgroup's matrix; else any multiple of m, n and k will do
} cm_matrix_shape;

typedef struct {
    // The two APIs' devices for one GPU are twins.
    int number;      // its place in cm_find_devices' list
    int index;       // the rank of its hardware, from the best, which twins share
    bool is_default; // unless its twin is
    char label[24];  // what users call it: the index, after "api:" unless it is the default
    cm_api api;
    int generation; // how many devices with this number were lost before it
    char name[256], driver[520];
    const char *vendor;
    cm_device_kind kind;
    char api_version[32];
    unsigned tiers; // a bit for each advertised tier; whether it works is for the caller to test

    bool float16, int8, int64, float64; // arithmetic
    bool storage8, storage16;           // loads and stores of that many bits
    bool float_atomics;                 // atomic additions to float32 in buffers

    bool shuffles;      // a subgroup's threads can exchange values
    bool counts_spills; // see cm_launch_compile
    bool spills_early;  // in a kernel that needs nearly all of its registers
    bool runs_nothing;  // it only compiles kernels, for the tests
    bool data_centre;   // its matrix units are many times faster than its plain arithmetic

    int subgroup_size; // exact on the matrix tiers
    int registers;     // of 32 bits, that a thread can count on before its compiler spills
    int max_workgroup_size;
    int max_shared_memory;
    int reserved_shared_memory; // taken from the above by workgroup-scope matrices
    int max_push_constants;
    int compute_units; // an estimate where the driver does not tell
    uint32_t max_workgroups;
    uint64_t max_allocation, total_memory;

    int matrix_shape_count;
    cm_matrix_shape matrix_shapes[CM_MAX_MATRIX_SHAPES];
} cm_device_info;

const cm_device_info *cm_device_describe(const cm_device *device);

// Every call below needs an open device. Opening it again does nothing.
cm_status cm_device_open(cm_device *device);

// Fails after a fork, and for good once the device is lost, as does every call that needs the
// driver.
cm_status cm_device_usable(const cm_device *device);
bool cm_device_is_lost(const cm_device *device);

// Gives a lost device's memory back, and makes one for the same hardware that is not yet open. The
// old one's buffers and programs must still be released. Blocks.
cm_status cm_device_replace(cm_device *device, cm_device **out_successor);

// Blocks until all work recorded so far is done.
cm_status cm_device_synchronize(cm_device *device);

// How many batches of work the driver has been given.
uint64_t cm_device_submissions(const cm_device *device);

enum { CM_VECTOR_ALIGNMENT = 64 }; // of a matrix for the coopvec tier, in bytes

// Where the driver's inferencing-optimal layout has each element of a float16 matrix up to
// 128 x 128, and its length in elements, the rest of which are zeros. With that, any kernel can
// write the layout. CM_FAILED if it is more than a reordering.
cm_status cm_find_vector_layout(const cm_device *device, int rows, int columns, int32_t *out_places,
                                int *out_length);

// ---- Memory ----

typedef struct cm_buffer cm_buffer;

// A buffer takes a multiple of this, all of which may be read. Its address is a multiple of 128.
enum { CM_BUFFER_ALIGNMENT = 256 };

// The contents are undefined, and the caller holds one reference. Fails with CM_OUT_OF_MEMORY
// only after giving unused memory back to the driver and trying once more. Blocks.
cm_status cm_buffer_create(cm_device *device, uint64_t size, cm_buffer **out_buffer);

void cm_buffer_retain(cm_buffer *buffer);
// Unlike its address, no later buffer has it.
uint64_t cm_buffer_serial(cm_buffer *buffer);
// Grows with each recorded command that writes the buffer.
uint64_t cm_buffer_writes(const cm_buffer *buffer);

// Work already recorded still sees the memory; later work may reuse it. Accepts NULL.
void cm_buffer_release(cm_buffer *buffer);

// Fills the start of a new buffer. `data` is not needed after the call. Blocks.
cm_status cm_buffer_upload(cm_buffer *buffer, const void *data, uint64_t size);

// Blocks until the work that writes the buffer is done.
cm_status cm_buffer_download(cm_buffer *buffer, uint64_t offset, void *out_data, uint64_t size);

// Fills the start of a new buffer from another, if the host can do so without waiting.
bool cm_buffer_copy_on_host(cm_buffer *to, const cm_buffer *from, int64_t offset, int size);

typedef struct {
    uint64_t in_use, reserved;
} cm_memory_usage;

cm_memory_usage cm_device_memory(const cm_device *device);

// The most bytes that have been in use since the last call.
uint64_t cm_device_take_peak(cm_device *device);

// Gives unused memory back to the driver. Blocks.
cm_status cm_device_trim(cm_device *device);

// ---- Kernels ----

enum { CM_MAX_DEFINES_SIZE = 8192, CM_MAX_ARGUMENTS_SIZE = 4096, CM_MAX_ACCESSES = 32 };

typedef struct {
    cm_buffer *buffer;
    bool writes;
    int position; // of its address in the arguments
} cm_access;

// What the runtime does with a launch besides recording it. Positions are in the arguments, and 0
// stands for none.
typedef struct {
    int record;                                // the position of cm_pass_check_record's address
    uint32_t vouches;                          // a bit for each access from cm_pass_checked
    int late_position, late_size, late_offset; // see cm_pass_late
} cm_marks;

// One run of a kernel, built up by the calls below. The file and the defines select the kernel,
// which is compiled on first use. A launch that outgrows its arrays fails when it is run.
typedef struct {
    cm_device *device;
    const char *file, *name;
    const char *source; // see cm_define_source
    cm_tier tier;
    bool overflowed;
    int workgroup_size, access_count, argument_count;
    size_t defines_size, arguments_size;
    cm_marks marks;
    cm_access accesses[CM_MAX_ACCESSES];
    char defines[CM_MAX_DEFINES_SIZE];
    unsigned char arguments[CM_MAX_ARGUMENTS_SIZE];
    uint8_t argument_sizes[CM_MAX_ARGUMENTS_SIZE / 4]; // read only when the kernel is compiled
} cm_launch;

// `file` is a path in shaders/ and `name` is what a profile shows. Both must stay valid for good.
void cm_launch_begin(cm_launch *launch, cm_device *device, const char *file, const char *name,
                     cm_tier tier, int workgroup_size);

void cm_define(cm_launch *launch, const char *name, int value);
void cm_define_text(cm_launch *launch, const char *name, const char *text);
// Adds " entry(a,b,...)" to the last define, which the shader expands as a list. Each 's' in
// `types` takes a string and each 'i' an int.
void cm_define_entry(cm_launch *launch, const char *entry, const char *types, ...);

// Gives the shader a text of any length, which it includes as "source". Only `digest` goes into the
// kernel's key, so it must tell this text from all others. The text must outlive the launch.
void cm_define_source(cm_launch *launch, const char *text, const char *digest);

// These append the next member of the shader's `Arguments`, at its natural alignment. A vector is
// one member, and a struct or an array is its items. Compiling fails if sizes or offsets differ.
void cm_pass_u32(cm_launch *launch, uint32_t value);
void cm_pass_u64(cm_launch *launch, uint64_t value);
// The stream orders kernels by the buffers that they were given. NULL passes a null address.
void cm_pass_input(cm_launch *launch, cm_buffer *buffer, int64_t byte_offset);
void cm_pass_output(cm_launch *launch, cm_buffer *buffer, int64_t byte_offset);

// Words that a program's run replaces with its own late values from `offset` on, unless that is -1.
void cm_pass_late(cm_launch *launch, const void *words, int size, int offset);

// The cost of work, in plain floating-point operations. It bounds the length of a submission.
#define CM_COST_OF_BYTE 16.0
#define CM_COST_OF_MATRIX_FLOP 0.125

// Records `groups` independent workgroups, in as many pieces as the device's limits and the cost
// ask for, and returns before they run. Blocks to compile, and when far ahead of the device.
cm_status cm_launch_run(cm_launch *launch, int64_t groups, double cost);

// Only builds the kernel, during a capture too. The launch cannot be run afterwards. Blocks.
// `out_spills`, the registers that it spills, must be NULL unless the device `counts_spills`.
cm_status cm_launch_compile(cm_launch *launch, int *out_spills);

// The text of a file of shaders/, or NULL. It needs no device.
const char *cm_shader_text(const char *path);

// Runs GLSL's preprocessor alone, once devices have been found. The caller frees the result.
// Blocks.
cm_status cm_preprocess(const char *text, char **out_text);

// ---- Checks ----
//
// A kernel that finds bad input reports it in its thread's record (shaders/core/checks.glsl).
// CM_CHECK_FAILED then ends that thread's next download, or any thread's download of a result.
// Buffers from before a check are safe from it: a launch that would write into one from data
// that depends on a checked buffer waits for the verdict first.

typedef struct {
    uint32_t kind, detail; // kind 0 for none
    int64_t value, limit;
} cm_failed_check;

// Appends the record's address.
void cm_pass_check_record(cm_launch *launch);
// As cm_pass_input, for a buffer that is right only if this launch reports nothing.
void cm_pass_checked(cm_launch *launch, cm_buffer *buffer, int64_t byte_offset);

// Waits for this thread's checks. It also fails for those behind `read`, which is NULL or has been
// waited for. Blocks.
cm_status cm_raise_failed_checks(cm_device *device, const cm_buffer *read);
// What this thread's last CM_CHECK_FAILED was about.
const cm_failed_check *cm_last_failed_check(void);

// ---- Profiles ----

typedef struct {
    const char *name;
    cm_tier tier;
    double seconds;
} cm_timing;

typedef struct {
    cm_timing *timings;
    size_t count, capacity;
    int compiled;
} cm_profile;

// While this is on, kernels on every device run one at a time between timestamps.
void cm_set_profiling(bool enabled);

// Hands over what was timed since the last call; the caller frees `timings`. The device may be
// closed. Blocks.
cm_status cm_device_take_profile(cm_device *device, cm_profile *out_profile);

// ---- The disk cache ----

// For keys and checksums; not cryptographic.
uint64_t cm_hash(const void *data, size_t size, uint64_t seed);

// Entries belong to one device, driver version and set of shaders. A missing or damaged entry
// gives NULL, and a failed write false. The caller frees the data. Neither needs the lock.
void *cm_cache_read(const cm_device *device, const char *key, size_t *out_size);
bool cm_cache_write(const cm_device *device, const char *key, const void *data, size_t size);

// Excludes all other threads and processes that share the cache, until cm_file_unlock. CM_FAILED
// if the folder is read-only, or after waiting so long. Blocks.
cm_status cm_cache_lock(double seconds, intptr_t *out_lock);
