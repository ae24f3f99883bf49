// The settings, and the list of all APIs' devices.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/internal.h"

const char *const cm_tier_names[CM_TIER_COUNT] = {"portable", "coopmat", "coopmat2", "coopvec",
                                                  "warpgroup"};
const char *const cm_api_names[CM_API_COUNT] = {"vulkan", "opencl"};
static const cm_backend *const backends[CM_API_COUNT] = {&cm_vulkan_backend, &cm_opencl_backend};

cm_config cm_settings;

static cm_device *devices[CM_MAX_DEVICES];
static int device_count;
static char problems[CM_API_COUNT][512];

static cm_status keep_settings(const cm_config *config) {
    const char **strings[] = {&cm_settings.fallback_loader, &cm_settings.compiler,
                              &cm_settings.compiler_limits, &cm_settings.cache_dir,
                              &cm_settings.cpu_driver,      &cm_settings.debug};
    for (int i = 0; i < CM_COUNT(strings); i++) cm_free((void *)*strings[i]);
    cm_settings = *config;
    bool copied = true;
    for (int i = 0; i < CM_COUNT(strings); i++) {
        *strings[i] = cm_copy_text(*strings[i]);
        copied = copied && *strings[i];
    }
    return copied ? CM_OK : cm_no_host_memory();
}

const char *cm_api_problem(cm_api api) {
    return problems[api];
}

// For the tests: CPU drivers pose as one vendor's GPUs. The decimal digits of the option `uuids`,
// from the last, are their UUIDs, and `preferred` is an API's number.
static void pose_as_gpu(cm_device *device) {
    int64_t digits = cm_debug_option("uuids", 0);
    for (int i = 0; i < device->info.number; i++) digits /= 10;
    memset(device->uuid, (int)(digits % 10), sizeof device->uuid);
    device->info.vendor = "unknown";
    device->is_preferred = device->info.api == cm_debug_option("preferred", CM_VULKAN_API);
}

static cm_status add_devices(cm_api api) {
    int count = 0;
    cm_device **added = devices + device_count;
    cm_status status = cm_settings.apis >> api & 1
                           ? backends[api]->find(added, CM_MAX_DEVICES / CM_API_COUNT, &count)
                           : cm_fail(CM_NO_DEVICE, "COOPML_API chooses the other API");
    for (int i = 0; i < count; i++) {
        added[i]->backend = backends[api];
        added[i]->info.api = api;
        added[i]->info.number = device_count++;
        if (cm_debug_option("uuids", 0)) pose_as_gpu(added[i]);
    }
    snprintf(problems[api], sizeof problems[api], "%s", status == CM_OK ? "" : cm_error());
    return status == CM_OUT_OF_MEMORY ? status : CM_OK;
}

// Drivers that give no UUID, or not the same one, are paired by their vendor and kind. NVIDIA's
// give the same one.
static bool are_twins(const cm_device *a, const cm_device *b, bool by_uuid) {
    if (a->info.api == b->info.api || strcmp(a->info.vendor, b->info.vendor) != 0) return false;
    if (a->info.kind == CM_CPU && !cm_debug_option("uuids", 0)) return false;
    if (by_uuid) return memcmp(a->uuid, b->uuid, sizeof a->uuid) == 0;
    return a->info.kind == b->info.kind && strcmp(a->info.vendor, "NVIDIA") != 0;
}

// For each device, itself or else the twin that stands for it.
static void choose_among_twins(cm_device *out_chosen[CM_MAX_DEVICES]) {
    bool paired[CM_MAX_DEVICES] = {0};
    for (int i = 0; i < device_count; i++) out_chosen[i] = devices[i];
    for (int by_uuid = 1; by_uuid >= 0; by_uuid--)
        for (int i = 0; i < device_count; i++)
            for (int j = i + 1; j < device_count; j++) {
                if (paired[i] || paired[j] || !are_twins(devices[i], devices[j], by_uuid)) continue;
                paired[i] = paired[j] = true;
                out_chosen[i] = out_chosen[j] = devices[devices[j]->is_preferred ? j : i];
            }
}

static bool is_better(const cm_device_info *a, const cm_device_info *b) {
    if (a->kind != b->kind) return a->kind < b->kind;
    if (a->tiers != b->tiers) return a->tiers > b->tiers;
    if (a->api != b->api) return a->api < b->api;
    if (a->kind != CM_CPU && a->total_memory != b->total_memory)
        return a->total_memory > b->total_memory;
    return a->number < b->number;
}

static void number_devices(void) {
    cm_device *chosen[CM_MAX_DEVICES];
    choose_among_twins(chosen);
    for (int i = 0; i < device_count; i++) {
        cm_device_info *info = &devices[i]->info;
        info->is_default = chosen[i] == devices[i];
        for (int j = 0; j < device_count; j++)
            info->index +=
                chosen[j] == devices[j] && is_better(&devices[j]->info, &chosen[i]->info);
        if (info->is_default)
            snprintf(info->label, sizeof info->label, "%d", info->index);
        else
            snprintf(info->label, sizeof info->label, "%s:%d", cm_api_names[info->api],
                     info->index);
    }
}

cm_status cm_find_devices(const cm_config *config, cm_device *out_devices[CM_MAX_DEVICES],
                          int *out_count) {
    if (device_count == 0) {
        CM_TRY(cm_check_debug_options(config->debug));
        cm_status status = keep_settings(config);
        for (int api = 0; api < CM_API_COUNT && status == CM_OK; api++)
            status = add_devices((cm_api)api);
        // A list with a gap would give the other devices the wrong numbers for good.
        while (status != CM_OK && device_count > 0) cm_free(devices[--device_count]);
        CM_TRY(status);
        if (device_count == 0)
            return cm_fail(CM_NO_DEVICE, "Vulkan: %s. OpenCL: %s", problems[CM_VULKAN_API],
                           problems[CM_OPENCL_API]);
        number_devices();
        cm_watch_forks();
    }
    for (int i = 0; i < device_count; i++) out_devices[i] = devices[i];
    *out_count = device_count;
    return CM_OK;
}

void cm_shut_down(void) {
    if (cm_forked()) {
        cm_skip_exit_handlers();
        return;
    }
    cm_wait_for_builds();
    for (int i = 0; i < device_count; i++)
        for (const cm_device *device = devices[i]; device; device = device->successor)
            if (device->is_open) device->backend->wait_idle(device);
}
