// Starting Vulkan, and listing its devices.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/internal.h"

#define VALIDATION_LAYER "VK_LAYER_KHRONOS_validation"
#define ADDED_DRIVERS "VK_ADD_DRIVER_FILES"

const char *const cm_tier_names[CM_TIER_COUNT] = {"portable", "coopmat", "coopmat2", "coopvec"};

cm_config cm_settings;
VkInstance cm_instance;

static VkDebugUtilsMessengerEXT messenger;
static cm_device *devices[CM_MAX_DEVICES];
static int device_count;

int64_t cm_debug_option(const char *name, int64_t fallback) {
    const char *item = cm_settings.debug;
    for (; item && *item; item += strcspn(item, ","), item += *item == ',') {
        size_t length = strlen(name);
        if (strncmp(item, name, length) == 0 && item[length] == '=')
            return strtoll(item + length + 1, NULL, 10);
    }
    return fallback;
}

bool cm_has_extension(const VkExtensionProperties *list, uint32_t count, const char *name) {
    for (uint32_t i = 0; i < count; i++)
        if (strcmp(list[i].extensionName, name) == 0) return true;
    return false;
}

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

static VKAPI_ATTR VkBool32 VKAPI_CALL on_message(VkDebugUtilsMessageSeverityFlagBitsEXT severity,
                                                 VkDebugUtilsMessageTypeFlagsEXT types,
                                                 const VkDebugUtilsMessengerCallbackDataEXT *data,
                                                 void *context) {
    (void)types, (void)context;
    bool error = severity & VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT;
    cm_post_message(error ? "validation error" : "validation warning", "%s", data->pMessage);
    return VK_FALSE;
}

static VkResult create_instance(bool validate) {
    VkExtensionProperties offered[128];
    uint32_t offered_count = CM_COUNT(offered);
    VkResult result = vkEnumerateInstanceExtensionProperties(NULL, &offered_count, offered);
    if (result < VK_SUCCESS) return result;

    const char *layer = VALIDATION_LAYER, *extensions[2];
    VkInstanceCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
        .pApplicationInfo = &(VkApplicationInfo){.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                                 .pEngineName = "coopml",
                                                 .apiVersion = VK_API_VERSION_1_3},
        .enabledLayerCount = validate,
        .ppEnabledLayerNames = &layer,
        .ppEnabledExtensionNames = extensions,
    };
    if (validate) extensions[info.enabledExtensionCount++] = VK_EXT_DEBUG_UTILS_EXTENSION_NAME;
    // The loader hides MoltenVK unless it is asked for.
    if (cm_has_extension(offered, offered_count, VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME)) {
        extensions[info.enabledExtensionCount++] = VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME;
        info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
    }
    VkInstance instance;
    result = vkCreateInstance(&info, NULL, &instance);
    if (result == VK_SUCCESS) {
        cm_instance = instance;
        cm_loader_bind(instance);
    }
    return result;
}

static cm_status listen_to_validation(void) {
    VkDebugUtilsMessengerCreateInfoEXT info = {
        .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
        .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                           VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
        .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
        .pfnUserCallback = on_message,
    };
    return CM_VULKAN(NULL, CM_INSTANCE_FUNCTION(vkCreateDebugUtilsMessengerEXT), cm_instance, &info,
                     NULL, &messenger);
}

static cm_status start_vulkan(void) {
    bool adds_driver = cm_settings.cpu_driver[0] != '\0';
    // Older loaders ignore the variable that adds a driver.
    uint32_t version = adds_driver ? VK_MAKE_API_VERSION(0, 1, 3, 207) : VK_API_VERSION_1_2;
    if (!cm_loader_open(cm_settings.fallback_loader, version))
        return cm_fail(CM_NO_DEVICE, "cannot load Vulkan's loader: %s", cm_library_error());

    char *old_drivers = NULL;
    if (adds_driver)
        CM_TRY(cm_environment_append(ADDED_DRIVERS, cm_settings.cpu_driver, &old_drivers));
    VkResult result = create_instance(cm_settings.validate);
    bool lacks_layer =
        cm_settings.validate && result != VK_SUCCESS && result != VK_ERROR_OUT_OF_HOST_MEMORY;
    if (lacks_layer) result = create_instance(false);
    if (adds_driver) cm_environment_restore(ADDED_DRIVERS, old_drivers);

    if (result == VK_ERROR_OUT_OF_HOST_MEMORY) return cm_no_host_memory();
    if (result != VK_SUCCESS)
        return cm_fail(CM_NO_DEVICE, "found no Vulkan driver (vkCreateInstance gave %d)", result);
    if (lacks_layer)
        cm_post_message("warning", "COOPML_VALIDATE is set, but " VALIDATION_LAYER
                                   " could not be loaded, so nothing is validated");
    return cm_settings.validate && !lacks_layer ? listen_to_validation() : CM_OK;
}

static void stop_vulkan(void) {
    if (messenger)
        CM_INSTANCE_FUNCTION(vkDestroyDebugUtilsMessengerEXT)(cm_instance, messenger, NULL);
    if (cm_instance) vkDestroyInstance(cm_instance, NULL);
    messenger = VK_NULL_HANDLE;
    cm_instance = VK_NULL_HANDLE;
}

static bool is_better(const cm_device_info *a, const cm_device_info *b) {
    if (a->kind != b->kind) return a->kind < b->kind;
    if (a->tiers != b->tiers) return a->tiers > b->tiers;
    return a->total_memory > b->total_memory;
}

static cm_status list_devices(void) {
    VkPhysicalDevice found[CM_MAX_DEVICES] = {0};
    uint32_t count = CM_MAX_DEVICES;
    cm_status status = CM_VULKAN(NULL, vkEnumeratePhysicalDevices, cm_instance, &count, found);
    if (status == CM_OUT_OF_MEMORY) return status;
    if (status != CM_OK) count = 0; // as when a driver is installed and its GPU is not

    status = cm_fail(CM_NO_DEVICE, "found no Vulkan device");
    for (uint32_t i = 0; i < count; i++) {
        cm_device *device = cm_calloc(1, sizeof *device);
        if (device) device->physical = found[i];
        cm_status inspected = device ? cm_device_inspect(device) : cm_no_host_memory();
        if (inspected != CM_OK) {
            status = inspected;
            cm_free(device);
            if (status != CM_OUT_OF_MEMORY) continue;
            // A list with a gap would give the other devices the wrong numbers for good.
            while (device_count > 0) cm_free(devices[--device_count]);
            break;
        }
        int place = device_count++;
        for (; place > 0 && is_better(&device->info, &devices[place - 1]->info); place--)
            devices[place] = devices[place - 1];
        devices[place] = device;
    }
    for (int i = 0; i < device_count; i++) devices[i]->info.index = i;
    return device_count > 0 ? CM_OK : status;
}

cm_status cm_find_devices(const cm_config *config, cm_device *out_devices[CM_MAX_DEVICES],
                          int *out_count) {
    if (device_count == 0) {
        CM_TRY(keep_settings(config));
        cm_status status = start_vulkan();
        if (status == CM_OK) status = list_devices();
        if (device_count == 0) {
            stop_vulkan();
            return status;
        }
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
            if (device->handle) vkDeviceWaitIdle(device->handle);
}
