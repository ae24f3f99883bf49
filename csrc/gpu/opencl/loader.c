// Opening OpenCL's loader, and listing its drivers' devices.
#include <stdio.h>

#include "gpu/opencl/opencl.h"

#define DRIVER_LIST "OCL_ICD_FILENAMES"

struct cm_opencl_functions cl;

static bool try_loader(const char *path) {
    void *library = cm_library_open(path);
#define LOOK_UP(name) &&(cl.name = (__typeof__(cl.name))cm_library_function(library, "cl" #name))
    return library CM_OPENCL_FUNCTIONS(LOOK_UP);
}

static cm_status list_platforms(cl_platform_id *out_platforms, cl_uint room, cl_uint *out_count) {
    const char *const *path = cm_opencl_loaders;
    while (*path && !try_loader(*path)) path++;
    if (!*path) return cm_fail(CM_NO_DEVICE, "found no loader of OpenCL 2.0 or later");
    // Some loaders cut this list short in place, which would hide drivers from child processes.
    char *drivers;
    CM_TRY(cm_environment_save(DRIVER_LIST, &drivers));
    cl_int code = cl.GetPlatformIDs(room, out_platforms, out_count);
    if (drivers) cm_environment_restore(DRIVER_LIST, drivers);
    *out_count = code == CL_SUCCESS ? CM_MIN(*out_count, room) : 0;
    return CM_OK;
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

cm_status cm_opencl_find(cm_device **out_devices, int room, int *out_count) {
    cl_platform_id platforms[16];
    cl_uint platform_count = 0;
    CM_TRY(list_platforms(platforms, CM_COUNT(platforms), &platform_count));
    cm_set_error("found no OpenCL driver with a device");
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
