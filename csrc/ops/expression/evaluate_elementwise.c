// The launch of shaders/expression/elementwise.comp.
#include <stdlib.h>

#include "ops/expression/evaluate.h"
#include "ops/expression/loop.h"

enum { TILE_ROWS = 32, SHORTEST_TILED_SIDE = 16 }; // TILE_ROWS as in the shader
enum { LONGEST_REPEATED = 24 };                    // nodes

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

static cm_status launch_nodes(const char *name, const cm_expression *expression,
                              const cm_view *out) {
    cm_loop loop;
    cm_loop_begin(&loop, expression, out);
    int rank = loop.layout.rank, threads = cm_streaming_threads(out->device);
    bool tiled = arrange_for_tiles(&loop);
    cm_loop_vectorise(&loop, rank - 1, loop.out, CM_MAX_LANES);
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
        int items = items_a_thread(&loop, out->device);
        cm_define(&launch, "ITEMS", items);
        groups = CM_CEIL_DIV(count, (int64_t)items * threads);
    }
    CM_TRY(cm_loop_pass(&loop, &launch, 0));
    cm_define_text(&launch, "FETCHES", "");
    for (int i = 0; i < loop.out; i++)
        if (loop.views[i]->buffer)
            cm_define_entry(&launch, "FETCH", "sii", cm_dtypes[loop.views[i]->dtype].tag, i,
                            loop.accesses[i]);
    cm_loop_define_result(&loop, &launch, false);
    cm_pass_index(&launch, loop.wide, count);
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
