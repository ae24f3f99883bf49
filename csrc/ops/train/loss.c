#include "ops/train/loss.h"

#include "ops/core/promotion.h"
#include "ops/expression/loop.h"

enum { LUMINANCE = 4, LUMINANCE_SUM };

const char *const cm_loss_names[CM_LOSS_COUNT] = {
    "l1",
    "l2",
    "relative_l1",
    "relative_l2",
    "relative_l2_luminance",
    "relative_l2_luminance_sum",
    "mape",
    "smape",
    "huber",
    "cross_entropy",
    "binary_cross_entropy",
    "given_gradient",
};

cm_status cm_check_objective(const cm_objective *objective, int64_t rows, int64_t outputs) {
    const cm_view *target = objective->target, *weights = objective->weights;
    bool labels = objective->loss == CM_CROSS_ENTROPY;
    if (objective->loss < 0 || objective->loss >= CM_LOSS_COUNT || rows < 1 ||
        outputs > INT32_MAX / 2 || (objective->loss == LUMINANCE && outputs < 3) ||
        (objective->loss == LUMINANCE_SUM && outputs < 6) ||
        (labels && cm_is_float(target->dtype)) ||
        !cm_shapes_equal(&target->shape, &(cm_shape){labels ? 1 : 2, {rows, outputs}}) ||
        (weights && (weights->dtype != CM_FLOAT32 ||
                     !cm_shapes_equal(&weights->shape, &(cm_shape){1, {rows}}))))
        return cm_fail(CM_BAD_VALUE, "the loss does not fit a target of shape %s, or its weights",
                       cm_format_shape(&target->shape).text);
    return CM_OK;
}

int64_t cm_objective_span(const cm_objective *objective) {
    return CM_MAX(cm_view_span(objective->target),
                  objective->weights ? cm_view_span(objective->weights) : 0);
}

// A cross-entropy has the softmax or the sigmoid built in, and works on the logits.
static cm_activation activation_before(cm_loss loss, cm_activation activation) {
    bool built_in = (loss == CM_CROSS_ENTROPY && activation == CM_SOFTMAX) ||
                    (loss == CM_BINARY_CROSS_ENTROPY && activation == CM_SIGMOID);
    return built_in ? CM_NO_ACTIVATION : activation;
}

void cm_pass_objective(cm_launch *launch, bool wide, const cm_objective *objective,
                       cm_activation activation, int64_t outputs) {
    const cm_view *target = objective->target;
    bool labels = objective->loss == CM_CROSS_ENTROPY;
    int64_t vector = 16 / cm_dtypes[target->dtype].size;
    activation = activation_before(objective->loss, activation);
    cm_define(launch, "LOSS", objective->loss);
    cm_define(launch, "OUTPUTS", (int)outputs);
    cm_define(launch, "SOFTMAX", activation == CM_SOFTMAX);
    cm_define_text(launch, "OUTPUT_ACTIVATION",
                   cm_activation_names[activation == CM_SOFTMAX ? CM_NO_ACTIVATION : activation]);
    cm_define_text(launch, "TARGET_T", cm_dtypes[target->dtype].tag);
    cm_define(launch, "TARGET_ALIGNED",
              cm_is_float(target->dtype) && vector >= 4 && outputs % 8 == 0 &&
                  target->strides[1] == 1 && target->strides[0] % vector == 0 &&
                  target->offset % vector == 0);

    cm_pass_view(launch, target, false);
    cm_pass_view(launch, objective->weights, false);
    cm_pass_index(launch, wide, target->strides[0]);
    cm_pass_index(launch, wide, labels ? 0 : target->strides[1]);
    cm_pass_index(launch, wide, objective->weights ? objective->weights->strides[0] : 0);
    cm_pass_float(launch, objective->loss == CM_GIVEN_GRADIENT
                              ? 1
                              : 1 / (double)cm_shape_size(&target->shape));
    cm_pass_float(launch, objective->huber_delta);
}

static cm_status launch_loss(const cm_objective *objective, cm_activation activation,
                             const cm_view *logits, const cm_view results[2]) {
    int threads = cm_streaming_threads(logits->device);
    int64_t size = cm_shape_size(&logits->shape);
    cm_launch launch;
    cm_launch_begin(&launch, logits->device, "train/loss.comp", "loss", CM_TIER_PORTABLE, threads);
    bool wide;
    CM_TRY(cm_choose_index(&launch, CM_MAX(size, cm_objective_span(objective)), &wide));
    cm_pass_objective(&launch, wide, objective, activation, logits->shape.dims[1]);
    cm_pass_view(&launch, logits, false);
    cm_pass_view(&launch, &results[0], true);
    cm_pass_view(&launch, &results[1], true);
    cm_pass_index(&launch, wide, logits->shape.dims[0]);
    return cm_launch_run(&launch, CM_CEIL_DIV(results[1].shape.dims[0], threads),
                         32 * CM_COST_OF_BYTE * (double)size);
}

cm_status cm_loss_gradient(const cm_objective *objective, cm_activation activation,
                           const cm_view *logits, cm_view out_views[2]) {
    if (logits->dtype != CM_FLOAT32 || logits->shape.ndim != 2 || !cm_view_is_contiguous(logits))
        return cm_fail(CM_BAD_VALUE, "logits are a row-major float32 matrix");
    int64_t rows = logits->shape.dims[0], outputs = logits->shape.dims[1];
    CM_TRY(cm_check_objective(objective, rows, outputs));
    // COUPLED in the shader.
    bool whole_rows = activation == CM_SOFTMAX || objective->loss == CM_CROSS_ENTROPY ||
                      objective->loss == LUMINANCE || objective->loss == LUMINANCE_SUM;
    cm_shape parts = {1, {rows * (whole_rows ? 1 : CM_CEIL_DIV(outputs, 8))}};
    CM_TRY(cm_view_create(logits->device, CM_FLOAT32, &logits->shape, &out_views[0]));
    cm_status status = cm_view_create(logits->device, CM_FLOAT32, &parts, &out_views[1]);
    if (status == CM_OK) status = launch_loss(objective, activation, logits, out_views);
    return cm_keep_if_ok(cm_keep_if_ok(status, &out_views[0]), &out_views[1]);
}
