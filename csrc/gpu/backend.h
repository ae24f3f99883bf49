// What the runtime asks of an API. Calls are made with the lock held, unless they say otherwise.
#pragma once

#include "gpu/gpu.h"

enum { CM_BATCHES = 8, CM_BATCH_COMMANDS = 128 };

// One allocation of the driver's.
typedef struct cm_block {
    uint64_t size;
    uint64_t address;   // 0 unless kernels can reach it
    char *mapped;       // NULL unless the host can
    bool is_incoherent; // The host's caches need `synchronize`.
    uint32_t heap;
    uint64_t handles[2];
    struct cm_block *previous, *next;
} cm_block;

// The last two are the host's. Only staging memory may be incoherent.
typedef enum { CM_DEVICE_MEMORY, CM_STAGING_MEMORY, CM_COHERENT_MEMORY } cm_memory_use;

// A compiled kernel.
typedef struct cm_pipeline cm_pipeline;

// The arguments start with the index of the dispatch's first workgroup.
enum { CM_ARGUMENTS_OFFSET = 8 };

typedef struct {
    cm_pipeline *pipeline;
    const unsigned char *arguments;
    size_t arguments_size;
    const cm_access *accesses;
    int access_count;
    uint32_t groups;
    int timer; // its number in the batch, or -1
} cm_dispatch;

typedef struct {
    size_t device_size;

    // Describes at most `room` devices, in records from cm_calloc. CM_NO_DEVICE says why there is
    // none, and leaves nothing running.
    cm_status (*find)(cm_device **out_devices, int room, int *out_count);
    // A failure leaves it closed.
    cm_status (*open)(cm_device *device);
    void (*wait_idle)(const cm_device *device);
    // Its pipelines and blocks are gone by then.
    void (*close)(cm_device *device);

    // The block has its size. After a failure it is freed too.
    cm_status (*allocate)(cm_device *device, cm_memory_use use, cm_block *block);
    void (*free)(cm_device *device, cm_block *block);
    // For incoherent blocks: comes after the host has written a range, or before it reads one. The
    // range's ends are multiples of CM_BUFFER_ALIGNMENT.
    cm_status (*synchronize)(cm_device *device, const cm_block *block, uint64_t offset,
                             uint64_t size, bool has_written);

    // It reads and fills the disk cache. It runs without the lock, and so changes no device.
    cm_status (*build)(const cm_launch *launch, cm_pipeline **out_pipeline);
    void (*destroy)(const cm_device *device, cm_pipeline *pipeline);
    // Only for a device that `counts_spills`.
    int (*count_spills)(const cm_device *device, cm_pipeline *pipeline);

    // These record into the batch of cm_stream_ticket. Commands may overlap, but one that `waits`
    // and all after it follow all before. The first two are NULL where all commands run in order.
    cm_status (*begin_batch)(cm_device *device);
    cm_status (*begin_command)(cm_device *device, bool waits);
    cm_status (*dispatch)(cm_device *device, const cm_dispatch *dispatch);
    cm_status (*copy)(cm_device *device, const cm_block *to, uint64_t to_offset,
                      const cm_block *from, uint64_t from_offset, uint64_t size);
    // Writes a few words that are not needed after the call. It may be NULL.
    void (*update)(cm_device *device, const cm_block *to, uint64_t offset, const uint32_t *words,
                   uint64_t count);
    cm_status (*submit)(cm_device *device);

    // The last ticket whose batch is done.
    cm_status (*poll)(cm_device *device, uint64_t *out_ticket);
    // Until a submitted batch is done, or for about `seconds`. Even with 0 it reports a loss.
    // Blocks.
    cm_status (*wait)(cm_device *device, uint64_t ticket, double seconds);
    // Of a batch that is done. A device without timers leaves the seconds as they are.
    cm_status (*read_timers)(cm_device *device, uint64_t ticket, int count, double *seconds);
} cm_backend;

extern const cm_backend cm_vulkan_backend, cm_opencl_backend;

// Sleeping and waking takes longer than most small results do.
#define CM_SPIN_SECONDS 300e-6
