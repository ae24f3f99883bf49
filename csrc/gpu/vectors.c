// Cooperative vectors: what a device offers, and its opaque layouts of a matrix.
#include <stdio.h> // TRIAL
#include <stdlib.h>
#include <string.h>

#include "gpu/internal.h"

enum { MAX_LISTED = 256, LEAST_COMPONENTS = 128 };

static bool has_float16_product(const cm_device *device, bool transposed) {
    if (device->mimics) return true;
    VkCooperativeVectorPropertiesNV list[MAX_LISTED] = {0};
    for (int i = 0; i < MAX_LISTED; i++)
        list[i].sType = VK_STRUCTURE_TYPE_COOPERATIVE_VECTOR_PROPERTIES_NV;
    uint32_t count = MAX_LISTED;
    PFN_vkGetPhysicalDeviceCooperativeVectorPropertiesNV query =
        CM_INSTANCE_FUNCTION(vkGetPhysicalDeviceCooperativeVectorPropertiesNV);
    if (!query || query(device->physical, &count, list) < 0) return false;

    const VkComponentTypeKHR half = VK_COMPONENT_TYPE_FLOAT16_KHR;
    if (getenv("LIST_VECTORS")) for (const VkCooperativeVectorPropertiesNV *entry = list; entry < list + count; entry++) printf("vec %d %d %d %d %d t%d\n", entry->inputType, entry->inputInterpretation, entry->matrixInterpretation, entry->biasInterpretation, entry->resultType, entry->transpose); // TRIAL
    for (const VkCooperativeVectorPropertiesNV *entry = list; entry < list + count; entry++)
        if (entry->inputType == half && entry->inputInterpretation == half &&
            entry->matrixInterpretation == half && entry->biasInterpretation == half &&
            entry->resultType == half && (entry->transpose || !transposed))
            return true;
    return false;
}

void cm_describe_vectors(cm_device *device, const cm_properties *all) {
    const cm_features *features = &device->features;
    if (getenv("LIST_VECTORS")) printf("vectors %d %d f16 %d f32 %d max %u\n", features->coopvec.cooperativeVector, features->coopvec.cooperativeVectorTraining, all->coopvec.cooperativeVectorTrainingFloat16Accumulation, all->coopvec.cooperativeVectorTrainingFloat32Accumulation, all->coopvec.maxCooperativeVectorComponents); // TRIAL
    const VkSubgroupFeatureFlags votes =
        VK_SUBGROUP_FEATURE_VOTE_BIT | VK_SUBGROUP_FEATURE_ARITHMETIC_BIT;
    if (!features->coopvec.cooperativeVector ||
        !(all->coopvec.cooperativeVectorSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT) ||
        all->coopvec.maxCooperativeVectorComponents < LEAST_COMPONENTS ||
        (all->v11.subgroupSupportedOperations & votes) != votes ||
        !has_float16_product(device, false))
        return;
    device->info.tiers |= 1U << CM_TIER_COOPVEC;
    device->info.trains_vectors = features->coopvec.cooperativeVectorTraining &&
                                  all->coopvec.cooperativeVectorTrainingFloat32Accumulation &&
                                  has_float16_product(device, true);
}

// Positions travel as the bits of normal numbers, which no conversion may change.
static uint32_t first_mark(int size) {
    return size == 2 ? 0x400 : 0x3F800000;
}

static cm_status read_marks(const char *converted, int64_t length, int size, int count,
                            int32_t *out_places) {
    memset(out_places, 0xFF, (size_t)count * sizeof *out_places);
    int found = 0;
    for (int32_t place = 0; place < length; place++) {
        uint32_t bits = 0;
        memcpy(&bits, converted + (int64_t)place * size, (size_t)size);
        if (bits == 0) continue;
        uint32_t position = bits - first_mark(size);
        if (position >= (uint32_t)count || out_places[position] >= 0) goto unusable;
        out_places[position] = place;
        found++;
    }
    if (found == count) return CM_OK;
unusable:
    return cm_fail(CM_FAILED, "the driver's layout of a matrix is more than a reordering");
}

cm_status cm_find_vector_layout(const cm_device *device, const cm_vector_matrix *matrix,
                                int32_t *out_places, int *out_size) {
    int size = cm_dtypes[matrix->dtype].size, count = matrix->rows * matrix->columns;
    if (device->mimics) {
        for (int i = 0; i < count; i++) out_places[i] = i;
        *out_size = count * size;
        return CM_OK;
    }
    PFN_vkConvertCooperativeVectorMatrixNV convert =
        CM_INSTANCE_FUNCTION(vkConvertCooperativeVectorMatrixNV);
    if (!convert) return cm_fail(CM_FAILED, "the driver cannot convert matrices");
    VkComponentTypeKHR type =
        size == 2 ? VK_COMPONENT_TYPE_FLOAT16_KHR : VK_COMPONENT_TYPE_FLOAT32_KHR;
    size_t bytes = 0;
    VkConvertCooperativeVectorMatrixInfoNV info = {
        .sType = VK_STRUCTURE_TYPE_CONVERT_COOPERATIVE_VECTOR_MATRIX_INFO_NV,
        .srcSize = (size_t)count * (size_t)size,
        .pDstSize = &bytes,
        .srcComponentType = type,
        .dstComponentType = type,
        .numRows = (uint32_t)matrix->rows,
        .numColumns = (uint32_t)matrix->columns,
        .srcLayout = VK_COOPERATIVE_VECTOR_MATRIX_LAYOUT_ROW_MAJOR_NV,
        .srcStride = (size_t)matrix->columns * (size_t)size,
        .dstLayout = matrix->training ? VK_COOPERATIVE_VECTOR_MATRIX_LAYOUT_TRAINING_OPTIMAL_NV
                                      : VK_COOPERATIVE_VECTOR_MATRIX_LAYOUT_INFERENCING_OPTIMAL_NV,
    };
    CM_TRY(CM_VULKAN(NULL, convert, device->handle, &info));

    char *converted = calloc(bytes + info.srcSize, 1);
    if (!converted) return cm_no_host_memory();
    for (int i = 0; i < count; i++)
        memcpy(converted + bytes + (size_t)i * (size_t)size,
               &(uint32_t){first_mark(size) + (uint32_t)i}, (size_t)size);
    info.srcData.hostAddress = converted + bytes;
    info.dstData.hostAddress = converted;
    cm_status status = CM_VULKAN(NULL, convert, device->handle, &info);
    if (status == CM_OK)
        status = read_marks(converted, (int64_t)bytes / size, size, count, out_places);
    free(converted);
    *out_size = (int)bytes;
    return status;
}
