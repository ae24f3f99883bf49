#include "ops/array/sort.h"

#include "ops/array/scan.h"
#include "ops/core/promotion.h"
#include "ops/expression/elementwise.h"
#include "ops/expression/loop.h"

enum {
    ITEMS = 16, // as in shaders/array/sort.comp
    DIGITS = 256,
    FEWEST_THREADS = 32,
    SHARED_BYTES_PER_THREAD = 84,
    LONGEST_RANKED = 128,
    LONGEST_ROW = INT32_MAX - (1 << 16),
};

typedef enum { RANK_ROWS, SORT_TILES, COUNT_DIGITS, MOVE_DIGITS } stage;

// Row-major rows of values, and the places that they came from. Either buffer may be missing.
typedef struct {
    cm_view values, positions;
    int64_t length;
} rows;

typedef struct {
    cm_device *device;
    cm_dtype dtype;
    bool descending, values, positions;
    int threads;
    int64_t row_count, keep;
} job;

static void release_rows(const rows *data) {
    cm_buffer_release(data->values.buffer);
    cm_buffer_release(data->positions.buffer);
}

// Allocates rows. The caller releases them, after a failure too.
static cm_status create_rows(const job *sort, int64_t length, bool last, rows *out_rows) {
    cm_shape shape = {2, {sort->row_count, length}};
    *out_rows = (rows){.length = length};
    if (sort->values || !last)
        CM_TRY(cm_view_create(sort->device, sort->dtype, &shape, &out_rows->values));
    if (!sort->positions) return CM_OK;
    return cm_view_create(sort->device, last ? cm_default_integer(sort->device) : CM_INT32, &shape,
                          &out_rows->positions);
}

static int64_t tiles_of(const job *sort, const rows *data) {
    return CM_CEIL_DIV(data->length, (int64_t)sort->threads * ITEMS);
}

static cm_status launch_stage(const job *sort, stage which, const rows *from, const rows *to,
                              cm_buffer *counts, int byte) {
    static const char *const names[] = {"sort", "sort", "sort_count", "sort_move"};
    int64_t size = sort->row_count * from->length, tiles = tiles_of(sort, from);
    cm_launch launch;
    cm_launch_begin(&launch, sort->device, "array/sort.comp", names[which], CM_TIER_PORTABLE,
                    sort->threads);
    cm_define(&launch, "STAGE", (int)which);
    cm_define_text(&launch, "KEY_T", cm_dtypes[sort->dtype].tag);
    cm_define(&launch, "POSITIONS", sort->positions && which != COUNT_DIGITS);
    cm_pass_input(&launch, from->values.buffer, cm_view_byte_offset(&from->values));
    cm_pass_input(&launch, from->positions.buffer, 0);
    cm_pass_output(&launch, to->values.buffer, 0);
    cm_pass_output(&launch, to->positions.buffer, 0);
    (which == COUNT_DIGITS ? cm_pass_output : cm_pass_input)(&launch, counts, 0);
    bool wide;
    CM_TRY(cm_choose_index(&launch, size, &wide));
    cm_pass_index(&launch, wide, size);
    const int64_t sizes[] = {from->length,
                             to->length,
                             tiles,
                             sort->keep,
                             byte,
                             sort->descending,
                             to->positions.dtype == CM_INT64};
    for (int i = 0; i < CM_COUNT(sizes); i++) cm_pass_u32(&launch, (uint32_t)sizes[i]);
    int64_t groups =
        which == RANK_ROWS ? CM_CEIL_DIV(size, sort->threads) : sort->row_count * tiles;
    double cost = which <= SORT_TILES ? 400.0 * cm_dtypes[sort->dtype].size : 400;
    return cm_launch_run(&launch, groups, cost * (double)size);
}

static cm_status sort_by_byte(const job *sort, const rows *from, const rows *to, int byte) {
    cm_view counts, ends = {0};
    cm_shape shape = {2, {sort->row_count, DIGITS * tiles_of(sort, from)}};
    const cm_reduction *sum;
    CM_TRY(cm_find_reduction("sum", &sum));
    CM_TRY(cm_view_create(sort->device, CM_INT32, &shape, &counts));
    cm_status status = launch_stage(sort, COUNT_DIGITS, from, &(rows){0}, counts.buffer, byte);
    if (status == CM_OK) status = cm_scan(sum, &counts, 1, &counts.dtype, false, &ends);
    if (status == CM_OK) status = launch_stage(sort, MOVE_DIGITS, from, to, ends.buffer, byte);
    cm_buffer_release(counts.buffer);
    cm_buffer_release(ends.buffer);
    return status;
}

// Replaces `data` by each pass's result. The caller releases it, after a failure too.
static cm_status sort_rows(job *sort, rows *data) {
    const cm_device_info *info = cm_device_describe(sort->device);
    int most = cm_streaming_threads(sort->device);
    while (most * SHARED_BYTES_PER_THREAD > info->max_shared_memory) most /= 2;
    // Few survive each tile, so sorting those again is quicker than moving whole rows.
    bool selects = 4 * sort->keep <= (int64_t)most * ITEMS;
    cm_status status = CM_OK;
    for (int byte = 0, last = false; !last && status == CM_OK; byte++) {
        sort->threads = data->length <= LONGEST_RANKED ? most : FEWEST_THREADS;
        while (sort->threads < most && tiles_of(sort, data) > 1) sort->threads *= 2;
        int64_t whole = tiles_of(sort, data) - 1,
                rest = data->length - whole * sort->threads * ITEMS;
        bool moves = whole && !selects;
        last = moves ? byte == cm_dtypes[sort->dtype].size - 1 : !whole;
        int64_t length = last    ? sort->keep
                         : moves ? data->length
                                 : whole * sort->keep + CM_MIN(rest, sort->keep);
        rows next;
        status = create_rows(sort, length, last, &next);
        if (status == CM_OK && moves)
            status = sort_by_byte(sort, data, &next, byte);
        else if (status == CM_OK)
            status = launch_stage(sort, data->length <= LONGEST_RANKED ? RANK_ROWS : SORT_TILES,
                                  data, &next, NULL, 0);
        release_rows(data);
        *data = next;
    }
    return status;
}

cm_status cm_sort(const cm_view *view, bool descending, int64_t keep, cm_view *out_values,
                  cm_view *out_positions) {
    cm_shape shape = view->shape;
    int64_t length = shape.ndim ? shape.dims[shape.ndim - 1] : -1;
    if (keep < 0 || keep > length || length > LONGEST_ROW)
        return cm_fail(CM_BAD_VALUE,
                       "sort: cannot keep %lld elements a row of shape %s; a row has at most %d",
                       (long long)keep, cm_format_shape(&shape).text, LONGEST_ROW);
    shape.dims[shape.ndim - 1] = 1;
    job sort = {.device = view->device,
                .dtype = view->dtype,
                .descending = descending,
                .values = out_values,
                .positions = out_positions,
                .row_count = cm_shape_size(&shape),
                .keep = keep};
    shape.dims[shape.ndim - 1] = keep;

    rows data = {.length = length};
    bool empty = cm_shape_size(&shape) == 0;
    cm_status status =
        empty ? create_rows(&sort, keep, true, &data) : cm_contiguous(view, &data.values);
    if (status == CM_OK && !empty) status = sort_rows(&sort, &data);
    if (status != CM_OK) {
        release_rows(&data);
        return status;
    }
    if (out_values) cm_view_reshape(&data.values, &shape), *out_values = data.values;
    if (out_positions) cm_view_reshape(&data.positions, &shape), *out_positions = data.positions;
    return CM_OK;
}

static cm_status launch_search(const cm_view *haystack, const cm_view *needles, bool right,
                               const cm_view *out) {
    if (cm_shape_size(&out->shape) == 0) return CM_OK;
    cm_expression read;
    cm_expression_begin(&read);
    cm_expression_read(&read, cm_input_of(needles));
    cm_loop loop;
    cm_loop_begin(&loop, &read, out);
    cm_loop_vectorise(&loop, loop.layout.rank - 1, loop.out, 1);
    int threads = cm_streaming_threads(out->device);
    int64_t count = cm_shape_size(&out->shape), length = haystack->shape.dims[0];

    cm_launch launch;
    cm_launch_begin(&launch, out->device, "array/search.comp", "search", CM_TIER_PORTABLE, threads);
    cm_define_text(&launch, "KEY_T", cm_dtypes[haystack->dtype].tag);
    CM_TRY(cm_loop_pass(&loop, &launch, CM_MAX(cm_view_span(haystack), length)));
    const int64_t sizes[] = {count, length, haystack->strides[0], right};
    for (int i = 0; i < CM_COUNT(sizes); i++) cm_pass_index(&launch, loop.wide, sizes[i]);
    cm_pass_input(&launch, haystack->buffer, cm_view_byte_offset(haystack));
    return cm_launch_run(&launch, CM_CEIL_DIV(count, threads),
                         256 * CM_COST_OF_BYTE * (double)count);
}

cm_status cm_search(const cm_view *haystack, const cm_view *needles, bool right,
                    cm_view *out_view) {
    if (haystack->shape.ndim != 1 || haystack->dtype != needles->dtype)
        return cm_fail(CM_BAD_VALUE,
                       "searchsorted needs a vector of the values' dtype, not shape %s",
                       cm_format_shape(&haystack->shape).text);
    CM_TRY(cm_view_create(needles->device, cm_default_integer(needles->device), &needles->shape,
                          out_view));
    return cm_keep_if_ok(launch_search(haystack, needles, right, out_view), out_view);
}
