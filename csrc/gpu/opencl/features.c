// What an OpenCL device can do.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/opencl/khronos.h"
#include "gpu/opencl/opencl.h"

// 0 if the driver does not know the question. No answer here is more than a number of 64 bits.
static uint64_t ask(const cm_opencl *device, cl_device_info question) {
    uint64_t answer = 0;
    return cl.GetDeviceInfo(device->id, question, sizeof answer, &answer, NULL) ? 0 : answer;
}

static void describe_identity(cm_opencl *device, cl_platform_id platform) {
    cm_device_info *info = &device->base.info;
    char maker[256] = "", version[256] = "";
    cl.GetDeviceInfo(device->id, CL_DEVICE_NAME, sizeof info->name - 1, info->name, NULL);
    cl.GetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof maker - 1, maker, NULL);
    cl.GetDeviceInfo(device->id, CL_DRIVER_VERSION, sizeof version - 1, version, NULL);
    snprintf(info->driver, sizeof info->driver, "%s %s", maker, version);
    device->writes_maps =
        strtol(version, NULL, 10) >= 555; // Older ones take strides in other units.
    cl.GetDeviceInfo(device->id, CL_DEVICE_VERSION, sizeof version - 1, version, NULL);
    sscanf(version, "OpenCL %31s", info->api_version);
    cl.GetDeviceInfo(device->id, CL_DEVICE_UUID_KHR, CL_UUID_SIZE_KHR, device->base.uuid, NULL);
    info->vendor = cm_vendor_name((uint32_t)ask(device, CL_DEVICE_VENDOR_ID));

    uint64_t type = ask(device, CL_DEVICE_TYPE);
    info->kind = type & CL_DEVICE_TYPE_CPU                    ? CM_CPU
                 : !(type & CL_DEVICE_TYPE_GPU)               ? CM_OTHER
                 : ask(device, CL_DEVICE_HOST_UNIFIED_MEMORY) ? CM_INTEGRATED
                                                              : CM_DISCRETE;
    device->base.identity = cm_hash(info->driver, strlen(info->driver),
                                    cm_hash(info->name, strlen(info->name), CM_OPENCL_API));
    // Other drivers for NVIDIA's GPUs answer these too, but take no PTX.
    if (strstr(maker, "NVIDIA"))
        device->architecture = (int)(10 * ask(device, CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV) +
                                     ask(device, CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV));
}

static void describe_limits(cm_opencl *device) {
    cm_device_info *info = &device->base.info;
    bool minimal = cm_debug_option("minimal", 0);
    info->subgroup_size = device->architecture || device->stands_in ? 32 : 1;
    info->max_workgroup_size =
        minimal ? 128 : (int)CM_MIN(ask(device, CL_DEVICE_MAX_WORK_GROUP_SIZE), 1024);
    info->max_shared_memory =
        minimal ? 16384 : (int)CM_MIN(ask(device, CL_DEVICE_LOCAL_MEM_SIZE), 65536);
    info->max_push_constants = CM_OPENCL_ARGUMENTS_SIZE;
    // Some drivers count a launch's threads in 32 bits.
    info->max_workgroups = UINT32_MAX / 1024;
    info->compute_units = (int)ask(device, CL_DEVICE_MAX_COMPUTE_UNITS);
    info->data_centre =
        device->architecture >= 70 && device->architecture % 10 == 0 && device->architecture < 110;
    info->total_memory = ask(device, CL_DEVICE_GLOBAL_MEM_SIZE);
    info->max_allocation = ask(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    device->base.max_blocks = UINT32_MAX;
}

static void describe_arithmetic(cm_opencl *device) {
    cm_device_info *info = &device->base.info;
    info->float16 = !cm_is_hidden("no_float16"); // as float32, where the driver has none
    info->int8 = !cm_is_hidden("no_small_integers");
    info->int64 = !cm_is_hidden("no_int64");
    info->float64 = ask(device, CL_DEVICE_DOUBLE_FP_CONFIG) && !cm_is_hidden("no_float64");
    info->storage8 = info->storage16 = !cm_is_hidden("no_small_storage");
    info->float_atomics = device->architecture && !cm_is_hidden("no_float_atomics");
    char note[32];
    snprintf(note, sizeof note, "#define ARCHITECTURE %d", device->architecture);
    cm_finish_description(&device->base, info->float16, note);
}

// The shapes of shaders/opencl/fragments.cl. Turing has only those of float16. Float16 accumulators
// are only ever converted and stored.
static void describe_tiers(cm_opencl *device) {
    static const cm_matrix_shape shapes[] = {
        {.m = 16, .n = 16, .k = 16, .operand = CM_FLOAT16, .accumulator = CM_FLOAT32},
        {.m = 16, .n = 16, .k = 16, .operand = CM_FLOAT16, .accumulator = CM_FLOAT16},
        {.m = 16, .n = 16, .k = 16, .operand = CM_BFLOAT16, .accumulator = CM_FLOAT32},
        {.m = 16, .n = 16, .k = 32, .operand = CM_INT8, .accumulator = CM_INT32},
    };
    cm_device_info *info = &device->base.info;
    info->tiers = 1U << CM_TIER_PORTABLE;
    if ((device->architecture < 75 && !device->stands_in) || !info->float16 || !info->storage16 ||
        cm_settings.max_tier < CM_TIER_COOPMAT)
        return;
    info->tiers |= 1U << CM_TIER_COOPMAT;
    info->shuffles = true;
    info->spills_early = device->architecture;
    info->matrix_shape_count = device->architecture == 75 ? 2 : CM_COUNT(shapes);
    memcpy(info->matrix_shapes, shapes, sizeof shapes);
    if (device->architecture == 90 && device->writes_maps &&
        cm_settings.max_tier >= CM_TIER_WARPGROUP && info->int64)
        info->tiers |= 1U << CM_TIER_WARPGROUP;
    // It wins the geometric mean of the benchmark there. No other GPU has been measured.
    device->base.is_preferred = info->tiers >> CM_TIER_WARPGROUP & 1;
}

// With the debug option mimic, its kernels are written for NVIDIA's `architecture`, and not run.
static void mimic(cm_opencl *device) {
    device->base.mimics = device->base.info.runs_nothing = true;
    device->base.info.kind = CM_DISCRETE;
    device->base.info.vendor = "NVIDIA";
    device->writes_maps = true;
    device->architecture = (int)cm_debug_option("architecture", 90);
}

cm_status cm_opencl_inspect(cm_opencl *device, cl_platform_id platform) {
    describe_identity(device, platform);
    uint64_t sharing = ask(device, CL_DEVICE_SVM_CAPABILITIES);
    if (!(sharing & CL_DEVICE_SVM_COARSE_GRAIN_BUFFER) ||
        ask(device, CL_DEVICE_ADDRESS_BITS) != 64 || !ask(device, CL_DEVICE_COMPILER_AVAILABLE))
        return cm_fail(CM_NO_DEVICE,
                       "%s lacks OpenCL's shared virtual memory, 64-bit addresses or a compiler",
                       device->base.info.name);
    // Older ones ignore choose_method in shaders/opencl/prelude.cl.
    const char *driver = device->base.info.driver, pocl[] = "Portable Computing Language ";
    if (strncmp(driver, pocl, strlen(pocl)) == 0 && strtol(driver + strlen(pocl), NULL, 10) < 7 &&
        device->base.info.kind == CM_CPU)
        return cm_fail(CM_NO_DEVICE, "%s miscomputes some kernels; PoCL 7 works", driver);
    device->shares_memory = sharing & CL_DEVICE_SVM_FINE_GRAIN_BUFFER &&
                            device->base.info.kind == CM_CPU && !cm_debug_option("staging", 0);
    device->stands_in = cm_debug_option("stand_in", 0);
    if (cm_debug_option("mimic", 0)) mimic(device);
    describe_limits(device);
    if (device->base.mimics) {
        device->base.info.max_shared_memory = 48 << 10;
        device->base.info.compute_units = 132;
    }
    describe_arithmetic(device);
    describe_tiers(device);
    cm_khronos_describe(device, platform);
    return CM_OK;
}
