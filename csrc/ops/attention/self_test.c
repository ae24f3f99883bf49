// A known attention: ragged, causal, and of several blocks of keys.
#include <math.h>

#include "ops/attention/plan.h"
#include "ops/core/self_test.h"
#include "ops/expression/elementwise.h"

enum { QUERIES = 40, KEYS = 72, LARGEST_SIZE = 64 };
// The first rows of q, k, v and dy among the inputs, and of y, dq, dk and dv among the results.
enum { Q = 0, K = Q + QUERIES, V = K + KEYS, Y = V + KEYS, ROWS = Y + QUERIES };
#define SCALE 0.0625

typedef struct {
    int size;
    float expected[ROWS * LARGEST_SIZE], statistics[QUERIES][4];
} answer;

static double dot(int size, int row, int other) {
    int sum = 0;
    for (int i = 0; i < size; i++) sum += cm_pattern(row * size + i) * cm_pattern(other * size + i);
    return sum;
}

static void add_row(answer *known, int to, double factor, int from) {
    for (int i = 0; i < known->size; i++)
        known->expected[to * known->size + i] +=
            (float)factor * (float)cm_pattern(from * known->size + i);
}

static void solve(answer *known) {
    for (int query = 0; query < QUERIES; query++) {
        int seen = KEYS - QUERIES + query + 1;
        double weights[KEYS], total = 0, mean = 0;
        for (int key = 0; key < seen; key++)
            total += weights[key] = exp(SCALE * dot(known->size, Q + query, K + key));
        for (int key = 0; key < seen; key++)
            mean += weights[key] / total * dot(known->size, Y + query, V + key);
        known->statistics[query][0] = (float)mean;
        for (int key = 0; key < seen; key++) {
            double weight = weights[key] / total;
            double dscore = SCALE * weight * (dot(known->size, Y + query, V + key) - mean);
            add_row(known, Y + query, weight, V + key);
            add_row(known, Q + query, dscore, K + key);
            add_row(known, K + key, dscore, Q + query);
            add_row(known, V + key, weight, Y + query);
        }
    }
}

static cm_view rows_of(cm_view matrix, int first, int count) {
    matrix.offset = first * matrix.strides[0];
    matrix.shape.dims[0] = count;
    return matrix;
}

static cm_status check_forward(const cm_attention_inputs *inputs, const answer *known) {
    cm_view y;
    CM_TRY(cm_attention(inputs, &y));
    cm_status status = cm_compare_known(&y, &known->expected[(size_t)Y * known->size]);
    cm_buffer_release(y.buffer);
    return status;
}

static cm_status check_backward(const cm_attention_inputs *inputs, const cm_view *dy,
                                const answer *known) {
    cm_view statistics, all;
    CM_TRY(cm_upload(dy->device, CM_FLOAT32, &(cm_shape){2, {QUERIES, 4}}, known->statistics,
                     &statistics));
    bool ran = false;
    cm_status status =
        cm_view_create(dy->device, CM_FLOAT32, &(cm_shape){2, {Y, known->size}}, &all);
    if (status == CM_OK) {
        cm_view dq = rows_of(all, Q, QUERIES), dk = rows_of(all, K, KEYS),
                dv = rows_of(all, V, KEYS);
        status = cm_attention_gradient(
            inputs, &(cm_attention_gradients){dy, &statistics, &dq, &dk, &dv}, &ran);
    }
    if (status == CM_OK && ran) status = cm_compare_known(&all, known->expected);
    cm_buffer_release(statistics.buffer);
    cm_buffer_release(all.buffer);
    return status;
}

cm_status cm_test_attention(cm_device *device, cm_kernel_test test) {
    answer *known = cm_calloc(1, sizeof *known);
    if (!known) return cm_no_host_memory();
    // Small heads compile faster, but warpgroups do not take them.
    known->size = test == CM_TEST_WARPGROUP_ATTENTION ? LARGEST_SIZE : LARGEST_SIZE / 2;
    solve(known);
    cm_view all;
    cm_status status = cm_upload_pattern(device, ROWS, known->size, &all);
    if (status == CM_OK) {
        cm_view q = rows_of(all, Q, QUERIES), k = rows_of(all, K, KEYS), v = rows_of(all, V, KEYS);
        cm_view dy = rows_of(all, Y, QUERIES);
        cm_attention_inputs inputs = {
            .q = &q, .k = &k, .v = &v, .scale = &(double){SCALE}, .causal = true};
        status = test == CM_TEST_ATTENTION_GRADIENT ? check_backward(&inputs, &dy, known)
                                                    : check_forward(&inputs, known);
        cm_buffer_release(all.buffer);
    }
    cm_free(known);
    return status;
}
