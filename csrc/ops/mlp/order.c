// The order in which a device's subgroups hold a block of weights.
#include "gpu/program.h"
#include "ops/core/tiers.h"
#include "ops/expression/elementwise.h"
#include "ops/mlp/internal.h"

enum { SIZE = CM_WEIGHT_BLOCK * CM_WEIGHT_BLOCK };

static uint16_t float16_of(int whole) {
    int exponent = 31 - __builtin_clz((unsigned)whole | 1);
    return whole ? (uint16_t)(((exponent + 14) << 10) + (whole << (10 - exponent))) : 0;
}

typedef struct {
    uint32_t held[SIZE];
    float quads[SIZE];
} findings;

// Which of a block's elements a thread holds, where the fragments are in quads.
static uint32_t quad_position(int lane, int element) {
    int row = lane / 4 + element / 4 * 8, column = lane % 4 * 2 + element % 2 + element / 2 % 2 * 8;
    return (uint32_t)(row * CM_WEIGHT_BLOCK + column);
}

static bool may_have_quads(const cm_matrix_shape *shape) {
    return shape->m == CM_WEIGHT_BLOCK && shape->n == CM_WEIGHT_BLOCK;
}

// Leaves them as they are if a thread does not hold eight elements.
static cm_status probe(cm_device *device, const cm_matrix_shape *shape, findings *found) {
    uint16_t positions[SIZE];
    for (int i = 0; i < SIZE; i++) positions[i] = float16_of(i);
    cm_view from, to;
    CM_TRY(cm_upload(device, CM_FLOAT16, &(cm_shape){1, {SIZE}}, positions, &from));
    cm_status status = cm_upload(device, CM_UINT32, &(cm_shape){2, {2, SIZE}}, found, &to);
    if (status == CM_OK) {
        cm_launch launch;
        cm_launch_begin(&launch, device, "mlp/probe.comp", "probe", CM_TIER_COOPMAT,
                        cm_device_describe(device)->subgroup_size);
        cm_define_matrix_shape(&launch, shape);
        cm_define(&launch, "TRY_QUADS", may_have_quads(shape));
        cm_pass_input(&launch, from.buffer, 0);
        cm_pass_output(&launch, to.buffer, 0);
        status = cm_launch_run(&launch, 1, 0);
    }
    if (status == CM_OK) status = cm_download(&to, found);
    cm_buffer_release(from.buffer);
    cm_buffer_release(to.buffer);
    return status;
}

static cm_status find_order(cm_device *device, cm_weight_order *out_order) {
    *out_order = (cm_weight_order){0};
    for (int i = 0; i < SIZE; i++) out_order->place[i] = (uint8_t)i;
    if (!(cm_working_tiers(device) >> CM_TIER_COOPMAT & 1) || cm_debug_option("plain_fragments", 0))
        return CM_OK;
    const cm_matrix_shape *shape = cm_find_matrix_shape(device, CM_FLOAT16, CM_FLOAT32);
    // Networks run on the matrix units only if those have float16 accumulators too.
    if (!cm_find_matrix_shape(device, CM_FLOAT16, CM_FLOAT16) || shape->n != shape->k ||
        shape->k > CM_WEIGHT_BLOCK ||
        shape->n * shape->k != 8 * cm_device_describe(device)->subgroup_size)
        return CM_OK;

    findings probed = {0};
    const uint32_t *held = probed.held;
    cm_capture *capture = cm_begin_aside();
    cm_status status = probe(device, shape, &probed);
    cm_end_aside(capture);
    CM_TRY(status);
    out_order->by_thread = cm_device_describe(device)->runs_nothing;
    out_order->in_quads =
        out_order->by_thread && may_have_quads(shape) && cm_debug_option("same_layouts", 0);

    cm_weight_order found = {.by_thread = true, .in_quads = !cm_debug_option("no_quads", 0)};
    for (int i = 0; i < SIZE; i++)
        found.in_quads &= probed.quads[i] == (float)i && held[i] == quad_position(i / 8, i % 8);
    for (int i = 0; i < SIZE; i++) found.place[held[i] % SIZE] = (uint8_t)i;
    for (int i = 0; i < SIZE; i++)
        if (held[found.place[i]] != (uint32_t)i) return CM_OK;
    *out_order = found;
    return CM_OK;
}

cm_status cm_find_weight_order(cm_device *device, const cm_weight_order **out_order) {
    static struct {
        bool known;
        cm_weight_order order;
    } orders[CM_MAX_DEVICES];
    int index = cm_device_describe(device)->number;
    if (!orders[index].known) {
        cm_weight_order order;
        CM_TRY(find_order(device, &order));
        orders[index].order = order;
        orders[index].known = true;
    }
    *out_order = &orders[index].order;
    return CM_OK;
}

cm_status cm_has_quad_layout(cm_device *device, bool *out_has) {
    const cm_weight_order *order;
    CM_TRY(cm_find_weight_order(device, &order));
    *out_has = order->in_quads;
    return CM_OK;
}
