// Asking a driver for its cooperative matrices, and linking a kernel with them.
#include "gpu/opencl/khronos.h"

#include <stdio.h>
#include <string.h>

// From the extension's working draft. OpenCL's headers do not have these yet.
enum { SUB_GROUP_VARIANTS = 0x1079, POINTER_ALIGNMENT = 0x107A, STRIDE_MULTIPLE = 0x107B };
enum { COMPONENT_FP16, COMPONENT_FP32 };

typedef struct {
    cl_uint m, n, k, a_type, b_type, c_type, result_type, saturates;
} variant;

typedef cl_int(CL_API_CALL *matrix_query)(cl_device_id device, cl_uint question, size_t input_size,
                                          const void *input, size_t room, void *out_answer,
                                          size_t *out_size);

enum { LARGEST_SUBGROUP = 128 };

// ---- Shapes ----

static bool is_advertised(const cm_opencl *device) {
    size_t size = 0;
    cl.GetDeviceInfo(device->id, CL_DEVICE_EXTENSIONS, 0, NULL, &size);
    char *names = cm_calloc(size + 2, 1);
    if (!names) return false;
    cl.GetDeviceInfo(device->id, CL_DEVICE_EXTENSIONS, size, names, NULL);
    names[strlen(names)] = ' ';
    bool found = strstr(names, "cl_khr_cooperative_matrix ");
    cm_free(names);
    return found;
}

static bool is_aligned_enough(const cm_opencl *device, cl_device_info question, cl_uint bytes) {
    cl_uint needed = 0;
    return !cl.GetDeviceInfo(device->id, question, sizeof needed, &needed, NULL) && needed > 0 &&
           bytes % needed == 0;
}

// Every tile must be a multiple of it, and a thread must hold whole words.
static bool is_usable(const cm_opencl *device, const variant *entry, cl_uint subgroup_size) {
    const cl_uint sides[] = {entry->m, entry->n, entry->k};
    cl_uint alignment = 16; // of the kernels' addresses and strides, unless a line is shorter
    for (int i = 0; i < 3; i++) {
        if (sides[i] < 4 || CM_LONGEST_SIDE % sides[i] != 0 ||
            sides[i] * sides[(i + 1) % 3] < 2 * subgroup_size)
            return false;
        alignment = CM_MIN(alignment, 2 * sides[i]);
    }
    return entry->a_type == COMPONENT_FP16 && entry->b_type == COMPONENT_FP16 &&
           entry->c_type == COMPONENT_FP32 && entry->result_type == COMPONENT_FP32 &&
           !entry->saturates && is_aligned_enough(device, POINTER_ALIGNMENT, alignment) &&
           is_aligned_enough(device, STRIDE_MULTIPLE, alignment);
}

static void list_shapes(cm_opencl *device, matrix_query query, cl_uint subgroup_size) {
    cm_device_info *info = &device->base.info;
    size_t size = 0;
    query(device->id, SUB_GROUP_VARIANTS, sizeof subgroup_size, &subgroup_size, 0, NULL, &size);
    variant *list = size > 0 ? cm_calloc(size, 1) : NULL;
    if (!list) return;
    query(device->id, SUB_GROUP_VARIANTS, sizeof subgroup_size, &subgroup_size, size, list, NULL);
    for (size_t i = 0; i < size / sizeof *list; i++)
        if (is_usable(device, &list[i], subgroup_size) &&
            info->matrix_shape_count < CM_MAX_MATRIX_SHAPES)
            info->matrix_shapes[info->matrix_shape_count++] =
                (cm_matrix_shape){.m = (int)list[i].m,
                                  .n = (int)list[i].n,
                                  .k = (int)list[i].k,
                                  .operand = CM_FLOAT16,
                                  .accumulator = CM_FLOAT32};
    cm_free(list);
}

void cm_khronos_describe(cm_opencl *device, cl_platform_id platform) {
    cm_device_info *info = &device->base.info;
#define OR_LACKS(name) || !cl.name
    if (device->architecture || device->stands_in || !info->float16 || !info->storage16 ||
        cm_settings.max_tier < CM_TIER_COOPMAT CM_KHRONOS_FUNCTIONS(OR_LACKS) ||
        !is_advertised(device))
        return;
    union {
        void *address;
        matrix_query call;
    } query = {
        cl.GetExtensionFunctionAddressForPlatform(platform, "clGetDeviceCooperativeMatrixInfoKHR")};
    // No standard question lists a device's subgroup sizes. Intel's matrix units need the smallest.
    for (int size = CM_SMALLEST_SUBGROUP; query.call && size <= LARGEST_SUBGROUP; size *= 2) {
        list_shapes(device, query.call, (cl_uint)size);
        if (info->matrix_shape_count == 0) continue;
        info->subgroup_size = size;
        info->tiers |= 1U << CM_TIER_COOPMAT;
        device->is_khronos = true;
        return;
    }
}

// ---- Kernels ----

cm_status cm_khronos_add_prelude(const cm_launch *launch, cm_text *out) {
    char size[48];
    snprintf(size, sizeof size, "#define SUBGROUP_SIZE %d\n", launch->device->info.subgroup_size);
    const char *text = cm_shader_text("opencl/khronos.cl");
    cm_text_append(out, size, strlen(size));
    cm_text_append(out, text, strlen(text));
    return out->status;
}

static cm_status compile(const cm_launch *launch, cl_program program, const char *options) {
    cm_status status =
        CM_OPENCL(NULL, CompileProgram, program, 1, &cm_opencl_of(launch->device)->id, options, 0,
                  NULL, NULL, NULL, NULL);
    return status == CM_FAILED ? cm_opencl_reject(launch, program) : status;
}

static cm_status check_subgroups(const cm_launch *launch, cl_program program) {
    cl_kernel kernel = NULL;
    CM_TRY(CM_OPENCL_MAKE(NULL, kernel, CreateKernel, program, "run"));
    size_t threads = (size_t)launch->workgroup_size, size = 0;
    cm_status status =
        CM_OPENCL(NULL, GetKernelSubGroupInfo, kernel, cm_opencl_of(launch->device)->id,
                  CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE, sizeof threads, &threads, sizeof size,
                  &size, NULL);
    cl.ReleaseKernel(kernel);
    int wanted = launch->device->info.subgroup_size;
    if (status != CM_OK || size == (size_t)wanted) return status;
    return cm_fail(CM_FAILED, "%s has subgroups of %zu, not %d", launch->file, size, wanted);
}

cm_status cm_khronos_link(const cm_launch *launch, const char *source, const cm_text *spirv,
                          cl_program *out_program) {
    const cm_opencl *device = cm_opencl_of(launch->device);
    CM_TRY(spirv->status);
    cl_program parts[2] = {NULL, NULL}, linked = NULL;
    cm_status status =
        CM_OPENCL_MAKE(NULL, parts[0], CreateProgramWithSource, device->context, 1, &source, NULL);
    if (status == CM_OK) status = compile(launch, parts[0], "-w -cl-std=CL3.0");
    if (status == CM_OK)
        status = CM_OPENCL_MAKE(NULL, parts[1], CreateProgramWithIL, device->context, spirv->text,
                                spirv->size);
    if (status == CM_OK) status = compile(launch, parts[1], "");
    if (status == CM_OK)
        status = CM_OPENCL_MAKE(NULL, linked, LinkProgram, device->context, 1, &device->id, "", 2,
                                parts, NULL, NULL);
    if (status == CM_FAILED && linked) status = cm_opencl_reject(launch, linked);
    if (status == CM_OK) status = check_subgroups(launch, linked);

    for (int i = 0; i < 2; i++)
        if (parts[i]) cl.ReleaseProgram(parts[i]);
    if (status == CM_OK)
        *out_program = linked;
    else if (linked)
        cl.ReleaseProgram(linked);
    return status == CM_FAILED ? CM_COMPILE_FAILED : status;
}
