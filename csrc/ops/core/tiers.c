#include "ops/core/tiers.h"

#include <string.h>

#include "gpu/program.h"
#include "ops/expression/elementwise.h"
#include "ops/matmul/matmul.h"

static unsigned working[CM_MAX_DEVICES];
static _Thread_local cm_tier cap = CM_TIER_COUNT - 1;

unsigned cm_working_tiers(const cm_device *device) {
    return working[cm_device_describe(device)->number];
}

unsigned cm_allowed_tiers(const cm_device *device) {
    return cm_working_tiers(device) & ((2U << cap) - 1);
}

void cm_drop_tier(const cm_device *device, cm_tier tier, const char *reason) {
    const cm_device_info *info = cm_device_describe(device);
    working[info->number] &= ~(1U << tier);
    cm_post_message("warning", "the %s tier is no longer used on %s: %s", cm_tier_names[tier],
                    info->name, reason);
}

cm_tier cm_swap_max_tier(cm_tier tier) {
    cm_tier previous = cap;
    cap = tier;
    return previous;
}

const cm_matrix_shape *cm_find_matrix_shape(const cm_device *device, cm_dtype operand,
                                            cm_dtype accumulator) {
    const cm_device_info *info = cm_device_describe(device);
    const cm_matrix_shape *best = NULL;
    int64_t best_score = 0;
    for (int i = 0; i < info->matrix_shape_count; i++) {
        const cm_matrix_shape *shape = &info->matrix_shapes[i];
        if (shape->operand != operand || shape->accumulator != accumulator || shape->workgroup_size)
            continue;
        bool preferred = shape->n == cm_debug_option("matrix_n", shape->n) &&
                         shape->k == cm_debug_option("matrix_k", shape->k);
        int64_t score = (int64_t)shape->m * shape->n * shape->k << (preferred ? 32 : 0);
        if (score > best_score) best = shape, best_score = score;
    }
    return best;
}

bool cm_has_matrix_shape(const cm_device *device, cm_matrix_shape shape) {
    const cm_device_info *info = cm_device_describe(device);
    for (int i = 0; i < info->matrix_shape_count; i++)
        if (memcmp(&info->matrix_shapes[i], &shape, sizeof shape) == 0) return true;
    return false;
}

void cm_define_matrix_shape(cm_launch *launch, const cm_matrix_shape *shape) {
    cm_define(launch, "MMA_M", shape->m);
    cm_define(launch, "MMA_N", shape->n);
    cm_define(launch, "MMA_K", shape->k);
}

// The known product: ragged, and of small integers, so that any order of summing is exact.
enum { M = 70, N = 40, K = 88, VALUES = 7 };
static const uint16_t float16_of[VALUES] = {0xC200, 0xC000, 0xBC00, 0, 0x3C00, 0x4000, 0x4200};

static int pattern(int position) {
    return (int)((unsigned)position * 2654435761U >> 16) % VALUES;
}

// `values` holds A, and then B transposed.
static cm_status multiply_on_vectors(cm_device *device, const uint16_t *values,
                                     float out_product[M][N]) {
    int32_t places[N * K];
    int length;
    CM_TRY(cm_find_vector_layout(device, N, K, places, &length));
    int64_t start = CM_ROUND_UP((int64_t)M * K, CM_VECTOR_ALIGNMENT), count = start + length;
    uint16_t *laid_out = cm_calloc((size_t)count, sizeof *laid_out);
    if (!laid_out) return cm_no_host_memory();
    memcpy(laid_out, values, sizeof *values * M * K);
    for (int i = 0; i < N * K; i++) laid_out[start + places[i]] = values[M * K + i];
    cm_view operands, c;
    cm_status status = cm_upload(device, CM_FLOAT16, &(cm_shape){1, {count}}, laid_out, &operands);
    cm_free(laid_out);
    CM_TRY(status);

    status = cm_view_create(device, CM_FLOAT32, &(cm_shape){2, {M, N}}, &c);
    if (status == CM_OK) {
        int threads = cm_device_describe(device)->subgroup_size;
        cm_launch launch;
        cm_launch_begin(&launch, device, "mlp/vector_test.comp", "test", CM_TIER_COOPVEC, threads);
        cm_define(&launch, "M", M);
        cm_define(&launch, "N", N);
        cm_define(&launch, "K", K);
        cm_pass_input(&launch, operands.buffer, 0);
        cm_pass_input(&launch, operands.buffer, 2 * start);
        cm_pass_output(&launch, c.buffer, 0);
        status = cm_launch_run(&launch, CM_CEIL_DIV(M, threads), 0);
    }
    if (status == CM_OK) status = cm_download(&c, out_product);
    cm_buffer_release(operands.buffer);
    cm_buffer_release(c.buffer);
    return status;
}

static cm_status multiply_pattern(cm_device *device, unsigned tiers, float out_product[M][N]) {
    uint16_t values[(M + N) * K];
    for (int i = 0; i < CM_COUNT(values); i++) values[i] = float16_of[pattern(i)];
    if (tiers == 1U << CM_TIER_COOPVEC) return multiply_on_vectors(device, values, out_product);
    cm_view a, b, c;
    CM_TRY(cm_upload(device, CM_FLOAT16, &(cm_shape){2, {M + N, K}}, values, &a));
    b = a;
    a.shape.dims[0] = M;
    b.shape.dims[0] = N;
    b.offset = (int64_t)M * K;
    cm_view_swap_axes(&b, 0, 1);

    cm_matmul_options options = {.dtype = &(cm_dtype){CM_FLOAT32}, .tiers = tiers};
    cm_status status = cm_matmul(&a, &b, &options, &c);
    cm_buffer_release(a.buffer);
    CM_TRY(status);
    status = cm_download(&c, out_product);
    cm_buffer_release(c.buffer);
    return status;
}

bool cm_passed_before(const cm_device *device, const char *name) {
    size_t size;
    void *stored = cm_cache_read(device, name, &size);
    bool passed = stored != NULL;
    cm_free(stored);
    return passed;
}

void cm_note_pass(const cm_device *device, const char *name) {
    cm_cache_write(device, name, "passed", 6);
}

// `tiers` is what the planner may use, and `name` the key of the stored verdict.
static cm_status test_kernels(cm_device *device, unsigned tiers, const char *name) {
    if (cm_passed_before(device, name)) return CM_OK;
    float found[M][N];
    cm_capture *capture = cm_begin_aside();
    cm_status status = multiply_pattern(device, tiers, found);
    cm_end_aside(capture);
    if (status != CM_OK || cm_device_describe(device)->runs_nothing) return status;

    int64_t spoiled = cm_debug_option("wrong_tier", -1);
    if (spoiled >= 0 && tiers >> spoiled == 1) found[M - 1][N - 1]++;
    for (int i = 0; i < M; i++) {
        for (int j = 0; j < N; j++) {
            int expected = 0;
            for (int k = 0; k < K; k++)
                expected += (pattern(i * K + k) - 3) * (pattern((M + j) * K + k) - 3);
            if (found[i][j] != (float)expected)
                return cm_fail(CM_FAILED, "a product gave %g in place of %d", found[i][j],
                               expected);
        }
    }
    cm_note_pass(device, name);
    return CM_OK;
}

bool cm_is_verdict(cm_status status) {
    return status == CM_FAILED || status == CM_COMPILE_FAILED;
}

// Under a capture, each product ends at its download, with CM_BAD_TYPE.
static cm_status plan_tests(void *device) {
    float unread[M][N];
    for (int tier = 0; tier < CM_TIER_COUNT; tier++) {
        bool has_tier = cm_device_describe(device)->tiers >> tier & 1;
        if (!has_tier || cm_passed_before(device, cm_tier_names[tier])) continue;
        cm_status status = multiply_pattern(device, 1U << tier, unread);
        if (status != CM_BAD_TYPE && !cm_is_verdict(status)) CM_TRY(status);
    }
    return CM_OK;
}

static cm_status test_tiers(cm_device *device, unsigned *out_passed) {
    const cm_device_info *info = cm_device_describe(device);
    cm_capture *capture = cm_begin_aside();
    cm_status compiled = cm_compile_ahead(plan_tests, device);
    cm_end_aside(capture);
    CM_TRY(compiled);
    for (int i = 0; i < CM_TIER_COUNT; i++) {
        cm_tier tier = (cm_tier)i;
        if (!(info->tiers >> tier & 1)) continue;
        cm_status status = test_kernels(device, 1U << tier, cm_tier_names[tier]);
        if (status == CM_OK)
            *out_passed |= 1U << tier;
        else if (status == CM_DEVICE_LOST && tier != CM_TIER_PORTABLE)
            return cm_fail(status,
                           "%s was lost in the self-test of the %s tier. If that happens again, "
                           "set COOPML_MAX_TIER=%s",
                           info->name, cm_tier_names[tier], cm_tier_names[tier - 1]);
        else if (!cm_is_verdict(status))
            return status;
        else if (tier == CM_TIER_PORTABLE)
            return cm_fail(status, "%s fails the self-test of the portable tier: %s", info->name,
                           cm_error());
        else
            cm_post_message("warning", "the %s tier fails its self-test on %s and is not used: %s",
                            cm_tier_names[tier], info->name, cm_error());
    }
    return CM_OK;
}

cm_status cm_prepare_device(cm_device *device) {
    CM_TRY(cm_device_open(device));
    if (cm_working_tiers(device)) return CM_OK;
    unsigned passed = 0;
    CM_TRY(test_tiers(device, &passed));
    working[cm_device_describe(device)->number] = passed;
    return CM_OK;
}

cm_status cm_test_packing(cm_device *device, bool *out_works) {
    static enum { UNTESTED, WORKS, FAILS } verdicts[CM_MAX_DEVICES];
    const cm_device_info *info = cm_device_describe(device);
    if (verdicts[info->number] == UNTESTED) {
        cm_status status = test_kernels(device, 1U << CM_TIER_COOPMAT | CM_ONLY_PACKING, "packing");
        if (status != CM_OK && !cm_is_verdict(status)) return status;
        verdicts[info->number] = status == CM_OK ? WORKS : FAILS;
        if (status != CM_OK)
            cm_post_message("warning",
                            "packed products fail their self-test on %s and are not "
                            "used: %s",
                            info->name, cm_error());
    }
    *out_works = verdicts[info->number] == WORKS;
    return CM_OK;
}
