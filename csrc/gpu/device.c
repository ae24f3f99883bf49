// Describing and opening a device, and noticing when it is gone.
#include <stdio.h>
#include <string.h>

#include "gpu/internal.h"

const cm_device_info *cm_device_describe(const cm_device *device) {
    return &device->info;
}

cm_status cm_device_usable(const cm_device *device) {
    if (cm_forked())
        return cm_fail(CM_FAILED,
                       "this process was forked after coopml started its drivers, which do not "
                       "survive a fork. Start workers with multiprocessing's 'spawn' method");
    if (device->lost)
        return cm_fail(CM_DEVICE_LOST,
                       "%s was lost, with its arrays: its driver crashed or reset. New arrays, and "
                       "coopml.get_device(), open it again",
                       device->info.name);
    return CM_OK;
}

cm_status cm_lose_device(cm_device *device, const char *call) {
    if (!device) return cm_fail(CM_DEVICE_LOST, "%s found the device lost", call);
    device->lost = true;
    return cm_device_usable(device);
}

cm_status cm_planned_status(cm_device *device, const char *call) {
    if (device && cm_fault_strikes(CM_FAULT_LOSS)) return cm_lose_device(device, call);
    if (!cm_fault_strikes(CM_FAULT_DRIVER)) return CM_OK;
    return cm_fail(CM_OUT_OF_MEMORY, "%s ran out of memory", call);
}

bool cm_is_hidden(const char *option) {
    return cm_debug_option(option, cm_debug_option("minimal", 0));
}

const char *cm_vendor_name(uint32_t pci_id) {
    switch (pci_id) {
    case 0x1002: return "AMD";
    case 0x1010: return "Imagination";
    case 0x106B: return "Apple";
    case 0x10DE: return "NVIDIA";
    case 0x13B5: return "Arm";
    case 0x1414: return "Microsoft";
    case 0x14E4: return "Broadcom";
    case 0x5143: return "Qualcomm";
    case 0x8086: return "Intel";
    case 0x10005: return "Mesa";
    case 0x10006: return "PoCL";
    default: return "unknown";
    }
}

void cm_finish_description(cm_device *device, bool rounds_float16, const char *note) {
    cm_device_info *info = &device->info;
    // The tiles were sized for NVIDIA's own compiler. Others need some of their 256 in reserve.
    bool is_nvidias = strcmp(info->vendor, "NVIDIA") == 0 && !strstr(info->driver, "NVK");
    int registers = is_nvidias || info->kind == CM_CPU   ? CM_MOST_REGISTERS
                    : strcmp(info->vendor, "Intel") == 0 ? 128
                                                         : 192;
    info->registers = (int)cm_debug_option("registers", registers);
    info->max_push_constants = (int)cm_debug_option("max_push", info->max_push_constants);
    info->max_workgroups = (uint32_t)cm_debug_option("max_groups", info->max_workgroups);
    device->max_blocks = (uint32_t)cm_debug_option("max_blocks", device->max_blocks);
    info->max_allocation -= info->max_allocation % CM_BUFFER_ALIGNMENT;
    if (cm_settings.memory_limit)
        info->total_memory = CM_MIN(info->total_memory, cm_settings.memory_limit);
    // For shaders/core/prelude.glsl. The text is also part of the disk cache's key.
    snprintf(device->feature_defines, sizeof device->feature_defines,
             "#define HAS_FLOAT16 %d\n#define HAS_FLOAT16_ROUNDING %d\n#define HAS_INT64 %d\n"
             "#define HAS_FLOAT64 %d\n#define HAS_STORAGE8 %d\n#define HAS_STORAGE16 %d\n"
             "#define IS_CPU %d\n#define REGISTERS %d\n#define MAY_SPLIT_FMA %d\n%s\n",
             info->float16, rounds_float16, info->int64, info->float64, info->storage8,
             info->storage16, info->kind == CM_CPU, info->registers,
             cm_debug_option("split_fma", device->may_split_fma) != 0, note);
}

cm_status cm_device_open(cm_device *device) {
    CM_TRY(cm_device_usable(device));
    if (device->is_open) return CM_OK;
    cm_stream_start(device);
    cm_status status = device->backend->open(device);
    if (status != CM_OK)
        return cm_fail(status, "cannot open %s: %s", device->info.name, cm_error());
    status = cm_checks_create(device);
    device->is_open = status == CM_OK;
    if (!device->is_open) {
        device->backend->wait_idle(device);
        cm_blocks_destroy(device);
        device->backend->close(device);
    }
    return status;
}

cm_status cm_device_synchronize(cm_device *device) {
    if (!device->is_open && !device->lost) return CM_OK;
    return cm_stream_wait(device, device->stream.submitted + device->stream.recording);
}

uint64_t cm_device_submissions(const cm_device *device) {
    return device->stream.submitted;
}
