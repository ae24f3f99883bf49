// Cooperative vectors: what a device offers, and its opaque layout of a matrix.
#include <string.h>

#include "gpu/vulkan/vulkan.h"

enum { LEAST_COMPONENTS = 128 };

static bool has_float16_product(const cm_vulkan *device) {
    if (device->base.mimics) return true;
    CM_LIST_PRODUCTS(device, CooperativeVectorPropertiesNV, COOPERATIVE_VECTOR_PROPERTIES_NV);
    const VkComponentTypeKHR half = VK_COMPONENT_TYPE_FLOAT16_KHR;
    for (const VkCooperativeVectorPropertiesNV *entry = list; entry < list + count; entry++)
        if (entry->inputType == half && entry->inputInterpretation == half &&
            entry->matrixInterpretation == half && entry->biasInterpretation == half &&
            entry->resultType == half)
            return true;
    return false;
}

void cm_describe_vectors(cm_vulkan *device, const cm_properties *all) {
    const cm_features *features = &device->features;
    const VkSubgroupFeatureFlags votes =
        VK_SUBGROUP_FEATURE_VOTE_BIT | VK_SUBGROUP_FEATURE_ARITHMETIC_BIT;
    if (!features->coopvec.cooperativeVector || !features->replicated.shaderReplicatedComposites ||
        !(all->coopvec.cooperativeVectorSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT) ||
        all->coopvec.maxCooperativeVectorComponents < LEAST_COMPONENTS ||
        (all->v11.subgroupSupportedOperations & votes) != votes || !has_float16_product(device))
        return;
    device->base.info.tiers |= 1U << CM_TIER_COOPVEC;
}

// Positions travel as the bits of normal numbers, which no conversion may change.
enum { FIRST_MARK = 0x400 };

static cm_status read_marks(const uint16_t *converted, int length, int count, int32_t *out_places) {
    memset(out_places, 0xFF, (size_t)count * sizeof *out_places);
    int marks = 0, found = 0;
    for (int32_t place = 0; place < length; place++) {
        int position = converted[place] - FIRST_MARK;
        marks += converted[place] != 0;
        if (position < 0 || position >= count || out_places[position] >= 0) continue;
        out_places[position] = place;
        found++;
    }
    if (found == count && marks == count) return CM_OK;
    return cm_fail(CM_FAILED, "the driver's layout of a matrix is more than a reordering");
}

cm_status cm_find_vector_layout(const cm_device *base, int rows, int columns, int32_t *out_places,
                                int *out_length) {
    CM_TRY(cm_device_usable(base));
    const cm_vulkan *device = cm_vulkan_of(base);
    int count = *out_length = rows * columns;
    if (device->base.mimics) {
        for (int i = 0; i < count; i++) out_places[i] = i;
        return CM_OK;
    }
    PFN_vkConvertCooperativeVectorMatrixNV convert =
        CM_INSTANCE_FUNCTION(vkConvertCooperativeVectorMatrixNV);
    if (!convert) return cm_fail(CM_FAILED, "the driver cannot convert matrices");
    size_t size = 0;
    VkConvertCooperativeVectorMatrixInfoNV info = {
        .sType = VK_STRUCTURE_TYPE_CONVERT_COOPERATIVE_VECTOR_MATRIX_INFO_NV,
        .srcSize = (size_t)count * sizeof(uint16_t),
        .pDstSize = &size,
        .srcComponentType = VK_COMPONENT_TYPE_FLOAT16_KHR,
        .dstComponentType = VK_COMPONENT_TYPE_FLOAT16_KHR,
        .numRows = (uint32_t)rows,
        .numColumns = (uint32_t)columns,
        .srcLayout = VK_COOPERATIVE_VECTOR_MATRIX_LAYOUT_ROW_MAJOR_NV,
        .srcStride = (size_t)columns * sizeof(uint16_t),
        .dstLayout = VK_COOPERATIVE_VECTOR_MATRIX_LAYOUT_INFERENCING_OPTIMAL_NV,
    };
    CM_TRY(CM_VULKAN(NULL, convert, device->handle, &info));

    int length = *out_length = (int)CM_CEIL_DIV(size, sizeof(uint16_t));
    uint16_t *converted = cm_calloc((size_t)length + (size_t)count, sizeof *converted);
    if (!converted) return cm_no_host_memory();
    for (int i = 0; i < count; i++) converted[length + i] = (uint16_t)(FIRST_MARK + i);
    info.srcData.hostAddress = converted + length;
    info.dstData.hostAddress = converted;
    cm_status status = CM_VULKAN(NULL, convert, device->handle, &info);
    if (status == CM_OK) status = read_marks(converted, length, count, out_places);
    cm_free(converted);
    return status;
}
