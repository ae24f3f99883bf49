// A device's pipelines, kept under the text of their defines.
#include <string.h>

#include "gpu/internal.h"

enum { MAX_KERNELS = 2048 };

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

cm_status cm_kernel_get(const cm_launch *launch, cm_kernel **out_kernel) {
    cm_device *device = launch->device;
    uint64_t hash = cm_hash(launch->defines, launch->defines_size, 0);
    *out_kernel = find(launch, hash);
    if (*out_kernel) return CM_OK;

    cm_pipeline *pipeline;
    CM_TRY(cm_pipeline_build(launch, &pipeline));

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
