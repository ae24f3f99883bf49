// What the files of the OpenCL back end share.
#pragma once

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <CL/cl_ext.h>

#include "gpu/internal.h"

// ---- loader.c ----

// clang-format off
#define CM_OPENCL_FUNCTIONS(X)                                                                     \
    X(GetPlatformIDs) X(GetPlatformInfo) X(GetDeviceIDs) X(GetDeviceInfo) X(CreateContext)         \
    X(ReleaseContext) X(CreateCommandQueueWithProperties) X(ReleaseCommandQueue) X(Flush)          \
    X(Finish) X(SVMAlloc) X(SVMFree) X(CreateBuffer) X(ReleaseMemObject) X(EnqueueMapBuffer)       \
    X(EnqueueUnmapMemObject) X(EnqueueSVMMemcpy) X(CreateProgramWithSource)                        \
    X(CreateProgramWithBinary) X(BuildProgram) X(GetProgramInfo) X(GetProgramBuildInfo)            \
    X(ReleaseProgram) X(CreateKernel) X(ReleaseKernel) X(SetKernelArg) X(SetKernelExecInfo)        \
    X(EnqueueNDRangeKernel) X(EnqueueMarkerWithWaitList) X(EnqueueBarrierWithWaitList)             \
    X(GetEventInfo) X(GetEventProfilingInfo) X(RetainEvent) X(ReleaseEvent)
// Only khronos.c calls these, and they may be NULL.
#define CM_KHRONOS_FUNCTIONS(X)                                                                    \
    X(GetExtensionFunctionAddressForPlatform) X(CreateProgramWithIL) X(CompileProgram)             \
    X(LinkProgram) X(GetKernelSubGroupInfo)
// clang-format on

// The loader's functions: cl.Flush is clFlush.
extern struct cm_opencl_functions {
#define CM_DECLARE(name) __typeof__(cl##name) *(name);
    CM_OPENCL_FUNCTIONS(CM_DECLARE)
    CM_KHRONOS_FUNCTIONS(CM_DECLARE)
#undef CM_DECLARE
} cl;

cm_status cm_opencl_find(cm_device **out_devices, int room, int *out_count);

// ---- backend.c ----

typedef struct {
    cm_device base;
    cl_device_id id;
    int architecture;   // NVIDIA's compute capability, such as 86, or 0
    bool writes_maps;   // its driver is recent enough for shaders/opencl/hopper.cl
    bool shares_memory; // the host reads and writes its blocks directly
    bool stands_in;     // see shaders/opencl/stand_in.cl
    bool is_khronos;    // its matrices are those of khronos.h

    cl_context context;
    cl_command_queue queues[2]; // The second keeps times, which would slow the first down.
    bool is_timing;             // which of them has the latest command
    cl_command_queue mapper;    // for pinned memory, whose mapping must not wait for kernels
    cl_event ends[CM_BATCHES], timers[CM_BATCHES][CM_BATCH_COMMANDS];
    uint64_t freed_blocks;
} cm_opencl;

static inline cm_opencl *cm_opencl_of(const cm_device *device) {
    return (cm_opencl *)device;
}

// With a device, which must be open and needs the lock, a failure may turn out to be its loss.
cm_status cm_opencl_status(cm_device *device, cl_int code, const char *call);
#define CM_OPENCL(device, name, ...)                                                               \
    (cm_planned_status(device, "cl" #name)                                                         \
         ?: cm_opencl_status(device, cl.name(__VA_ARGS__), "cl" #name))
// The same for a call that returns an object, and takes the place for its code last.
#define CM_OPENCL_MAKE(device, object, name, ...)                                                  \
    __extension__({                                                                                \
        cl_int made = CL_SUCCESS;                                                                  \
        cm_planned_status(device, "cl" #name)                                                      \
            ?: ((object) = cl.name(__VA_ARGS__, &made),                                            \
                cm_opencl_status(device, made, "cl" #name));                                       \
    })

// ---- features.c ----

// Every kernel takes this many bytes, as its one argument.
enum { CM_OPENCL_ARGUMENTS_SIZE = 512 };

// CM_NO_DEVICE says why it falls short of the baseline.
cm_status cm_opencl_inspect(cm_opencl *device, cl_platform_id platform);

// ---- pipeline.c ----

struct cm_pipeline {
    cl_kernel kernel;
    size_t threads;
    // The blocks that the kernel has been told of, and `freed_blocks` at that time.
    int block_count;
    void *blocks[CM_MAX_ACCESSES + 1];
    uint64_t freed_blocks;
};

cm_status cm_opencl_build(const cm_launch *launch, cm_pipeline **out_pipeline);
// Adds the program's log to the error, and returns CM_COMPILE_FAILED.
cm_status cm_opencl_reject(const cm_launch *launch, cl_program program);
