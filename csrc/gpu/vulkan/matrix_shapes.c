// The products that a device's matrix units take.
#include "gpu/vulkan/vulkan.h"

static bool to_dtype(VkComponentTypeKHR type, bool bfloat16, cm_dtype *out_dtype) {
    switch (type) {
    case VK_COMPONENT_TYPE_FLOAT16_KHR: *out_dtype = CM_FLOAT16; return true;
    case VK_COMPONENT_TYPE_BFLOAT16_KHR: *out_dtype = CM_BFLOAT16; return bfloat16;
    case VK_COMPONENT_TYPE_FLOAT32_KHR: *out_dtype = CM_FLOAT32; return true;
    case VK_COMPONENT_TYPE_SINT8_KHR: *out_dtype = CM_INT8; return true;
    case VK_COMPONENT_TYPE_SINT32_KHR: *out_dtype = CM_INT32; return true;
    default: return false;
    }
}

// `types` are those of A, B, C and the result.
static void add_shape(cm_device_info *info, cm_matrix_shape shape,
                      const VkComponentTypeKHR types[4], bool bfloat16) {
    if (types[0] == types[1] && types[2] == types[3] &&
        to_dtype(types[0], bfloat16, &shape.operand) &&
        to_dtype(types[2], bfloat16, &shape.accumulator) &&
        (shape.operand != CM_INT8 || (info->int8 && info->storage8)) &&
        info->matrix_shape_count < CM_MAX_MATRIX_SHAPES)
        info->matrix_shapes[info->matrix_shape_count++] = shape;
}

#define TYPES_OF(entry)                                                                            \
    (const VkComponentTypeKHR[]) {                                                                 \
        (entry)->AType, (entry)->BType, (entry)->CType, (entry)->ResultType                        \
    }

bool cm_was_listed(VkResult result) {
    if (result >= VK_SUCCESS) return true;
    cm_post_message(
        "warning",
        "the driver cannot list its matrix products (VkResult %d), so a tier is not used", result);
    return false;
}

static void list_subgroup_shapes(cm_vulkan *device, bool bfloat16) {
    CM_LIST_PRODUCTS(device, CooperativeMatrixPropertiesKHR, COOPERATIVE_MATRIX_PROPERTIES_KHR);
    for (const VkCooperativeMatrixPropertiesKHR *entry = list; entry < list + count; entry++) {
        cm_matrix_shape shape = {
            .m = (int)entry->MSize, .n = (int)entry->NSize, .k = (int)entry->KSize};
        if (entry->scope == VK_SCOPE_SUBGROUP_KHR && !entry->saturatingAccumulation)
            add_shape(&device->base.info, shape, TYPES_OF(entry), bfloat16);
    }
}

static void list_workgroup_shapes(cm_vulkan *device, bool bfloat16) {
    CM_LIST_PRODUCTS(device, CooperativeMatrixFlexibleDimensionsPropertiesNV,
                     COOPERATIVE_MATRIX_FLEXIBLE_DIMENSIONS_PROPERTIES_NV);
    for (uint32_t i = 0; i < count; i++) {
        const VkCooperativeMatrixFlexibleDimensionsPropertiesNV *entry = &list[i];
        cm_matrix_shape shape = {.m = (int)entry->MGranularity,
                                 .n = (int)entry->NGranularity,
                                 .k = (int)entry->KGranularity,
                                 .workgroup_size = (int)entry->workgroupInvocations};
        if (entry->scope == VK_SCOPE_WORKGROUP_KHR && !entry->saturatingAccumulation)
            add_shape(&device->base.info, shape, TYPES_OF(entry), bfloat16);
    }
}

void cm_list_matrix_shapes(cm_vulkan *device, bool workgroup) {
    bool bfloat16 = device->features.bfloat16.shaderBFloat16CooperativeMatrix;
    if (device->base.mimics)
        cm_mimic_shapes(&device->base.info, workgroup);
    else if (workgroup)
        list_workgroup_shapes(device, bfloat16);
    else
        list_subgroup_shapes(device, bfloat16);
}
