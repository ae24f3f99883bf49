// Replacing a lost device. Its buffers and programs may live on, so their records stay until they
// are released, but everything of the driver's goes at once: the successor needs the memory.
#include <string.h>

#include "gpu/internal.h"

bool cm_device_is_lost(const cm_device *device) {
    return device->lost;
}

void *cm_visit_begin(cm_device *device) {
    device->visitors++;
    return cm_settings.host.unlock();
}

void cm_visit_end(cm_device *device, void *token) {
    cm_settings.host.lock(token);
    device->visitors--;
}

static void close_device(cm_device *device) {
    // No visit starts on a lost device, and each ends soon.
    while (device->visitors > 0) {
        void *token = cm_settings.host.unlock();
        cm_sleep_briefly();
        cm_settings.host.lock(token);
    }
    if (!device->is_open) return;
    // After a failed submission, the earlier ones still run.
    device->backend->wait_idle(device);
    cm_kernels_destroy(device);
    cm_blocks_destroy(device);
    device->backend->close(device);
    device->is_open = false;

    device->stream.completed = UINT64_MAX;
    cm_release_idle_blocks(device);
    cm_staging_trim(device);
    cm_free(device->profile.timings);
    device->profile = (cm_profile){0};
}

cm_status cm_device_replace(cm_device *device, cm_device **out_successor) {
    if (cm_forked()) return cm_device_usable(device);
    close_device(device);
    if (!device->successor) {
        cm_device *successor = cm_malloc(device->backend->device_size);
        if (!successor) return cm_no_host_memory();
        // Its pointers may still lead to the first device, which is never freed.
        memcpy(successor, device, device->backend->device_size);
        successor->info.generation++;
        successor->lost = false;
        successor->pool = (cm_pool){0};
        successor->stream = (cm_stream){0};
        successor->kernels = (cm_kernels){0};
        successor->staging = NULL;
        device->successor = successor;
    }
    *out_successor = device->successor;
    return CM_OK;
}
