// Keeping a network off matrix units that are slow, or that get a known network wrong.
#include "ops/core/self_test.h"

#include "ops/core/tiers.h"
#include "ops/matmul/calibrate.h"
#include "ops/mlp/internal.h"

// Ragged, and of integers so small that sums in float16 are exact. Vectors take so few outputs.
enum { ROWS = 70, INPUTS = 21, HIDDEN = 32, OUTPUTS = 5 };
enum { FIRST_SIZE = HIDDEN * (INPUTS + 1), PARAMETERS = FIRST_SIZE + OUTPUTS * (HIDDEN + 1) };
static const cm_layer layers[] = {{INPUTS, HIDDEN, true, CM_RELU},
                                  {HIDDEN, OUTPUTS, true, CM_NO_ACTIVATION}};

static void apply(const cm_layer *layer, const float *parameters, const float *x, float *y) {
    for (int64_t i = 0; i < layer->outputs; i++) {
        y[i] = parameters[layer->outputs * layer->inputs + i];
        for (int64_t j = 0; j < layer->inputs; j++)
            y[i] += parameters[i * layer->inputs + j] * x[j];
        if (layer->activation == CM_RELU && y[i] < 0) y[i] = 0;
    }
}

static cm_status test_network(cm_device *device, cm_kernel_test test) {
    float parameters[PARAMETERS], expected[ROWS][OUTPUTS];
    for (int i = 0; i < PARAMETERS; i++) parameters[i] = (float)(cm_pattern(-i) % 2);
    for (int row = 0; row < ROWS; row++) {
        float x[INPUTS], hidden[HIDDEN];
        for (int i = 0; i < INPUTS; i++) x[i] = (float)cm_pattern(row * INPUTS + i);
        apply(&layers[0], parameters, x, hidden);
        apply(&layers[1], parameters + FIRST_SIZE, hidden, expected[row]);
    }
    cm_network *network;
    CM_TRY(cm_network_create(device, layers, CM_COUNT(layers), CM_FLOAT16, parameters, PARAMETERS,
                             &network));
    network->checks_overflow = false; // A report would be raised in the user's work.
    cm_weight_order order = *network->order;
    order.in_quads &= test != CM_TEST_STAGED_NETWORK;
    network->order = &order;

    cm_view x = {0}, y;
    cm_status status = cm_upload_pattern(device, ROWS, INPUTS, &x);
    if (status == CM_OK) status = cm_network_run(network, NULL, &x, &y);
    if (status == CM_OK) {
        status = cm_compare_known(&y, (const float *)expected);
        cm_buffer_release(y.buffer);
    }
    cm_buffer_release(x.buffer);
    cm_network_destroy(network);
    return status;
}

cm_status cm_plan_trusted_network(const cm_network *network, cm_row_source source, int64_t rows,
                                  cm_network_plan *out_plan) {
    static const cm_kernel_test tests[] = {[CM_STAGED_NETWORK] = CM_TEST_STAGED_NETWORK,
                                           [CM_QUAD_NETWORK] = CM_TEST_QUAD_NETWORK,
                                           [CM_VECTOR_NETWORK] = CM_TEST_VECTOR_NETWORK};
    *out_plan = cm_plan_network(network, source);
    if (out_plan->kernel == CM_PORTABLE_NETWORK) return CM_OK;
    cm_device *device = network->weights.device;
    bool trusted;
    CM_TRY(cm_matrices_pay(device, 2 * (double)network->weight_count * (double)rows, 0, &trusted));
    if (trusted) CM_TRY(cm_self_test(device, tests[out_plan->kernel], test_network, &trusted));
    if (trusted) return CM_OK;
    cm_tier cap = cm_swap_max_tier(CM_TIER_PORTABLE);
    *out_plan = cm_plan_network(network, source);
    cm_swap_max_tier(cap);
    return CM_OK;
}
