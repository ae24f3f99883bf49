// Opening OpenCL's loader, and listing its drivers' devices.
#include "gpu/opencl/opencl.h"

#include <CL/cl_icd.h>

#define DRIVER_LIST "OCL_ICD_FILENAMES"
#define DRIVER_FOLDER "OCL_ICD_VENDORS"

struct cm_opencl_functions cl;

static bool has_all_functions(void) {
#define AND_HAS(name) &&cl.name
    return true CM_OPENCL_FUNCTIONS(AND_HAS);
}

static bool try_loader(const char *path) {
    void *library = cm_library_open(path);
    if (!library) return false;
#define LOOK_UP(name) cl.name = (__typeof__(cl.name))cm_library_function(library, "cl" #name);
    CM_OPENCL_FUNCTIONS(LOOK_UP)
    CM_KHRONOS_FUNCTIONS(LOOK_UP)
    return has_all_functions();
}

// NVIDIA's containers have its driver, but often no loader, or no file that tells one of it. A
// single driver needs none: each of its objects starts with the address of its functions.
static bool try_nvidia_alone(cl_platform_id *out_platform) {
    void *library = cm_library_open("libnvidia-opencl.so.1");
    cm_function entry =
        library ? cm_library_function(library, "clGetExtensionFunctionAddress") : NULL;
    __typeof__(cl.GetPlatformIDs) list =
        entry ? ((void *(*)(const char *))entry)("clIcdGetPlatformIDsKHR") : NULL;
    if (!list || list(1, out_platform, NULL) != CL_SUCCESS || !*out_platform) return false;
    const cl_icd_dispatch *functions = *(const cl_icd_dispatch **)*out_platform;
#define TAKE(name) cl.name = functions->cl##name;
    CM_OPENCL_FUNCTIONS(TAKE)
    cl.GetPlatformIDs = list; // A driver may leave that one to the loader.
    return has_all_functions();
}

static cm_status list_platforms(cl_platform_id *out_platforms, cl_uint room, cl_uint *out_count) {
    const char *const *path = cm_opencl_loaders;
    while (*path && !try_loader(*path)) path++;
    // Some loaders cut this list short in place, which would hide drivers from child processes.
    char *drivers, *folder;
    CM_TRY(cm_environment_save(DRIVER_LIST, &drivers));
    if (!*path || cl.GetPlatformIDs(room, out_platforms, out_count) != CL_SUCCESS) *out_count = 0;
    if (drivers) cm_environment_restore(DRIVER_LIST, drivers);
    *out_count = CM_MIN(*out_count, room);
    if (*out_count > 0) return CM_OK;

    CM_TRY(cm_environment_save(DRIVER_FOLDER, &folder));
    bool are_chosen = folder;
    cm_free(folder);
    *out_count = !are_chosen && try_nvidia_alone(out_platforms);
    if (*out_count > 0) return CM_OK;
    if (!*path) return cm_fail(CM_NO_DEVICE, "found no loader of OpenCL 2.0 or later");
    return cm_fail(CM_NO_DEVICE, "found no OpenCL driver%s",
                   are_chosen ? " in " DRIVER_FOLDER : "");
}

static cm_status add_device(cl_platform_id platform, cl_device_id id, cm_device **out_device) {
    cm_opencl *device = cm_calloc(1, sizeof *device);
    if (!device) return cm_no_host_memory();
    device->id = id;
    cm_status status = cm_opencl_inspect(device, platform);
    if (status == CM_OK)
        *out_device = &device->base;
    else
        cm_free(device);
    return status;
}

static cm_status list_devices(cm_device **out_devices, int room, int *out_count) {
    cl_platform_id platforms[16] = {0};
    cl_uint platform_count = 0;
    CM_TRY(list_platforms(platforms, CM_COUNT(platforms), &platform_count));
    cm_set_error("found no OpenCL device");
    for (cl_uint i = 0; i < platform_count; i++) {
        cl_device_id ids[CM_MAX_DEVICES];
        cl_uint count = 0;
        if (cl.GetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, CM_COUNT(ids), ids, &count)) continue;
        for (cl_uint k = 0; k < CM_MIN(count, CM_MAX_DEVICES) && *out_count < room; k++) {
            cm_status status = add_device(platforms[i], ids[k], &out_devices[*out_count]);
            if (status == CM_OUT_OF_MEMORY) return status;
            *out_count += status == CM_OK;
        }
    }
    return *out_count > 0 ? CM_OK : CM_NO_DEVICE;
}

// As PoCL starts, its LLVM takes over most signals, and would swallow a program's SIGUSR1.
cm_status cm_opencl_find(cm_device **out_devices, int room, int *out_count) {
    cm_signals_save();
    cm_status status = list_devices(out_devices, room, out_count);
    cm_signals_restore();
    return status;
}
