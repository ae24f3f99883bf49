// Starting Vulkan, and listing its devices.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/vulkan/vulkan.h"

#define VALIDATION_LAYER "VK_LAYER_KHRONOS_validation"
#define ADDED_DRIVERS "VK_ADD_DRIVER_FILES"

VkInstance cm_instance;

static VkDebugUtilsMessengerEXT messenger;

bool cm_has_extension(const VkExtensionProperties *list, uint32_t count, const char *name) {
    for (uint32_t i = 0; i < count; i++)
        if (strcmp(list[i].extensionName, name) == 0) return true;
    return false;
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

// The lower, the better. Dozen only translates to Direct3D.
static int rank_driver(const cm_device *device) {
    VkDriverId driver = cm_vulkan_of(device)->driver;
    return driver == VK_DRIVER_ID_MESA_RADV ? 0 : driver == VK_DRIVER_ID_MESA_DOZEN ? 2 : 1;
}

// One driver's devices are always different GPUs, though MoltenVK may give them one UUID.
static bool is_same_gpu(const cm_vulkan *a, const cm_vulkan *b) {
    static const uint8_t none[VK_LUID_SIZE];
    if (a->driver == b->driver || strcmp(a->base.info.vendor, b->base.info.vendor) != 0)
        return false;
    return memcmp(a->base.uuid, b->base.uuid, VK_UUID_SIZE) == 0 ||
           (memcmp(a->luid, none, VK_LUID_SIZE) != 0 &&
            memcmp(a->luid, b->luid, VK_LUID_SIZE) == 0);
}

// A GPU with several drivers is listed once, with the best of them.
static void add_device(cm_device *device, cm_device **list, int *count) {
    for (int i = 0; i < *count; i++) {
        if (!is_same_gpu(cm_vulkan_of(device), cm_vulkan_of(list[i]))) continue;
        bool is_better = rank_driver(device) < rank_driver(list[i]);
        cm_free(is_better ? list[i] : device);
        if (is_better) list[i] = device;
        return;
    }
    list[(*count)++] = device;
}

static cm_status list_devices(cm_device **out_devices, int room, int *out_count) {
    VkPhysicalDevice found[CM_MAX_DEVICES] = {0};
    uint32_t count = (uint32_t)room;
    cm_status status = CM_VULKAN(NULL, vkEnumeratePhysicalDevices, cm_instance, &count, found);
    if (status == CM_OUT_OF_MEMORY) return status;
    if (status != CM_OK) count = 0; // as when a driver is installed and its GPU is not

    status = cm_fail(CM_NO_DEVICE, "found no Vulkan device");
    // For the tests: each pair of decimal digits, from the last, is a device's VkDriverId.
    int64_t posed = cm_debug_option("drivers", 0);
    for (uint32_t i = 0; i < count && status != CM_OUT_OF_MEMORY; i++, posed /= 100) {
        cm_vulkan *device = cm_calloc(1, sizeof *device);
        if (!device) return cm_no_host_memory();
        device->physical = found[i];
        device->driver = (VkDriverId)(posed % 100);
        status = cm_device_inspect(device);
        if (status == CM_OK)
            add_device(&device->base, out_devices, out_count);
        else
            cm_free(device);
    }
    return *out_count > 0 && status != CM_OUT_OF_MEMORY ? CM_OK : status;
}

cm_status cm_vulkan_find(cm_device **out_devices, int room, int *out_count) {
    cm_status status = cm_instance ? CM_OK : start_vulkan();
    if (status == CM_OK) status = list_devices(out_devices, room, out_count);
    if (status != CM_OK) stop_vulkan();
    return status;
}
