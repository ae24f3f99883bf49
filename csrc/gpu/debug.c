// The switches of _COOPML_DEBUG, with which the tests make one device behave like many.
#include <stdlib.h>
#include <string.h>

#include "gpu/internal.h"

static const char switches[] =
    // Lower a limit.
    " max_groups max_push max_blocks budget first_budget max_kernels max_cache_bytes max_subgroups"
    " registers fft_threads"
    // Hide a feature, or offer the least that Vulkan allows.
    " no_float16 no_int64 no_float64 no_small_storage no_small_integers no_float_atomics no_quads"
    " no_narrowing minimal"
    // Force a path, or prefer a matrix shape. `stand_in` gives any OpenCL device the coopmat tier,
    // and at 2 gives it to users' kernels too, whose threads must then stay together.
    " staging wide_index plain_fragments same_layouts vector_inference stand_in matrix_n matrix_k"
    " split_fma"
    // Spoil a tier's results or source, or widen the indices in shaders alone.
    " wrong_tier broken_tier wrong_arguments"
    // Spoil the self-tests of single kernels: a bit for each cm_kernel_test.
    " wrong_kernels"
    // Count as an unknown GPU, which is measured (1) or not (0); multiply the measured times.
    " calibrate slow_plain slow_matrices"
    // Reorder commands (vulkan/reverse.c), or pair CPU drivers (devices.c).
    " reverse no_barriers uuids preferred"
    // Pose as other Vulkan drivers (vulkan/instance.c), or offer other memory (vulkan/memory.c).
    " drivers two_heaps"
    // Run no kernel, and write down what the driver made of each (vulkan/assembly.c).
    " dry_run"
    // Compile for another device, which these and cm_mimicked_facts describe.
    " mimic name architecture shape independence maxPushConstantsSize";

static const char *next_item(const char *item) {
    item += strcspn(item, ",");
    return item + (*item == ',');
}

static bool lists(const char *names, const char *name, size_t length) {
    for (; (names = strchr(names, ' ')); names++)
        if (strcspn(names + 1, " ") == length && memcmp(names + 1, name, length) == 0) return true;
    return false;
}

cm_status cm_check_debug_options(const char *text) {
    for (const char *item = text; *item; item = next_item(item)) {
        size_t length = strcspn(item, "=,");
        if (length == 0 && *item == ',') continue;
        if (!lists(switches, item, length) && !lists(cm_mimicked_facts, item, length))
            return cm_fail(CM_BAD_VALUE, "_COOPML_DEBUG: unknown switch '%.*s'", (int)length, item);
        if (item[length] != '=' || strspn(item + length + 1, "-0123456789") == 0)
            return cm_fail(CM_BAD_VALUE, "_COOPML_DEBUG: write %.*s=INTEGER", (int)length, item);
    }
    return CM_OK;
}

int64_t cm_debug_option(const char *name, int64_t fallback) {
    for (const char *item = cm_settings.debug; item && *item; item = next_item(item)) {
        size_t length = strlen(name);
        if (strncmp(item, name, length) == 0 && item[length] == '=')
            return strtoll(item + length + 1, NULL, 10);
    }
    return fallback;
}
