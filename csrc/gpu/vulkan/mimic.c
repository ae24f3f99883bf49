// Checking the kernels of a device that is not there. With the debug option mimic=1, further
// options replace what the driver says, and kernels are written to the cache's folder, not run.
//
// Features and limits go by their names in Vulkan, and are 0 unless given. Each product of the
// matrix units is an option "shape=m:n:k:workgroup_size:operand:accumulator", with dtypes as tags.
// The option "name=1:text" gives the device's name.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/vulkan/vulkan.h"

#define SHAPE_OPTION ",shape="
#define NAME_OPTION ",name=1:"
// clang-format off
#define FEATURES(X)                                                                                \
    X(core.features, shaderInt16)                                                                  \
    X(core.features, shaderInt64)                                                                  \
    X(core.features, shaderFloat64)                                                                \
    X(v11, storageBuffer16BitAccess)                                                               \
    X(v12, storageBuffer8BitAccess)                                                                \
    X(v12, shaderFloat16)                                                                          \
    X(v12, shaderInt8)                                                                             \
    X(v12, vulkanMemoryModel)                                                                      \
    X(v13, subgroupSizeControl)                                                                    \
    X(v13, computeFullSubgroups)                                                                   \
    X(coopmat, cooperativeMatrix)                                                                  \
    X(coopmat2, cooperativeMatrixWorkgroupScope)                                                   \
    X(coopmat2, cooperativeMatrixFlexibleDimensions)                                               \
    X(coopmat2, cooperativeMatrixConversions)                                                      \
    X(coopmat2, cooperativeMatrixPerElementOperations)                                             \
    X(coopmat2, cooperativeMatrixTensorAddressing)                                                 \
    X(coopvec, cooperativeVector)                                                                  \
    X(replicated, shaderReplicatedComposites)                                                      \
    X(bfloat16, shaderBFloat16Type)                                                                \
    X(bfloat16, shaderBFloat16CooperativeMatrix)                                                   \
    X(float_atomics, shaderBufferFloat32AtomicAdd)
#define FLOATS(X, name) X(v12, name##Float16) X(v12, name##Float32) X(v12, name##Float64)
#define PROPERTIES(X)                                                                              \
    X(core.properties, vendorID)                                                                   \
    X(core.properties, driverVersion)                                                              \
    X(core.properties.limits, maxComputeSharedMemorySize)                                          \
    X(core.properties.limits, maxComputeWorkGroupInvocations)                                      \
    X(v11, subgroupSize)                                                                           \
    X(v13, minSubgroupSize)                                                                        \
    X(v13, maxSubgroupSize)                                                                        \
    X(v13, requiredSubgroupSizeStages)                                                             \
    X(v13, integerDotProduct4x8BitPackedMixedSignednessAccelerated)                                \
    X(coopmat2, cooperativeMatrixWorkgroupScopeReservedSharedMemory)                               \
    X(coopvec, cooperativeVectorSupportedStages)                                                   \
    X(coopvec, maxCooperativeVectorComponents)                                                     \
    X(nvidia_units, shaderSMCount)                                                                 \
    X(nvidia_units, shaderWarpsPerSM)                                                              \
    X(amd_units, activeComputeUnitCount)                                                           \
    FLOATS(X, shaderSignedZeroInfNanPreserve)                                                      \
    FLOATS(X, shaderDenormPreserve)                                                                \
    FLOATS(X, shaderRoundingModeRTE)
// clang-format on

#define NAME(part, name) " " #name
const char cm_mimicked_facts[] = FEATURES(NAME) PROPERTIES(NAME);

#define SET(part, name) all->part.name = (__typeof__(all->part.name))cm_debug_option(#name, 0);

void cm_mimic_features(cm_features *all) {
    FEATURES(SET)
}

void cm_mimic_properties(cm_properties *all) {
    PROPERTIES(SET)
    const char *name = strstr(cm_settings.debug, NAME_OPTION);
    if (name) sscanf(name, NAME_OPTION "%255[^,]", all->core.properties.deviceName);
    VkPhysicalDeviceLimits *limits = &all->core.properties.limits;
    all->core.properties.deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    limits->maxComputeWorkGroupSize[0] = limits->maxComputeWorkGroupInvocations;
    all->v13.maxComputeWorkgroupSubgroups = limits->maxComputeWorkGroupInvocations;
    // The pipeline layout is still made by the real driver.
    limits->maxPushConstantsSize =
        CM_MIN(limits->maxPushConstantsSize, (uint32_t)cm_debug_option("maxPushConstantsSize", 0));
    // Here 0 would tie float16 to float64.
    all->v12.denormBehaviorIndependence = all->v12.roundingModeIndependence =
        (VkShaderFloatControlsIndependence)cm_debug_option(
            "independence", VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL);
}

// Each of these takes the field after the separator at `*text`, and moves on to the next one.

static int take_int(char **text) {
    return **text ? (int)strtol(*text + 1, text, 10) : 0;
}

static cm_dtype take_dtype(char **text) {
    char *tag = *text + (**text != '\0');
    size_t length = strcspn(tag, ":,");
    *text = tag + length;
    for (int dtype = 0; dtype < CM_DTYPE_COUNT; dtype++)
        if (strlen(cm_dtypes[dtype].tag) == length &&
            memcmp(cm_dtypes[dtype].tag, tag, length) == 0)
            return (cm_dtype)dtype;
    return CM_BOOL; // which no kernel asks for
}

void cm_mimic_shapes(cm_device_info *info, bool workgroup) {
    for (char *text = strstr(cm_settings.debug, SHAPE_OPTION); text;
         text = strstr(text, SHAPE_OPTION)) {
        text += strlen(SHAPE_OPTION) - 1;
        cm_matrix_shape shape;
        shape.m = take_int(&text);
        shape.n = take_int(&text);
        shape.k = take_int(&text);
        shape.workgroup_size = take_int(&text);
        shape.operand = take_dtype(&text);
        shape.accumulator = take_dtype(&text);
        if ((shape.workgroup_size > 0) == workgroup &&
            info->matrix_shape_count < CM_MAX_MATRIX_SHAPES)
            info->matrix_shapes[info->matrix_shape_count++] = shape;
    }
}
