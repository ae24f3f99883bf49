// A device's pipelines, kept under the text of their defines.
#include <string.h>

#include "gpu/internal.h"

enum { MAX_KERNELS = 2048 };

static uint64_t hash_of(const cm_launch *launch) {
    return cm_hash(launch->defines, launch->defines_size, 0);
}

static cm_kernel *find(const cm_launch *launch, uint64_t hash) {
    cm_kernel *kernel = launch->device->kernels.buckets[hash % CM_KERNEL_BUCKETS];
    while (kernel && !(kernel->hash == hash && kernel->key_size == launch->defines_size &&
                       memcmp(kernel->key, launch->defines, kernel->key_size) == 0))
        kernel = kernel->next;
    return kernel;
}

static bool evict_oldest(cm_device *device) {
    cm_kernel **oldest = NULL;
    for (int i = 0; i < CM_KERNEL_BUCKETS; i++)
        for (cm_kernel **link = &device->kernels.buckets[i]; *link; link = &(*link)->next)
            if (!(*link)->users && (!oldest || (*link)->last_use < (*oldest)->last_use))
                oldest = link;
    if (!oldest || (*oldest)->last_use > device->stream.completed) return false;
    cm_kernel *kernel = *oldest;
    *oldest = kernel->next;
    device->backend->destroy(device, kernel->pipeline);
    cm_free(kernel);
    device->kernels.count--;
    return true;
}

void cm_kernels_destroy(cm_device *device) {
    for (int i = 0; i < CM_KERNEL_BUCKETS; i++) {
        for (cm_kernel **link = &device->kernels.buckets[i]; *link;) {
            cm_kernel *kernel = *link;
            if (kernel->pipeline) device->backend->destroy(device, kernel->pipeline);
            kernel->pipeline = NULL;
            if (kernel->users) {
                link = &kernel->next;
            } else {
                *link = kernel->next;
                cm_free(kernel);
            }
        }
    }
}

// Takes the pipeline over, even if it fails.
static cm_status keep(const cm_launch *launch, cm_pipeline *pipeline, cm_kernel **out_kernel) {
    cm_device *device = launch->device;
    uint64_t hash = hash_of(launch);
    // Another thread may have built the same kernel meanwhile.
    *out_kernel = find(launch, hash);
    cm_kernel *kernel = *out_kernel ? NULL : cm_malloc(sizeof *kernel + launch->defines_size);
    if (!kernel) {
        device->backend->destroy(device, pipeline);
        return *out_kernel ? CM_OK : cm_no_host_memory();
    }
    int64_t limit = cm_debug_option("max_kernels", MAX_KERNELS);
    while (device->kernels.count >= limit && evict_oldest(device)) {
    }

    cm_kernel **bucket = &device->kernels.buckets[hash % CM_KERNEL_BUCKETS];
    *kernel = (cm_kernel){
        .pipeline = pipeline, .hash = hash, .next = *bucket, .key_size = launch->defines_size};
    memcpy(kernel->key, launch->defines, launch->defines_size);
    *out_kernel = *bucket = kernel;
    device->kernels.count++;
    device->profile.compiled += cm_profiling();
    return CM_OK;
}

cm_status cm_kernel_get(const cm_launch *launch, cm_kernel **out_kernel) {
    *out_kernel = find(launch, hash_of(launch));
    if (*out_kernel) return CM_OK;
    cm_pipeline *pipeline;
    CM_TRY(cm_pipeline_build(launch, &pipeline));
    return keep(launch, pipeline, out_kernel);
}

typedef struct {
    cm_capture capture; // first, so that one pointer serves for both
    cm_build *builds;
    int count;
} missing_kernels;

static cm_status note_if_missing(cm_capture *capture, cm_launch *launch, int64_t groups,
                                 double cost) {
    (void)groups, (void)cost;
    missing_kernels *missing = (missing_kernels *)capture;
    cm_launch whole = *launch; // The planner may launch its own again.
    cm_finish_defines(&whole);
    if (whole.overflowed || find(&whole, hash_of(&whole))) return CM_OK;
    for (int i = 0; i < missing->count; i++) {
        const cm_launch *other = &missing->builds[i].launch;
        if (other->device != whole.device || strcmp(other->defines, whole.defines) == 0)
            return CM_OK;
    }
    CM_TRY(cm_grow((void **)&missing->builds, missing->count, sizeof(cm_build)));
    missing->builds[missing->count++] = (cm_build){.launch = whole};
    return CM_OK;
}

static cm_status build_missing(const missing_kernels *missing) {
    cm_device *device = missing->builds->launch.device;
    CM_TRY(cm_device_usable(device));
    if (!device->stream.reverses) CM_TRY(cm_stream_submit(device));
    cm_pipelines_build(missing->builds, missing->count);
    for (int i = 0; i < missing->count; i++) {
        const cm_build *build = &missing->builds[i];
        cm_kernel *kernel;
        if (build->is_built) (void)keep(&build->launch, build->pipeline, &kernel);
    }
    return CM_OK;
}

cm_status cm_compile_ahead(cm_status (*plan)(void *context), void *context) {
    missing_kernels missing = {0};
    cm_capture *outer = cm_swap_capture(&missing.capture);
    if (outer)
        missing.capture = *outer; // whose placeholders thus stay valid
    else
        cm_capture_begin(&missing.capture);
    missing.capture.receive = note_if_missing;
    cm_status status = plan(context);
    cm_swap_capture(outer);
    if (status == CM_OK && missing.count > 1) status = build_missing(&missing);
    cm_free(missing.builds);
    return status;
}
