// A window's work as a product: a row for each position, a column for each output channel.
#include "ops/expression/elementwise.h"
#include "ops/matmul/plan.h"
#include "ops/window/convolution.h"

// Groups with fewer outputs than this would leave nearly all of a tile empty.
enum { NARROWEST_TILED_GROUP = 8 };
enum { DIRECT_THREADS = 128, DIRECT_PIXELS = 4, MOST_UNROLLED = 9 };
enum { BUSY_THREADS = 1024 }; // on one compute unit

// The operands in a product's order, each with all four axes, and the copies that stand in for
// some.
typedef struct {
    const cm_factors *factors;
    cm_expression epilogue;
    int count;
    cm_view views[CM_PRODUCT_OPERANDS];
    cm_buffer *held[CM_PRODUCT_OPERANDS];
} operands;

// Whether the view's axes from `first` to CM_X are evenly spaced rows, and their stride.
static bool find_row_stride(const cm_view *view, int first, int64_t *out_stride) {
    cm_layout rows;
    cm_layout_begin(&rows, 1);
    for (int axis = first; axis <= CM_X; axis++)
        cm_layout_add_axis(&rows, &view->shape, axis, &view);
    *out_stride = rows.rank ? rows.strides[0][0] : 0;
    return rows.rank <= 1;
}

// The kernels find an output by its row, so an image of C or of the epilogue's must be a matrix.
static cm_status make_matrices(operands *all) {
    for (int i = CM_C; i < all->count; i++) {
        cm_view original = all->views[i], *view = &all->views[i];
        int64_t stride;
        if (find_row_stride(view, CM_Y, &stride)) continue;
        CM_TRY(i == CM_C ? cm_view_create(view->device, view->dtype, &original.shape, view)
                         : cm_copy(&original, view->dtype, view));
        all->held[i] = view->buffer;
    }
    return CM_OK;
}

static cm_status arrange(operands *all, int operand, int64_t groups, bool as_rows) {
    cm_view arranged;
    CM_TRY(cm_arrange_channels(&all->views[operand], groups, as_rows, &arranged));
    all->views[operand] = arranged;
    all->held[operand] = arranged.buffer;
    return CM_OK;
}

// Fills in all of the product but `k` and B's strides. The batch has the groups, and the images
// unless they are more rows.
static void describe(const operands *all, int64_t groups, cm_product *out_product) {
    const cm_view *views = all->views;
    const int64_t *dims = views[CM_C].shape.dims;
    cm_begin_product(all->factors, &all->epilogue, out_product);
    int64_t pixels = dims[CM_Y] * dims[CM_X], stride;
    bool stacked = dims[CM_IMAGE] * pixels <= INT32_MAX / 2;
    for (int i = CM_C; i < all->count; i++)
        stacked &= find_row_stride(&views[i], CM_IMAGE, &stride);
    out_product->m = stacked ? dims[CM_IMAGE] * pixels : pixels;
    out_product->n = dims[CM_CHANNEL] / groups;

    int64_t image_strides[CM_PRODUCT_OPERANDS] = {0}, group_strides[CM_PRODUCT_OPERANDS] = {0};
    for (int i = 0; i < all->count; i++) {
        const cm_view *view = &views[i];
        cm_matrix *matrix = &out_product->matrices[i];
        *matrix = (cm_matrix){.buffer = view->buffer, .dtype = view->dtype, .offset = view->offset};
        if (i == CM_B) {
            group_strides[i] = out_product->n * cm_image_stride(view, CM_IMAGE);
            continue;
        }
        matrix->row_stride = cm_image_stride(view, CM_X);
        if (i != CM_A) find_row_stride(view, stacked ? CM_IMAGE : CM_Y, &matrix->row_stride);
        matrix->column_stride = cm_image_stride(view, CM_CHANNEL);
        image_strides[i] = cm_image_stride(view, CM_IMAGE);
        group_strides[i] = view->shape.dims[CM_CHANNEL] / groups * matrix->column_stride;
    }
    if (!stacked) cm_layout_add(&out_product->batch, dims[CM_IMAGE], image_strides);
    cm_layout_add(&out_product->batch, groups, group_strides);
}

static cm_windows windows_of(const operands *all, int64_t group_size) {
    const int64_t *dims = all->views[CM_C].shape.dims;
    return (cm_windows){.window = &all->factors->window,
                        .images = &all->views[CM_A],
                        .positions = {dims[CM_Y], dims[CM_X]},
                        .group_size = group_size};
}

static cm_status run_tiled(operands *all) {
    const cm_window *window = &all->factors->window;
    CM_TRY(arrange(all, CM_A, window->groups, false));
    CM_TRY(arrange(all, CM_B, 1, true));
    const cm_view *weight = &all->views[CM_B];
    cm_windows windows = windows_of(all, weight->shape.dims[CM_CHANNEL]);
    cm_product product;
    describe(all, window->groups, &product);
    product.windows = &windows;
    product.k = window->size[0] * window->size[1] * windows.group_size;
    product.matrices[CM_B].row_stride = cm_image_stride(weight, CM_IMAGE);
    product.matrices[CM_B].column_stride = 1;
    return cm_run_product(&product);
}

static cm_matmul_plan plan_direct(const operands *all, const cm_product *product,
                                  bool channelwise) {
    const cm_view *images = &all->views[CM_A], *weight = &all->views[CM_B];
    int size = cm_dtypes[images->dtype].size, lanes = CM_LONG_CHANNEL_RUN;
    if (!channelwise || size > 2 || product->n % lanes || !cm_has_channel_runs(images, lanes) ||
        (weight->buffer && !cm_has_channel_runs(weight, lanes)))
        lanes = CM_CHANNEL_RUN;
    // Several pixels share a thread's weights, if that leaves enough threads.
    int64_t runs = cm_shape_size(&all->views[CM_C].shape) / lanes;
    int64_t units = cm_device_describe(product->device)->compute_units;
    int pixels = weight->buffer && runs >= units * BUSY_THREADS * DIRECT_PIXELS ? DIRECT_PIXELS : 1;
    return (cm_matmul_plan){.tile = {.m = pixels, .n = lanes},
                            .tiles_m = CM_CEIL_DIV(product->m, pixels),
                            .tiles_n = CM_CEIL_DIV(product->n, lanes),
                            .splits = 1};
}

static cm_status run_direct(operands *all) {
    static const char *const names[] = {[CM_WINDOW_PRODUCT] = "conv2d_direct",
                                        [CM_WINDOW_MAXIMUM] = "max_pool2d",
                                        [CM_WINDOW_MEAN] = "avg_pool2d"};
    const cm_window *window = &all->factors->window;
    const cm_view *images = &all->views[CM_A], *weight = &all->views[CM_B];
    bool weighted = window->kind == CM_WINDOW_PRODUCT;
    int64_t outputs = all->views[CM_C].shape.dims[CM_CHANNEL];
    int64_t groups = weighted ? window->groups : outputs;
    int64_t depth = images->shape.dims[CM_CHANNEL] / groups;
    bool channelwise = depth == 1 && groups == outputs;
    if (channelwise) CM_TRY(arrange(all, CM_A, 1, false));
    if (weighted) {
        // Adjacent threads have adjacent outputs, so those take the place of the weight's channels.
        cm_view_swap_axes(&all->views[CM_B], CM_IMAGE, CM_CHANNEL);
        CM_TRY(arrange(all, CM_B, 1, true));
    }
    cm_windows windows = windows_of(all, outputs / groups);
    cm_product product;
    describe(all, 1, &product);
    product.windows = &windows;
    product.k = depth;
    if (weighted) {
        find_row_stride(weight, CM_Y, &product.matrices[CM_B].row_stride);
        product.matrices[CM_B].column_stride = cm_image_stride(weight, CM_IMAGE);
    }

    cm_matmul_plan plan = plan_direct(all, &product, channelwise);
    cm_launch launch;
    cm_launch_begin(&launch, product.device, "window/direct.comp", names[window->kind],
                    CM_TIER_PORTABLE, DIRECT_THREADS);
    cm_define(&launch, "KIND", (int)window->kind);
    cm_define(&launch, "CHANNELWISE", channelwise);
    cm_define(&launch, "COUNTS_PADDING", window->counts_padding);
    cm_define(&launch, "ONE_GROUP", windows.group_size % plan.tile.n == 0);
    int64_t pixels = window->size[0] * window->size[1];
    if (cm_device_describe(product.device)->kind != CM_CPU) {
        if (window->size[1] <= MOST_UNROLLED)
            cm_define(&launch, "WINDOW_WIDTH", (int)window->size[1]);
        if (channelwise && pixels * plan.tile.m <= MOST_UNROLLED)
            cm_define(&launch, "WINDOW_HEIGHT", (int)window->size[0]);
    }
    double terms = (double)cm_shape_size(&all->views[CM_C].shape) * (double)(pixels * depth + 1);
    return cm_finish_launch(&launch, &product, &plan, NULL, DIRECT_THREADS,
                            CM_COST_OF_BYTE * cm_dtypes[images->dtype].size * terms);
}

// A window of one pixel needs no gathering, which opens all of matmul's kernels to it.
static bool is_pointwise(const operands *all) {
    const cm_window *window = &all->factors->window;
    for (int i = 0; i < 2; i++)
        if (window->size[i] > 1 || window->stride[i] > 1 || window->before[i] || window->after[i])
            return false;
    int64_t stride;
    return window->groups == 1 && find_row_stride(&all->views[CM_A], CM_Y, &stride);
}

static cm_status run_pointwise(operands *all) {
    for (int i = 0; i < all->count; i++) {
        cm_view *view = &all->views[i];
        find_row_stride(view, CM_Y, &view->strides[CM_X]);
        view->shape.dims[CM_X] *= view->shape.dims[CM_Y];
        cm_view_remove_axis(view, CM_Y);
    }
    cm_factors matrices = {
        .a = all->views[CM_A], .b = all->views[CM_B], .tiers = all->factors->tiers};
    cm_view_remove_axis(&matrices.b, 1);
    cm_view_swap_axes(&matrices.b, 0, 1);
    return cm_multiply(&matrices, &all->epilogue, &all->views[CM_C]);
}

static cm_status run(operands *all) {
    CM_TRY(make_matrices(all));
    const cm_window *window = &all->factors->window;
    int64_t outputs = all->views[CM_C].shape.dims[CM_CHANNEL];
    if (window->kind != CM_WINDOW_PRODUCT ||
        (window->groups > 1 && outputs / window->groups < NARROWEST_TILED_GROUP))
        return run_direct(all);
    return is_pointwise(all) ? run_pointwise(all) : run_tiled(all);
}

cm_status cm_slide(const cm_factors *factors, const cm_expression *epilogue, const cm_view *out) {
    operands all = {.factors = factors,
                    .epilogue = *epilogue,
                    .count = CM_EXTRAS + epilogue->view_count,
                    .views = {factors->a, factors->b, *out}};
    for (int i = 0; i < epilogue->view_count; i++) {
        all.views[CM_EXTRAS + i] = cm_view_broadcast(epilogue->views[i], &out->shape);
        all.epilogue.views[i] = &all.views[CM_EXTRAS + i];
    }
    cm_status status = run(&all);
    if (status == CM_OK && all.held[CM_C]) {
        cm_view_reshape(&all.views[CM_C], &out->shape);
        status = cm_assign(out, cm_input_of(&all.views[CM_C]));
    }
    for (int i = 0; i < all.count; i++) cm_buffer_release(all.held[i]);
    return status;
}
