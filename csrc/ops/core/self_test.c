#include "ops/core/self_test.h"

#include <math.h>

#include "gpu/program.h"
#include "ops/core/tiers.h"
#include "ops/expression/elementwise.h"

// Far above float16's rounding, and far below the effect of a misplaced element.
#define TOLERANCE 0.02

// A name is also the key of the stored verdict.
static const struct {
    const char *name;
    cm_tier tier;
} tests[] = {
    [CM_TEST_ATTENTION] = {"attention", CM_TIER_COOPMAT},
    [CM_TEST_WARPGROUP_ATTENTION] = {"attention on warpgroups", CM_TIER_WARPGROUP},
    [CM_TEST_ATTENTION_GRADIENT] = {"attention's gradient", CM_TIER_COOPMAT},
    [CM_TEST_STAGED_NETWORK] = {"the fused network", CM_TIER_COOPMAT},
    [CM_TEST_QUAD_NETWORK] = {"the fused network in registers", CM_TIER_COOPMAT},
    [CM_TEST_VECTOR_NETWORK] = {"the fused network on vectors", CM_TIER_COOPVEC},
};

static _Thread_local bool spoils;

int cm_pattern(int position) {
    return (int)(cm_hash(&position, sizeof position, 0) % 7) - 3;
}

cm_status cm_upload_pattern(cm_device *device, int rows, int columns, cm_view *out_view) {
    static const uint16_t float16_of[] = {0xC200, 0xC000, 0xBC00, 0, 0x3C00, 0x4000, 0x4200};
    uint16_t *values = cm_malloc(sizeof *values * (size_t)rows * (size_t)columns);
    if (!values) return cm_no_host_memory();
    for (int i = 0; i < rows * columns; i++) values[i] = float16_of[cm_pattern(i) + 3];
    cm_status status =
        cm_upload(device, CM_FLOAT16, &(cm_shape){2, {rows, columns}}, values, out_view);
    cm_free(values);
    return status;
}

// Infinities and NaN become large numbers. A kernel for the cast would have to be compiled.
static float from_float16(uint16_t bits) {
    int exponent = bits >> 10 & 31, digits = (bits & 1023) + (exponent ? 1024 : 0);
    return ldexpf((float)(bits >> 15 ? -digits : digits), CM_MAX(exponent, 1) - 25);
}

cm_status cm_compare_known(const cm_view *view, const float *expected) {
    size_t count = (size_t)cm_shape_size(&view->shape);
    void *data = cm_malloc(count * sizeof(float));
    if (!data) return cm_no_host_memory();
    cm_status status = cm_download(view, data);
    for (size_t i = 0; i < count && status == CM_OK; i++) {
        float found =
            view->dtype == CM_FLOAT16 ? from_float16(((uint16_t *)data)[i]) : ((float *)data)[i];
        if (spoils && i == count - 1) found += 1 + fabsf(found);
        if (!(fabsf(found - expected[i]) <= TOLERANCE * (1 + fabsf(expected[i]))))
            status = cm_fail(CM_FAILED, "it gave %g in place of %g", found, expected[i]);
    }
    cm_free(data);
    return status;
}

static cm_status run_aside(cm_device *device, cm_kernel_test test,
                           cm_status (*run)(cm_device *, cm_kernel_test)) {
    if (cm_passed_before(device, tests[test].name)) return CM_OK;
    spoils = cm_debug_option("wrong_kernels", 0) >> test & 1;
    cm_capture *capture = cm_begin_aside();
    cm_tier cap = cm_swap_max_tier(tests[test].tier);
    cm_status status = run(device, test);
    cm_swap_max_tier(cap);
    cm_end_aside(capture);
    if (status == CM_OK) cm_note_pass(device, tests[test].name);
    return status;
}

cm_status cm_self_test(cm_device *device, cm_kernel_test test,
                       cm_status (*run)(cm_device *device, cm_kernel_test test), bool *out_works) {
    static enum verdict { UNTESTED, WORKS, FAILS } verdicts[CM_MAX_DEVICES][CM_COUNT(tests)];
    const cm_device_info *info = cm_device_describe(device);
    enum verdict *verdict = &verdicts[info->number][test];
    // A test's own work comes here too.
    if (*verdict == UNTESTED && !cm_is_aside() && !info->runs_nothing) {
        cm_status status = run_aside(device, test, run);
        if (status != CM_OK && !cm_is_verdict(status)) return status;
        if (status != CM_OK && *verdict != FAILS)
            cm_post_message(
                "warning",
                "%s fails its self-test on the %s tier of %s, and runs on other kernels: %s",
                tests[test].name, cm_tier_names[tests[test].tier], info->name, cm_error());
        *verdict = status == CM_OK ? WORKS : FAILS;
    }
    *out_works = *verdict != FAILS;
    return CM_OK;
}
