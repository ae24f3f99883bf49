// The one place that knows whether Vulkan's functions come through volk or from a linked loader.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef CM_USE_VOLK

#include <volk.h>

#include "gpu/platform.h"

static inline bool cm_loader_try(const char *path, uint32_t version) {
    void *library = cm_library_open(path);
    cm_function entry = library ? cm_library_function(library, "vkGetInstanceProcAddr") : NULL;
    if (!entry) return false;
    volkInitializeCustom((PFN_vkGetInstanceProcAddr)entry);
    return volkGetInstanceVersion() >= version;
}

// Takes the system's loader if it has at least this version.
static inline bool cm_loader_open(const char *fallback, uint32_t version) {
    for (const char *const *path = cm_system_loaders; *path; path++)
        if (cm_loader_try(*path, version)) return true;
    return fallback[0] && cm_loader_try(fallback, version);
}

// The instance's entry points serve every device, for a few nanoseconds a call.
static inline void cm_loader_bind(VkInstance instance) {
    volkLoadInstance(instance);
}

#else

#include <vulkan/vulkan.h>

static inline bool cm_loader_open(const char *fallback, uint32_t version) {
    (void)fallback;
    uint32_t found = 0;
    return vkEnumerateInstanceVersion(&found) == VK_SUCCESS && found >= version;
}

static inline void cm_loader_bind(VkInstance instance) {
    (void)instance;
}

#endif
