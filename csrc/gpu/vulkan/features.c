// What a physical device offers, and which of it to enable.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/vulkan/vulkan.h"

// The extensions that are present, and allowed by the configuration.
typedef struct {
    bool vulkan13, coopmat, coopmat2, coopvec, bfloat16, float_atomics, portability;
    bool nvidia_units, amd_units, assembly;
} extensions;

#define PORTABILITY_SUBSET "VK_KHR_portability_subset"

static void link_structure(void *head, void *structure, VkStructureType type) {
    // memcpy, because the structures may not be accessed through a common base type.
    const size_t next = offsetof(VkBaseOutStructure, pNext);
    memcpy(structure, &type, sizeof type);
    memcpy((char *)structure + next, (char *)head + next, sizeof(void *));
    memcpy((char *)head + next, (const void *)&structure, sizeof(void *));
}

#define LINK(all, member, type)                                                                    \
    link_structure(&(all)->core, &(all)->member, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##type)

static cm_status find_extensions(VkPhysicalDevice physical, bool vulkan13, extensions *out) {
    uint32_t count = 0;
    CM_TRY(CM_VULKAN(NULL, vkEnumerateDeviceExtensionProperties, physical, NULL, &count, NULL));
    VkExtensionProperties *list = cm_calloc(count + 1, sizeof *list);
    if (!list) return cm_no_host_memory();
    cm_status status =
        CM_VULKAN(NULL, vkEnumerateDeviceExtensionProperties, physical, NULL, &count, list);
    if (status != CM_OK) count = 0;
#define HAS(name) cm_has_extension(list, count, name)
    out->vulkan13 = vulkan13;
    out->coopmat = vulkan13 && cm_settings.max_tier >= CM_TIER_COOPMAT &&
                   HAS(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME);
    out->coopmat2 = out->coopmat && cm_settings.max_tier >= CM_TIER_COOPMAT2 &&
                    HAS(VK_NV_COOPERATIVE_MATRIX_2_EXTENSION_NAME);
    out->coopvec =
        out->coopmat && cm_settings.max_tier >= CM_TIER_COOPVEC &&
        HAS(VK_NV_COOPERATIVE_VECTOR_EXTENSION_NAME) &&
        HAS(VK_EXT_SHADER_REPLICATED_COMPOSITES_EXTENSION_NAME); // glslang's constant vectors
    out->bfloat16 = out->coopmat && HAS(VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME);
    out->float_atomics = HAS(VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME);
    out->portability = HAS(PORTABILITY_SUBSET);
    out->nvidia_units = HAS(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME);
    out->amd_units = HAS(VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME);
    out->assembly = HAS(VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME);
#undef HAS
    cm_free(list);
    return status;
}

static void query_properties(VkPhysicalDevice physical, const extensions *has, cm_properties *all) {
    *all = (cm_properties){.core.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
    LINK(all, v11, VULKAN_1_1_PROPERTIES);
    LINK(all, v12, VULKAN_1_2_PROPERTIES);
    if (has->vulkan13) LINK(all, v13, VULKAN_1_3_PROPERTIES);
    if (has->coopmat2) LINK(all, coopmat2, COOPERATIVE_MATRIX_2_PROPERTIES_NV);
    if (has->coopvec) LINK(all, coopvec, COOPERATIVE_VECTOR_PROPERTIES_NV);
    if (has->nvidia_units) LINK(all, nvidia_units, SHADER_SM_BUILTINS_PROPERTIES_NV);
    if (has->amd_units) LINK(all, amd_units, SHADER_CORE_PROPERTIES_2_AMD);
    vkGetPhysicalDeviceProperties2(physical, &all->core);
}

static void link_features(cm_features *all, const extensions *has) {
    *all = (cm_features){.core.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
    LINK(all, v11, VULKAN_1_1_FEATURES);
    LINK(all, v12, VULKAN_1_2_FEATURES);
    if (has->vulkan13) LINK(all, v13, VULKAN_1_3_FEATURES);
    if (has->coopmat) {
        LINK(all, coopmat, COOPERATIVE_MATRIX_FEATURES_KHR);
        all->extensions[all->extension_count++] = VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME;
    }
    if (has->coopmat2) {
        LINK(all, coopmat2, COOPERATIVE_MATRIX_2_FEATURES_NV);
        all->extensions[all->extension_count++] = VK_NV_COOPERATIVE_MATRIX_2_EXTENSION_NAME;
    }
    if (has->coopvec) {
        LINK(all, coopvec, COOPERATIVE_VECTOR_FEATURES_NV);
        all->extensions[all->extension_count++] = VK_NV_COOPERATIVE_VECTOR_EXTENSION_NAME;
        LINK(all, replicated, SHADER_REPLICATED_COMPOSITES_FEATURES_EXT);
        all->extensions[all->extension_count++] =
            VK_EXT_SHADER_REPLICATED_COMPOSITES_EXTENSION_NAME;
    }
    if (has->bfloat16) {
        LINK(all, bfloat16, SHADER_BFLOAT16_FEATURES_KHR);
        all->extensions[all->extension_count++] = VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME;
    }
    if (has->float_atomics) {
        LINK(all, float_atomics, SHADER_ATOMIC_FLOAT_FEATURES_EXT);
        all->extensions[all->extension_count++] = VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME;
    }
    if (has->assembly) {
        LINK(all, assembly, PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR);
        all->extensions[all->extension_count++] =
            VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME;
    }
    if (has->portability) all->extensions[all->extension_count++] = PORTABILITY_SUBSET;
}

// The least that Vulkan 1.2 allows.
static void cut_limits(cm_properties *all) {
    VkPhysicalDeviceLimits *limits = &all->core.properties.limits;
    all->core.properties.apiVersion = VK_API_VERSION_1_2;
    limits->maxComputeSharedMemorySize = 16 << 10;
    limits->maxComputeWorkGroupCount[0] = 65535;
    limits->maxComputeWorkGroupInvocations = 128;
    limits->maxPushConstantsSize = 128;
    all->v11.maxMemoryAllocationSize = 1 << 30;
    all->v11.subgroupSupportedOperations = VK_SUBGROUP_FEATURE_BASIC_BIT;
}

// Only what the kernels use is enabled: other features, such as robust access, cost speed.
static void choose_features(cm_vulkan *device, const extensions *has, bool mimic) {
    cm_features offered, *chosen = &device->features;
    link_features(&offered, has);
    vkGetPhysicalDeviceFeatures2(device->physical, &offered.core);
    if (mimic) cm_mimic_features(&offered);
    link_features(chosen, has);
#define TAKE(feature) chosen->feature = offered.feature
    if (!cm_is_hidden("no_float16")) TAKE(v12.shaderFloat16);
    if (!cm_is_hidden("no_int64")) TAKE(core.features.shaderInt64);
    if (!cm_is_hidden("no_float64")) TAKE(core.features.shaderFloat64);
    if (!cm_is_hidden("no_small_integers")) {
        TAKE(core.features.shaderInt16);
        TAKE(v12.shaderInt8);
    }
    if (!cm_is_hidden("no_small_storage")) {
        TAKE(v11.storageBuffer16BitAccess);
        TAKE(v12.storageBuffer8BitAccess);
    }
    if (!cm_is_hidden("no_float_atomics")) TAKE(float_atomics.shaderBufferFloat32AtomicAdd);
    TAKE(v12.bufferDeviceAddress);
    TAKE(v12.timelineSemaphore);
    // The first without the second would forbid the portable kernels' atomics.
    if (offered.v12.vulkanMemoryModelDeviceScope) TAKE(v12.vulkanMemoryModel);
    TAKE(v12.vulkanMemoryModelDeviceScope);
    TAKE(v13.subgroupSizeControl);
    TAKE(v13.computeFullSubgroups);
    TAKE(v13.maintenance4);
    TAKE(coopmat.cooperativeMatrix);
    TAKE(coopmat2.cooperativeMatrixWorkgroupScope);
    TAKE(coopmat2.cooperativeMatrixFlexibleDimensions);
    TAKE(coopmat2.cooperativeMatrixConversions);
    TAKE(coopmat2.cooperativeMatrixPerElementOperations);
    TAKE(coopmat2.cooperativeMatrixTensorAddressing);
    TAKE(coopvec.cooperativeVector);
    TAKE(replicated.shaderReplicatedComposites);
    TAKE(bfloat16.shaderBFloat16Type);
    TAKE(bfloat16.shaderBFloat16CooperativeMatrix);
    TAKE(assembly.pipelineExecutableInfo);
#undef TAKE
}

static cm_device_kind device_kind(VkPhysicalDeviceType type) {
    switch (type) {
    case VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: return CM_DISCRETE;
    case VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: return CM_INTEGRATED;
    case VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU: return CM_VIRTUAL;
    case VK_PHYSICAL_DEVICE_TYPE_CPU: return CM_CPU;
    default: return CM_OTHER;
    }
}

static void describe_identity(cm_vulkan *device, const cm_properties *all) {
    const VkPhysicalDeviceProperties *core = &all->core.properties;
    cm_device_info *info = &device->base.info;
    snprintf(info->name, sizeof info->name, "%s", core->deviceName);
    snprintf(info->driver, sizeof info->driver, "%s %s", all->v12.driverName, all->v12.driverInfo);
    if (!device->driver) device->driver = all->v12.driverID;
    // Mesa's driver for Apple's GPUs gives its own number as the vendor's.
    info->vendor =
        device->driver == VK_DRIVER_ID_MESA_HONEYKRISP ? "Apple" : cm_vendor_name(core->vendorID);
    info->kind = device_kind(core->deviceType);
    snprintf(info->api_version, sizeof info->api_version, "%u.%u.%u",
             VK_API_VERSION_MAJOR(core->apiVersion), VK_API_VERSION_MINOR(core->apiVersion),
             VK_API_VERSION_PATCH(core->apiVersion));
    memcpy(device->base.uuid, all->v11.deviceUUID, VK_UUID_SIZE);
    if (all->v11.deviceLUIDValid) memcpy(device->luid, all->v11.deviceLUID, VK_LUID_SIZE);

    uint64_t hash = cm_hash(core->pipelineCacheUUID, VK_UUID_SIZE, core->driverVersion);
    hash = cm_hash(info->name, strlen(info->name), hash + core->deviceID);
    device->base.identity = cm_hash(info->driver, strlen(info->driver), hash);
}

// Only AMD's and NVIDIA's drivers tell. These are about the fewest that each name is sold with.
static int estimate_compute_units(const cm_device_info *info) {
    static const struct {
        const char *vendor, *model;
        int units;
    } models[] = {
        {"Apple", " Pro", 14}, {"Apple", " Max", 24}, {"Apple", " Ultra", 48}, {"Intel", " A3", 6},
        {"Intel", " A5", 16},  {"Intel", " A7", 28},  {"Intel", " B5", 18},
    };
    for (int i = 0; i < CM_COUNT(models); i++)
        if (strcmp(info->vendor, models[i].vendor) == 0 && strstr(info->name, models[i].model))
            return models[i].units;
    return info->kind == CM_DISCRETE ? 32 : info->kind == CM_CPU ? 4 : 8;
}

static void describe_limits(cm_vulkan *device, const cm_properties *all) {
    const VkPhysicalDeviceLimits *limits = &all->core.properties.limits;
    cm_device_info *info = &device->base.info;
    info->subgroup_size = (int)all->v11.subgroupSize;
    const unsigned exchanges = VK_SUBGROUP_FEATURE_SHUFFLE_BIT | VK_SUBGROUP_FEATURE_BALLOT_BIT;
    info->shuffles = (all->v11.subgroupSupportedOperations & exchanges) == exchanges;
    info->max_workgroup_size =
        (int)CM_MIN(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]);
    info->max_shared_memory = (int)limits->maxComputeSharedMemorySize;
    info->reserved_shared_memory =
        (int)all->coopmat2.cooperativeMatrixWorkgroupScopeReservedSharedMemory;
    info->max_push_constants = (int)CM_MIN(limits->maxPushConstantsSize, 256);
    info->max_workgroups = limits->maxComputeWorkGroupCount[0];
    device->base.max_blocks = limits->maxMemoryAllocationCount;
    device->max_subgroups = cm_debug_option("max_subgroups", all->v13.maxComputeWorkgroupSubgroups);
    info->compute_units =
        (int)(all->nvidia_units.shaderSMCount + all->amd_units.activeComputeUnitCount);
    if (info->compute_units == 0) info->compute_units = estimate_compute_units(info);
    // NVIDIA's other GPUs hold at most 48 warps a unit.
    info->data_centre = all->nvidia_units.shaderWarpsPerSM >= 64;
    device->timestamp_seconds = 1e-9 * limits->timestampPeriod;

    info->max_allocation = all->v11.maxMemoryAllocationSize;
    if (all->v13.maxBufferSize)
        info->max_allocation = CM_MIN(info->max_allocation, all->v13.maxBufferSize);
    cm_describe_memory(device);
}

// Widths that the device ties together get a mode only if all those in use have it.
static unsigned tie_widths(unsigned offered, unsigned used,
                           VkShaderFloatControlsIndependence independence) {
    unsigned tied = independence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL    ? 0
                    : independence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE ? 16 | 32 | 64
                                                                                 : 16 | 64;
    return offered & used & (tied & used & ~offered ? ~tied : ~0U);
}

static void choose_float_modes(cm_vulkan *device, const VkPhysicalDeviceVulkan12Properties *v12) {
    const cm_device_info *info = &device->base.info;
    unsigned used = (info->float16 ? 16 : 0) | 32 | (info->float64 ? 64 : 0);
#define OFFERED(mode) (v12->mode##Float16 * 16 | v12->mode##Float32 * 32 | v12->mode##Float64 * 64)
    unsigned *widths = device->float_widths;
    widths[CM_KEEP_NAN] = OFFERED(shaderSignedZeroInfNanPreserve) & used;
    widths[CM_ROUND_TO_EVEN] =
        tie_widths(OFFERED(shaderRoundingModeRTE), used, v12->roundingModeIndependence);
    widths[CM_KEEP_DENORMALS] =
        tie_widths(OFFERED(shaderDenormPreserve), used, v12->denormBehaviorIndependence);
#undef OFFERED
    // Other GPUs' fast float32 instructions flush: AMD's older ones lose their multiply-add.
    bool is_free = info->kind == CM_CPU || strcmp(info->vendor, "Intel") == 0;
    if (!is_free && v12->denormBehaviorIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE)
        widths[CM_KEEP_DENORMALS] &= ~32U;
    // NVIDIA's round to even anyway. There the mode only makes division exact, and slow.
    if (strcmp(info->vendor, "NVIDIA") == 0 &&
        v12->roundingModeIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE)
        widths[CM_ROUND_TO_EVEN] &= ~32U;
}

static void describe_arithmetic(cm_vulkan *device, const cm_properties *all) {
    const cm_features *features = &device->features;
    cm_device_info *info = &device->base.info;
    info->float16 = features->v12.shaderFloat16;
    info->int8 = features->v12.shaderInt8;
    info->int64 = features->core.features.shaderInt64;
    info->float64 = features->core.features.shaderFloat64;
    info->storage8 = features->v12.storageBuffer8BitAccess;
    info->storage16 = features->v11.storageBuffer16BitAccess;
    info->float_atomics = features->float_atomics.shaderBufferFloat32AtomicAdd;
    // Vulkan allows it. RADV always does so before RDNA 2, and all of Mesa 26 beside `precise`.
    device->base.may_split_fma = info->kind != CM_CPU &&
                                 device->driver != VK_DRIVER_ID_NVIDIA_PROPRIETARY &&
                                 device->driver != VK_DRIVER_ID_MOLTENVK;

    choose_float_modes(device, &all->v12);
    const unsigned *widths = device->float_widths;
    // From MoltenVK 1.4.0 on, keeping NaN turns off Metal's fast math.
    device->has_safe_metal = device->driver == VK_DRIVER_ID_MOLTENVK && widths[CM_KEEP_NAN] &&
                             all->core.properties.driverVersion >= 10400;
    char modes[64];
    snprintf(modes, sizeof modes, "// Float modes: %u %u %u %d", widths[0], widths[1], widths[2],
             device->has_safe_metal);
    cm_finish_description(&device->base, widths[CM_ROUND_TO_EVEN] & 16, modes);
}

static bool has_float16_shape(const cm_device_info *info, bool workgroup) {
    for (int i = 0; i < info->matrix_shape_count; i++) {
        const cm_matrix_shape *shape = &info->matrix_shapes[i];
        if (shape->operand == CM_FLOAT16 && shape->accumulator == CM_FLOAT32 &&
            (shape->workgroup_size > 0) == workgroup)
            return true;
    }
    return false;
}

static void describe_tiers(cm_vulkan *device, const cm_properties *all) {
    const cm_features *features = &device->features;
    cm_device_info *info = &device->base.info;
    info->tiers = 1U << CM_TIER_PORTABLE;

    // AMD's own drivers advertise cooperative matrices on every GPU. The matrix units came with
    // RDNA 3, as did these dot products.
    if ((device->driver == VK_DRIVER_ID_AMD_PROPRIETARY ||
         device->driver == VK_DRIVER_ID_AMD_OPEN_SOURCE) &&
        !all->v13.integerDotProduct4x8BitPackedMixedSignednessAccelerated)
        return;

    // The matrix kernels are laid out for one known subgroup size.
    uint32_t smallest = all->v13.minSubgroupSize, largest = all->v13.maxSubgroupSize;
    device->pins_subgroups = features->v13.subgroupSizeControl &&
                             (all->v13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT);
    if (!features->coopmat.cooperativeMatrix || !features->v12.vulkanMemoryModel ||
        !features->v13.computeFullSubgroups || !info->float16 || !info->storage16 ||
        !(device->pins_subgroups || smallest == largest))
        return;
    // Intel's subgroups of any size have the same registers, so the smallest leave a thread most.
    bool is_intel = strcmp(info->vendor, "Intel") == 0;
    info->subgroup_size = (int)CM_MAX(smallest, CM_MIN(largest, is_intel ? 8 : 32));

    cm_list_matrix_shapes(device, false);
    if (!has_float16_shape(info, false)) return;
    info->tiers |= 1U << CM_TIER_COOPMAT;
    cm_describe_vectors(device, all);

    const VkPhysicalDeviceCooperativeMatrix2FeaturesNV *second = &features->coopmat2;
    if (!second->cooperativeMatrixWorkgroupScope || !second->cooperativeMatrixFlexibleDimensions ||
        !second->cooperativeMatrixConversions || !second->cooperativeMatrixPerElementOperations ||
        !second->cooperativeMatrixTensorAddressing)
        return;
    cm_list_matrix_shapes(device, true);
    if (has_float16_shape(info, true)) info->tiers |= 1U << CM_TIER_COOPMAT2;
}

// A family without graphics, where there is one, keeps long kernels from stalling the desktop.
static bool choose_queue(cm_vulkan *device) {
    VkQueueFamilyProperties families[16];
    uint32_t count = CM_COUNT(families);
    vkGetPhysicalDeviceQueueFamilyProperties(device->physical, &count, families);
    int best = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (!(families[i].queueFlags & VK_QUEUE_COMPUTE_BIT)) continue;
        int score = 1 + 2 * (families[i].timestampValidBits > 0) +
                    !(families[i].queueFlags & VK_QUEUE_GRAPHICS_BIT);
        if (score <= best) continue;
        best = score;
        device->queue_family = i;
        device->timestamp_bits = families[i].timestampValidBits;
    }
    return best > 0;
}

cm_status cm_device_inspect(cm_vulkan *device) {
    VkPhysicalDeviceProperties basic;
    vkGetPhysicalDeviceProperties(device->physical, &basic);
    if (basic.apiVersion < VK_API_VERSION_1_2)
        return cm_fail(CM_NO_DEVICE, "%s has only Vulkan 1.%u", basic.deviceName,
                       VK_API_VERSION_MINOR(basic.apiVersion));

    extensions has;
    bool minimal = cm_debug_option("minimal", 0);
    CM_TRY(find_extensions(device->physical, basic.apiVersion >= VK_API_VERSION_1_3 && !minimal,
                           &has));
    device->base.mimics = cm_debug_option("mimic", 0);
    device->base.info.runs_nothing = device->base.mimics || cm_debug_option("dry_run", 0);
    cm_properties all;
    query_properties(device->physical, &has, &all);
    // Only these are known to count spills, and others might compile more slowly when asked.
    has.assembly &= all.v12.driverID == VK_DRIVER_ID_MESA_RADV ||
                    all.v12.driverID == VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA ||
                    all.v12.driverID == VK_DRIVER_ID_MESA_NVK;
    choose_features(device, &has, device->base.mimics);
    device->base.info.counts_spills =
        device->features.assembly.pipelineExecutableInfo && !device->base.mimics;
    if (!device->features.v12.bufferDeviceAddress || !device->features.v12.timelineSemaphore ||
        !choose_queue(device))
        return cm_fail(CM_NO_DEVICE,
                       "%s lacks buffer device addresses, timeline semaphores or a compute queue",
                       basic.deviceName);

    if (device->base.mimics) cm_mimic_properties(&all);
    if (minimal) cut_limits(&all);
    describe_identity(device, &all);
    describe_limits(device, &all);
    describe_arithmetic(device, &all);
    describe_tiers(device, &all);
    // It is the real device that will be opened.
    if (device->base.mimics) choose_features(device, &has, false);
    return CM_OK;
}
