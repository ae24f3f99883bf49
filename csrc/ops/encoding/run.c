// The encodings' own kernels: the features, and their gradients.
#include "ops/array/reduce.h"
#include "ops/encoding/encoding.h"
#include "ops/expression/elementwise.h"
#include "ops/expression/loop.h"

// The columns of a grid that are worked on together, so that their levels, at the usual 2 MiB a
// column, stay in a large GPU's cache. Sums take more, to spread coarse levels' atomics.
enum { READ_COLUMNS = 4, SUMMED_COLUMNS = 8 };
// As in table_gradient.comp. With fewer rows, adding up the replicas costs more than they save.
enum { REPLICAS = 16, MOST_CROWDED = 32768, LEAST_CROWDING_ROWS = 16384 };

cm_status cm_check_encoding_rows(const cm_encoding *encoding, const cm_view *x,
                                 const cm_view *dfeatures) {
    cm_device *device = cm_encoding_device(encoding);
    if (x->device != device || (dfeatures && dfeatures->device != device))
        return cm_fail(CM_BAD_VALUE, "the encoding and its arrays are on different devices");
    if (x->dtype != CM_FLOAT32 || (dfeatures && dfeatures->dtype != CM_FLOAT32))
        return cm_fail(CM_BAD_TYPE, "an encoding's coordinates and gradients are float32");
    if (x->shape.ndim != 2 || x->shape.dims[1] != cm_encoding_inputs(encoding))
        return cm_fail(CM_BAD_VALUE, "the encoding takes coordinates of shape (rows, %d), not %s",
                       cm_encoding_inputs(encoding), cm_format_shape(&x->shape).text);
    cm_shape shape = {2, {x->shape.dims[0], cm_encoding_width(encoding)}};
    if (dfeatures &&
        !(cm_shapes_equal(&dfeatures->shape, &shape) && cm_view_is_contiguous(dfeatures)))
        return cm_fail(CM_BAD_VALUE, "the features' gradient must be row-major, of shape %s",
                       cm_format_shape(&shape).text);
    return CM_OK;
}

// A launch of a kernel built on shaders/encoding/rows.glsl.
typedef struct {
    cm_launch launch;
    int64_t groups;
    double cost;
} row_launch;

static cm_status begin_rows(row_launch *rows, const char *file, const char *name,
                            const cm_encoding *encoding, const cm_view *x, const cm_view *direction,
                            int tasks, int band) {
    if (direction && (direction->device != x->device ||
                      !cm_view_holds(direction, CM_FLOAT32, cm_shape_size(&x->shape))))
        return cm_fail(CM_BAD_VALUE, "the directions must be row-major, like the coordinates");
    cm_launch *launch = &rows->launch;
    int threads = cm_streaming_threads(x->device);
    band = CM_MIN(band, tasks);
    int64_t count = x->shape.dims[0], groups_a_band = CM_CEIL_DIV(count * band, threads);
    rows->groups = groups_a_band * CM_CEIL_DIV(tasks, band);
    rows->cost = cm_encoding_cost(encoding) * (double)count;

    cm_launch_begin(launch, x->device, file, name, CM_TIER_PORTABLE, threads);
    cm_define_encoding(launch, encoding);
    cm_define(launch, "TASKS", tasks);
    cm_define(launch, "BAND", band);
    cm_define(launch, "DIRECTED", direction != NULL);
    bool wide;
    int64_t reach = count * CM_MAX(tasks, cm_encoding_width(encoding));
    CM_TRY(cm_choose_index(launch, CM_MAX(reach, cm_view_span(x)), &wide));
    cm_pass_encoding(launch, encoding);
    cm_pass_view(launch, x, false);
    cm_pass_view(launch, direction, false);
    cm_pass_index(launch, wide, count);
    cm_pass_index(launch, wide, x->strides[0]);
    cm_pass_index(launch, wide, x->strides[1]);
    cm_pass_u32(launch, (uint32_t)groups_a_band);
    return CM_OK;
}

static cm_status launch_forward(const cm_encoding *encoding, const cm_view *x,
                                const cm_view *direction, const cm_view *out) {
    int width = cm_encoding_width(encoding);
    row_launch rows;
    if (cm_encoding_is_paired(encoding) && !direction && width % 4 == 0) {
        CM_TRY(begin_rows(&rows, "encoding/forward_pairs.comp", "encode", encoding, x, NULL,
                          width / 2, READ_COLUMNS / 2));
    } else {
        CM_TRY(begin_rows(&rows, "encoding/forward.comp", "encode", encoding, x, direction, width,
                          cm_encoding_has_table(encoding) ? READ_COLUMNS : width));
    }
    cm_define_text(&rows.launch, "OUT_T", cm_dtypes[out->dtype].tag);
    cm_pass_output(&rows.launch, out->buffer, 0);
    return cm_launch_run(&rows.launch, rows.groups, rows.cost);
}

cm_status cm_encode(const cm_encoding *encoding, const cm_view *x, const cm_view *direction,
                    cm_dtype dtype, cm_view *out_view) {
    CM_TRY(cm_check_encoding_rows(encoding, x, NULL));
    if (dtype != CM_FLOAT16 && dtype != CM_FLOAT32)
        return cm_fail(CM_BAD_TYPE, "features are float16 or float32, not %s",
                       cm_dtypes[dtype].name);
    cm_shape shape = {2, {x->shape.dims[0], cm_encoding_width(encoding)}};
    CM_TRY(cm_view_create(x->device, dtype, &shape, out_view));
    return cm_keep_if_ok(launch_forward(encoding, x, direction, out_view), out_view);
}

static cm_status launch_input_gradient(const cm_encoding *encoding, const cm_view *x,
                                       const cm_view *dfeatures, const cm_view *out) {
    int inputs = cm_encoding_inputs(encoding);
    row_launch rows;
    CM_TRY(begin_rows(&rows, "encoding/input_gradient.comp", "encoding_input_gradient", encoding, x,
                      NULL, inputs, inputs));
    cm_pass_input(&rows.launch, dfeatures->buffer, cm_view_byte_offset(dfeatures));
    cm_pass_output(&rows.launch, out->buffer, 0);
    return cm_launch_run(&rows.launch, rows.groups, 4 * rows.cost);
}

cm_status cm_encoding_input_gradient(const cm_encoding *encoding, const cm_view *x,
                                     const cm_view *dfeatures, cm_view *out_view) {
    CM_TRY(cm_check_encoding_rows(encoding, x, dfeatures));
    CM_TRY(cm_view_create(x->device, CM_FLOAT32, &x->shape, out_view));
    return cm_keep_if_ok(launch_input_gradient(encoding, x, dfeatures, out_view), out_view);
}

// Where the table's gradient is added up.
typedef struct {
    cm_view all;
    cm_view largest; // of the features' gradient, if the sums are in fixed point
    int lead, crowded;
    int64_t terms; // the most in one sum
} table_sums;

static int64_t first_sum(const table_sums *sums) {
    return sums->lead + (int64_t)(REPLICAS - 1) * sums->crowded;
}

static void pass_sums(cm_launch *launch, const table_sums *sums) {
    uint32_t row_bits = 0;
    while ((int64_t)1 << row_bits < sums->terms) row_bits++;
    cm_define(launch, "FIXED_POINT", sums->largest.buffer != NULL);
    cm_define(launch, "REPLICAS", REPLICAS);
    cm_pass_output(launch, sums->all.buffer, 4 * first_sum(sums));
    cm_pass_input(launch, sums->largest.buffer, 0);
    cm_pass_u32(launch, row_bits);
}

static cm_status sum_terms(const cm_encoding *encoding, const cm_view *x, const cm_view *direction,
                           const cm_view *dfeatures, const table_sums *sums) {
    CM_TRY(cm_assign(&sums->all, (cm_input){.dtype = CM_FLOAT32}));
    row_launch rows;
    CM_TRY(begin_rows(&rows, "encoding/table_gradient.comp", "table_gradient", encoding, x,
                      direction, 2 * cm_encoding_width(encoding), 2 * SUMMED_COLUMNS));
    cm_pass_input(&rows.launch, dfeatures->buffer, cm_view_byte_offset(dfeatures));
    pass_sums(&rows.launch, sums);
    cm_pass_u32(&rows.launch, (uint32_t)sums->crowded);
    return cm_launch_run(&rows.launch, rows.groups, 2 * rows.cost);
}

static cm_status finish_sums(const table_sums *sums, int64_t count, const cm_view *out) {
    int threads = cm_streaming_threads(out->device);
    cm_launch launch;
    cm_launch_begin(&launch, out->device, "encoding/finish_sums.comp", "finish_sums",
                    CM_TIER_PORTABLE, threads);
    cm_pass_view(&launch, out, true);
    pass_sums(&launch, sums);
    cm_pass_u32(&launch, (uint32_t)count);
    return cm_launch_run(&launch, CM_CEIL_DIV(count, threads),
                         12 * CM_COST_OF_BYTE * (double)count);
}

cm_status cm_encoding_table_gradient(const cm_encoding *encoding, const cm_view *x,
                                     const cm_view *direction, const cm_view *dfeatures,
                                     bool deterministic, cm_view *out_view) {
    CM_TRY(cm_check_encoding_rows(encoding, x, dfeatures));
    if (!cm_encoding_has_table(encoding)) return cm_fail(CM_BAD_VALUE, "the encoding has no table");
    int64_t rows = x->shape.dims[0], size = cm_encoding_table_size(encoding);
    bool fixed = rows > 0 && (deterministic || !cm_device_describe(x->device)->float_atomics);
    table_sums sums = {.terms = rows * cm_encoding_table_uses(encoding)};
    if (!fixed) sums.lead = cm_encoding_lead(encoding);
    if (!fixed && rows >= LEAST_CROWDING_ROWS) sums.crowded = (int)CM_MIN(size, MOST_CROWDED);
    cm_shape words = {1, {fixed ? 2 * size : first_sum(&sums) + size}}, shape = {1, {size}};
    CM_TRY(cm_view_create(x->device, CM_FLOAT32, &words, &sums.all));
    *out_view = sums.all; // Floats are added up in place.
    out_view->shape = shape;
    out_view->offset = first_sum(&sums);
    cm_status status = CM_OK;
    if (fixed) {
        out_view->buffer = NULL;
        status = cm_largest_magnitudes(dfeatures, 3, &sums.largest)
                     ?: cm_view_create(x->device, CM_FLOAT32, &shape, out_view);
    }
    if (status == CM_OK)
        status = rows ? sum_terms(encoding, x, direction, dfeatures, &sums)
                      : cm_assign(out_view, (cm_input){.dtype = CM_FLOAT32});
    if (status == CM_OK) status = finish_sums(&sums, fixed ? size : sums.crowded, out_view);
    cm_buffer_release(sums.largest.buffer);
    if (fixed) cm_buffer_release(sums.all.buffer);
    return cm_keep_if_ok(status, out_view);
}
