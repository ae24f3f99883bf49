// Opening Vulkan's loader, and looking up its functions.
#include "gpu/vulkan/loader.h"

#include "gpu/platform.h"

#define DEFINE_POINTER(name) PFN_##name name;
DEFINE_POINTER(vkGetInstanceProcAddr)
CM_GLOBAL_FUNCTIONS(DEFINE_POINTER)
CM_CORE_FUNCTIONS(DEFINE_POINTER)

#define LOOK_UP(name) name = (PFN_##name)vkGetInstanceProcAddr(instance, #name);

static bool try_loader(const char *path, uint32_t version) {
    void *library = cm_library_open(path);
    cm_function entry = library ? cm_library_function(library, "vkGetInstanceProcAddr") : NULL;
    if (!entry) return false;
    vkGetInstanceProcAddr = (PFN_vkGetInstanceProcAddr)entry;
    VkInstance instance = VK_NULL_HANDLE;
    CM_GLOBAL_FUNCTIONS(LOOK_UP)
    if (!vkEnumerateInstanceVersion) return false; // Vulkan 1.0
    uint32_t found = 0;
    return vkEnumerateInstanceVersion(&found) == VK_SUCCESS && found >= version;
}

bool cm_loader_open(const char *fallback, uint32_t version) {
    for (const char *const *path = cm_vulkan_loaders; *path; path++)
        if (try_loader(*path, version)) return true;
    return fallback[0] && try_loader(fallback, version);
}

void cm_loader_bind(VkInstance instance) {
    CM_CORE_FUNCTIONS(LOOK_UP)
}
