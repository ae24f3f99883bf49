// Checking the kernels of a device that is not there. With the debug option mimic=1, further
// options replace what the driver says, and kernels are written to the cache's folder, not run.
//
// Features and limits go by their names in Vulkan, and are 0 unless given. Each product of the
// matrix units is an option "shape=m:n:k:workgroup_size:operand:accumulator", with dtypes as tags.
#include <stdlib.h>
#include <string.h>

#include "gpu/vulkan/vulkan.h"

#define SHAPE_OPTION ",shape="
#define SET(structure, name)                                                                       \
    (structure).name = (__typeof__((structure).name))cm_debug_option(#name, 0)

void cm_mimic_features(cm_features *all) {
    SET(all->core.features, shaderInt16);
    SET(all->core.features, shaderInt64);
    SET(all->core.features, shaderFloat64);
    SET(all->v11, storageBuffer16BitAccess);
    SET(all->v12, storageBuffer8BitAccess);
    SET(all->v12, shaderFloat16);
    SET(all->v12, shaderInt8);
    SET(all->v12, vulkanMemoryModel);
    SET(all->v13, subgroupSizeControl);
    SET(all->v13, computeFullSubgroups);
    SET(all->coopmat, cooperativeMatrix);
    SET(all->coopmat2, cooperativeMatrixWorkgroupScope);
    SET(all->coopmat2, cooperativeMatrixFlexibleDimensions);
    SET(all->coopmat2, cooperativeMatrixConversions);
    SET(all->coopmat2, cooperativeMatrixPerElementOperations);
    SET(all->coopmat2, cooperativeMatrixTensorAddressing);
    SET(all->coopvec, cooperativeVector);
    SET(all->replicated, shaderReplicatedComposites);
    SET(all->bfloat16, shaderBFloat16Type);
    SET(all->bfloat16, shaderBFloat16CooperativeMatrix);
    SET(all->float_atomics, shaderBufferFloat32AtomicAdd);
}

void cm_mimic_properties(cm_properties *all) {
    VkPhysicalDeviceLimits *limits = &all->core.properties.limits;
    all->core.properties.deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    SET(all->core.properties, vendorID);
    SET(*limits, maxComputeSharedMemorySize);
    SET(*limits, maxComputeWorkGroupInvocations);
    limits->maxComputeWorkGroupSize[0] = limits->maxComputeWorkGroupInvocations;
    // The pipeline layout is still made by the real driver.
    limits->maxPushConstantsSize =
        CM_MIN(limits->maxPushConstantsSize, (uint32_t)cm_debug_option("maxPushConstantsSize", 0));
    SET(all->v11, subgroupSize);
    all->v13.maxComputeWorkgroupSubgroups = limits->maxComputeWorkGroupInvocations;
    SET(all->v13, minSubgroupSize);
    SET(all->v13, maxSubgroupSize);
    SET(all->v13, requiredSubgroupSizeStages);
    SET(all->coopmat2, cooperativeMatrixWorkgroupScopeReservedSharedMemory);
    SET(all->coopvec, cooperativeVectorSupportedStages);
    SET(all->coopvec, maxCooperativeVectorComponents);
    SET(all->nvidia_units, shaderSMCount);
    SET(all->nvidia_units, shaderWarpsPerSM);
    SET(all->amd_units, activeComputeUnitCount);
#define SET_FLOATS(name)                                                                           \
    SET(all->v12, name##Float16);                                                                  \
    SET(all->v12, name##Float32);                                                                  \
    SET(all->v12, name##Float64)
    SET_FLOATS(shaderSignedZeroInfNanPreserve);
    SET_FLOATS(shaderDenormPreserve);
    SET_FLOATS(shaderRoundingModeRTE);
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
