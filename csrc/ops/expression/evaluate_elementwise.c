// The launch of shaders/expression/elementwise.comp.
#include <stdlib.h>

#include "ops/expression/evaluate.h"
#include "ops/expression/loop.h"

enum { TILE_ROWS = 32, SHORTEST_TILED_SIDE = 16 }; // TILE_ROWS as in the shader
enum { LONGEST_REPEATED = 24 };                    // nodes
// Up to this many elements, a launch costs more than moving them one by one.
enum { LARGEST_SCATTERED = 1 << 17 };

// If an input runs across the result's rows, moves the dimension that it runs along next to them.
static bool arrange_for_tiles(cm_loop *loop) {
    cm_layout *layout = &loop->layout;
    int inner = layout->rank - 1;
    for (int i = 0; i < loop->out && layout->shape[inner] >= SHORTEST_TILED_SIDE; i++) {
        if (!loop->views[i]->buffer) continue;
        for (int d = inner - 1; d >= 0; d--) {
            int64_t stride = llabs(layout->strides[d][i]);
            if (!stride || stride >= llabs(layout->strides[inner][i]) ||
                layout->shape[d] < SHORTEST_TILED_SIDE)
                continue;
            cm_layout_swap(layout, d, inner - 1);
            return true;
        }
    }
    return false;
}

// A GPU's memory is kept busy only if each thread has enough loads in flight.
static int items_a_thread(const cm_loop *loop, const cm_device *device) {
    if (cm_device_describe(device)->kind == CM_CPU ||
        loop->expression->node_count > LONGEST_REPEATED)
        return 1;
    int bytes = 0;
    for (int i = 0; i < loop->out; i++)
        if (loop->accesses[i] != CM_REPEATED)
            bytes += loop->lanes * cm_dtypes[loop->views[i]->dtype].size;
    return bytes <= 8 ? 4 : bytes <= 32 ? 2 : 1;
}

// With a thread to spare for each element, a GPU need not evaluate heavy functions in turn.
static bool spreads_out(const cm_expression *expression, const cm_view *out) {
    const cm_device_info *info = cm_device_describe(out->device);
    return info->kind != CM_CPU && cm_expression_is_heavy(expression) &&
           cm_shape_size(&out->shape) <=
               (int64_t)info->compute_units * cm_streaming_threads(out->device);
}

static cm_status pass_nodes(cm_loop *loop, cm_launch *launch, int64_t reach) {
    CM_TRY(cm_loop_pass(loop, launch, reach));
    cm_define_text(launch, "FETCHES", "");
    for (int i = 0; i < loop->out; i++)
        if (loop->views[i]->buffer)
            cm_define_entry(launch, "FETCH", "sii", cm_dtypes[loop->views[i]->dtype].tag, i,
                            loop->accesses[i]);
    cm_loop_define_result(loop, launch, false);
    cm_pass_index(launch, loop->wide, cm_loop_count(loop, 0, loop->layout.rank));
    return CM_OK;
}

static cm_status launch_nodes(const char *name, const cm_expression *expression,
                              const cm_view *out) {
    cm_loop loop;
    cm_loop_begin(&loop, expression, out);
    int rank = loop.layout.rank, threads = cm_streaming_threads(out->device);
    bool tiled = arrange_for_tiles(&loop), spreads = spreads_out(expression, out);
    // A thread takes both parts of a complex number, which share most of their work.
    bool pairs = loop.layout.shape[rank - 1] == 2;
    cm_loop_vectorise(&loop, rank - 1, loop.out, spreads && !pairs ? 1 : CM_MAX_LANES);
    int64_t count = cm_loop_count(&loop, 0, rank), groups;

    cm_launch launch;
    cm_launch_begin(&launch, out->device, "expression/elementwise.comp", name, CM_TIER_PORTABLE,
                    threads);
    if (tiled) {
        cm_define(&launch, "TILED", 1);
        groups = cm_loop_count(&loop, 0, rank - 2) *
                 CM_CEIL_DIV(loop.layout.shape[rank - 2], TILE_ROWS) *
                 CM_CEIL_DIV(loop.layout.shape[rank - 1], threads / TILE_ROWS);
    } else {
        int items = spreads ? 1 : items_a_thread(&loop, out->device);
        cm_define(&launch, "ITEMS", items);
        groups = CM_CEIL_DIV(count, (int64_t)items * threads);
    }
    CM_TRY(pass_nodes(&loop, &launch, 0));
    return cm_launch_run(&launch, groups, cm_loop_cost(&loop));
}

cm_status cm_launch_elementwise(const char *name, const cm_expression *expression,
                                const cm_view *out) {
    const cm_view *from = expression->view_count ? expression->views[0] : NULL;
    if (expression->node_count > 1 || (from && !from->buffer))
        return launch_nodes(name, expression, out);

    // Copied as integers, NaNs and denormals keep their bits, and dtypes of a size share a kernel.
    cm_view bits = *out;
    bits.dtype = cm_bits_dtype(out);
    cm_input input = {
        .view = from, .dtype = bits.dtype, .bits = from ? 0 : expression->constants[0]};
    cm_expression copy;
    cm_expression_begin(&copy);
    cm_expression_read(&copy, input);
    return launch_nodes(name, &copy, &bits);
}

// Whether the scatter reads only the result, and each element once, so that its offset tells the
// thread that computes it where it goes. `moves` is the scatter's loop, in the order of its values.
static bool can_scatter(const cm_expression *expression, const cm_view *out, const cm_loop *moves) {
    const cm_view *positions = moves->views[0], *targets = moves->views[1];
    const cm_view *values = moves->views[moves->out];
    for (int i = 0; i < expression->view_count; i++)
        if (expression->views[i]->buffer == out->buffer ||
            expression->views[i]->buffer == targets->buffer)
            return false;
    int64_t span = 0;
    for (int d = moves->layout.rank - 1; d >= 0; d--) {
        if (moves->layout.strides[d][moves->out] <= span) return false;
        span += moves->layout.strides[d][moves->out] * (moves->layout.shape[d] - 1);
    }
    return values->buffer == out->buffer && values->dtype == out->dtype &&
           positions->buffer != out->buffer && targets->buffer != out->buffer &&
           cm_view_is_contiguous(out) && values->offset >= out->offset &&
           values->offset + span < out->offset + cm_shape_size(&out->shape);
}

cm_status cm_evaluate_and_scatter(const char *name, const cm_expression *expression,
                                  const cm_view *out, const cm_scatter_views *scatter,
                                  bool *out_launched) {
    cm_expression operands;
    cm_expression_begin(&operands);
    cm_expression_read(&operands, cm_input_of(&scatter->positions));
    cm_expression_read(&operands, cm_input_of(&scatter->targets));
    cm_loop loop, moves;
    cm_loop_begin(&moves, &operands, &scatter->values);
    int64_t count = cm_shape_size(&out->shape);
    // A plain copy keeps its bits only in a kernel of its own.
    *out_launched = expression->node_count > 1 && count <= LARGEST_SCATTERED &&
                    can_scatter(expression, out, &moves);
    if (!*out_launched) return CM_OK;

    cm_loop_begin(&loop, expression, out);
    cm_loop_vectorise(&loop, loop.layout.rank - 1, loop.out, 1);
    int threads = cm_streaming_threads(out->device);
    cm_launch launch;
    cm_launch_begin(&launch, out->device, "expression/elementwise.comp", name, CM_TIER_PORTABLE,
                    threads);
    cm_define(&launch, "ITEMS", 1);
    cm_define(&launch, "SCATTER_RANK", moves.layout.rank);
    cm_define_text(&launch, "POSITION_T", cm_dtypes[scatter->positions.dtype].tag);
    int64_t reach = cm_view_span(&scatter->targets) +
                    scatter->axis_length * CM_MAX(llabs(scatter->axis_stride), 1);
    CM_TRY(pass_nodes(&loop, &launch, CM_MAX(reach, cm_view_span(&scatter->positions))));
    cm_pass_view(&launch, &scatter->positions, false);
    cm_pass_view(&launch, &scatter->targets, true);
    cm_pass_layout(&launch, loop.wide, &moves.layout);
    cm_pass_index(&launch, loop.wide, scatter->values.offset - out->offset);
    cm_pass_index(&launch, loop.wide, scatter->axis_length);
    cm_pass_index(&launch, loop.wide, scatter->axis_stride);
    // Arguments that go through a buffer would cost the command that this saves.
    *out_launched =
        launch.arguments_size <= (size_t)cm_device_describe(out->device)->max_push_constants;
    if (!*out_launched) return CM_OK;
    return cm_launch_run(&launch, CM_CEIL_DIV(count, threads), 2 * cm_loop_cost(&loop));
}
