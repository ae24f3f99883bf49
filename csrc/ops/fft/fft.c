// A long transform is split into passes, by decimation in time. A length with a large prime factor
// becomes a convolution of a better length, by Bluestein's method.
#include "ops/fft/fft.h"

#include <stdlib.h>

#include "ops/expression/elementwise.h"
#include "ops/expression/loop.h"
#include "ops/fft/pass.h"

enum {
    LONGEST = 1 << 29, // see `root` in shaders/fft/roots.glsl
    MOST_PASSES = 8,
    LEAST_PIECE = 1 << 20, // points of Bluestein's convolutions: fewer would not fill the device
};

typedef struct {
    int count;
    int64_t lengths[MOST_PASSES];
} split;

// Shares out the small prime factors as evenly as it can. False if there is a large one.
static bool split_length(int64_t length, int count, split *out_split) {
    int64_t *lengths = out_split->lengths;
    out_split->count = count;
    for (int i = 0; i < count; i++) lengths[i] = 1;
    static const int primes[] = {13, 11, 7, 5, 3, 2};
    for (int p = 0; p < CM_COUNT(primes); p++) {
        for (; length % primes[p] == 0; length /= primes[p]) {
            int shortest = 0;
            for (int i = 1; i < count; i++)
                if (lengths[i] < lengths[shortest]) shortest = i;
            lengths[shortest] *= primes[p];
        }
    }
    return length == 1;
}

// A row-major side of complex points. The caller gives it a buffer.
static cm_fft_side plain_side(const cm_view *like, int axis, int64_t length) {
    cm_fft_side side = {.view = *like, .form = CM_FFT_COMPLEX, .scale = 1};
    side.view.buffer = NULL;
    side.view.offset = 0;
    side.view.shape.dims[axis] = length;
    int64_t stride = 1;
    for (int d = like->shape.ndim - 1; d >= 0; d--) {
        side.view.strides[d] = stride;
        stride *= side.view.shape.dims[d];
    }
    return side;
}

static cm_status allocate(cm_view *points) {
    uint64_t size = (uint64_t)cm_shape_size(&points->shape) * 2 * cm_dtypes[points->dtype].size;
    return cm_buffer_create(points->device, size, &points->buffer);
}

static void add_axes(cm_fft_pass *pass, int first, int end) {
    const cm_view *views[CM_FFT_OPERANDS] = {&pass->source->view, &pass->target->view};
    for (int d = first; d < end; d++)
        cm_layout_add_axis(&pass->transforms, &views[0]->shape, d, views);
}

// The first pass leaves its results in `between`, where the others work in place until the last.
static void describe_pass(const split *passes, int number, const cm_fft_side *source,
                          const cm_fft_side *between, const cm_fft_side *target, int axis,
                          cm_fft_pass *out_pass) {
    int64_t before = 1, after = 1, length = passes->lengths[number];
    for (int i = 0; i < number; i++) before *= passes->lengths[i];
    for (int i = number + 1; i < passes->count; i++) after *= passes->lengths[i];
    out_pass->source = number == 0 ? source : between;
    out_pass->target = number == passes->count - 1 ? target : between;
    out_pass->axis = axis;
    out_pass->length = (int)length;
    out_pass->continues = number > 0;
    out_pass->step = number > 0 ? before : after;

    cm_layout *layout = &out_pass->transforms;
    int64_t stride = between->view.strides[axis];
    cm_layout_begin(layout, CM_FFT_OPERANDS);
    add_axes(out_pass, 0, axis);
    if (number == 0) {
        // The digits of the start change their order, so that later passes find theirs in place.
        for (int i = 1; i < passes->count; i++) {
            stride *= passes->lengths[i - 1];
            after /= passes->lengths[i];
            cm_layout_add(layout, passes->lengths[i], (int64_t[]){0, stride, after});
        }
    } else {
        stride *= before * length;
        cm_layout_add(layout, after, (int64_t[]){stride, stride, 0});
        cm_layout_add(layout, before, (int64_t[]){0, 0, 1});
    }
    add_axes(out_pass, axis + 1, source->view.shape.ndim);
    cm_layout_end_group(layout);

    // Where the target's order is free, adjacent transforms are those that lie closest in the
    // source.
    int last = layout->rank - 1;
    for (int d = 0; d < last && passes->count == 1 && target->view.strides[axis] == 1; d++)
        if (llabs(layout->strides[d][CM_FFT_SOURCE]) < llabs(layout->strides[last][CM_FFT_SOURCE]))
            cm_layout_swap(layout, d, last);
}

// The forward transform, for a length without a large prime factor.
static cm_status run_passes(const cm_fft_side *source, const cm_fft_side *target, int axis,
                            int64_t length) {
    cm_fft_side between = plain_side(&target->view, axis, length);
    split passes = {0};
    cm_fft_pass pass;
    for (bool fits = false; !fits;) {
        if (passes.count == MOST_PASSES)
            return cm_fail(CM_BAD_VALUE, "fft: the length %lld is too long for this device",
                           (long long)length);
        fits = split_length(length, passes.count + 1, &passes);
        for (int i = 0; i < passes.count && fits; i++) {
            describe_pass(&passes, i, source, &between, target, axis, &pass);
            fits = cm_fft_pass_fits(&pass);
        }
    }

    bool has_room = target->form != CM_FFT_REAL && target->view.shape.dims[axis] == length;
    bool allocates = passes.count > 1 && !has_room;
    if (allocates)
        CM_TRY(allocate(&between.view));
    else
        between.view.buffer = target->view.buffer;
    cm_status status = CM_OK;
    for (int i = 0; i < passes.count && status == CM_OK; i++) {
        describe_pass(&passes, i, source, &between, target, axis, &pass);
        status = cm_fft_pass_run(&pass);
    }
    if (allocates) cm_buffer_release(between.view.buffer);
    return status;
}

static cm_status fill_chirp(const cm_view *chirp, int64_t length) {
    int threads = cm_streaming_threads(chirp->device);
    int64_t size = chirp->shape.dims[0];
    cm_launch launch;
    cm_launch_begin(&launch, chirp->device, "fft/chirp.comp", "chirp", CM_TIER_PORTABLE, threads);
    cm_define_text(&launch, "T", cm_dtypes[chirp->dtype].tag);
    cm_pass_output(&launch, chirp->buffer, 0);
    cm_fft_pass_real(&launch, chirp->dtype, CM_HALF_PI / (double)(2 * length));
    cm_pass_u32(&launch, (uint32_t)length);
    cm_pass_u32(&launch, (uint32_t)size);
    return cm_launch_run(&launch, CM_CEIL_DIV(size, threads), 1000.0 * (double)size);
}

// Only 5, 6 or 8 times a power of two, so that there are few kernels.
static int64_t convolution_length(int64_t least) {
    int64_t power = 1;
    while (8 * power < least) power *= 2;
    return power * (5 * power >= least ? 5 : 6 * power >= least ? 6 : 8);
}

// Two transforms, which multiply as they read and write.
static cm_status convolve(const cm_fft_side *source, const cm_view *filter,
                          const cm_fft_side *target, int axis) {
    int64_t size = filter->shape.dims[0];
    cm_fft_side spectrum = plain_side(&target->view, axis, size);
    CM_TRY(allocate(&spectrum.view));
    cm_status status = run_passes(source, &spectrum, axis, size);
    // The inverse transform is a forward one between conjugates.
    spectrum.factors = filter->buffer;
    spectrum.conjugates = true;
    if (status == CM_OK) status = run_passes(&spectrum, target, axis, size);
    cm_buffer_release(spectrum.view.buffer);
    return status;
}

// A spectrum is several times the size of its signal, so a batch is cut along its longest axis.
static cm_status convolve_in_pieces(cm_fft_side source, const cm_view *filter, cm_fft_side target,
                                    int axis) {
    const cm_shape shape = source.view.shape;
    int cut = axis;
    for (int d = 0; d < shape.ndim; d++)
        if (d != axis && (cut == axis || shape.dims[d] > shape.dims[cut])) cut = d;
    if (cut == axis) return convolve(&source, filter, &target, axis);
    int64_t points = cm_shape_size(&shape), count = shape.dims[cut];
    int64_t each = points / shape.dims[axis] / count * filter->shape.dims[0];
    int64_t step = CM_CEIL_DIV(CM_MAX(points / 2, LEAST_PIECE), each);
    for (int64_t left = count; left > 0; left -= step) {
        source.view.shape.dims[cut] = target.view.shape.dims[cut] = CM_MIN(step, left);
        CM_TRY(convolve(&source, filter, &target, axis));
        source.view.offset += step * source.view.strides[cut];
        target.view.offset += step * target.view.strides[cut];
    }
    return CM_OK;
}

// With the chirp c, the transform of x is c * (the convolution of x * c with the conjugate of c).
static cm_status run_bluestein(cm_fft_side source, cm_fft_side target, int axis, int64_t length) {
    int64_t size = convolution_length(2 * length - 1);
    cm_view row = {.device = source.view.device, .dtype = source.view.dtype, .shape = {1, {size}}};
    cm_fft_side chirp = plain_side(&row, 0, size), filter = chirp;
    cm_status status = allocate(&chirp.view);
    if (status == CM_OK) status = allocate(&filter.view);
    if (status == CM_OK) status = fill_chirp(&chirp.view, length);
    filter.scale = 1 / (double)size;
    if (status == CM_OK) status = run_passes(&chirp, &filter, 0, size);

    source.factors = target.factors = chirp.view.buffer;
    target.conjugates = !target.conjugates;
    if (status == CM_OK) status = convolve_in_pieces(source, &filter.view, target, axis);
    cm_buffer_release(chirp.view.buffer);
    cm_buffer_release(filter.view.buffer);
    return status;
}

// Drops the axis of parts, and counts in points. False unless the pairs are adjacent and aligned.
static bool as_points(const cm_view *view, cm_view *out_points) {
    int last = view->shape.ndim - 1;
    int64_t parts = view->shape.dims[last];
    bool aligned = parts == 1 || (view->strides[last] == 1 && view->offset % 2 == 0);
    *out_points = *view;
    out_points->shape.ndim--;
    out_points->offset /= parts;
    for (int d = 0; d < last; d++) {
        aligned &= view->strides[d] % parts == 0 || view->shape.dims[d] == 1;
        out_points->strides[d] /= parts;
    }
    return aligned;
}

static cm_fft_side side_of(const cm_fourier *transform, int64_t parts, int64_t other_parts,
                           double scale) {
    cm_fft_form form = parts == 1         ? CM_FFT_REAL
                       : other_parts == 1 ? CM_FFT_SPECTRUM
                                          : CM_FFT_COMPLEX;
    return (cm_fft_side){.form = form,
                         .conjugates = transform->inverse,
                         .scale = form == CM_FFT_SPECTRUM && transform->doubles ? 2 * scale : scale,
                         .edge_scale = scale,
                         .period = transform->length};
}

static cm_status check(const cm_view *view, const cm_fourier *transform) {
    int last = view->shape.ndim - 1, axis = transform->axis;
    int64_t length = transform->length;
    if (view->dtype != CM_FLOAT32 && view->dtype != CM_FLOAT64)
        return cm_fail(CM_BAD_TYPE, "fft: expected float32 or float64, not %s",
                       cm_dtypes[view->dtype].name);
    bool valid = axis >= 0 && axis < last && transform->kept >= 1 && transform->kept <= length;
    valid = valid && view->shape.dims[axis] >= 1 && view->shape.dims[axis] <= length;
    valid = valid && view->shape.dims[last] >= 1 && view->shape.dims[last] <= 2;
    if (!valid || transform->parts < 1 || transform->parts > 2)
        return cm_fail(CM_BAD_VALUE, "fft: the shape %s has no transform of length %lld on axis %d",
                       cm_format_shape(&view->shape).text, (long long)length, axis);
    split whole;
    if (length > LONGEST || (length > LONGEST / 2 && !split_length(length, 1, &whole)))
        return cm_fail(CM_BAD_VALUE,
                       "fft: the length %lld is too long: lengths end at 2^29, or at 2^28 with a "
                       "prime factor above 13",
                       (long long)length);
    return CM_OK;
}

cm_status cm_fft(const cm_view *view, const cm_fourier *transform, cm_view *out_view) {
    CM_TRY(check(view, transform));
    int last = view->shape.ndim - 1, axis = transform->axis;
    cm_shape shape = view->shape;
    shape.dims[axis] = transform->kept;
    shape.dims[last] = transform->parts;
    CM_TRY(cm_view_create(view->device, view->dtype, &shape, out_view));
    if (cm_shape_size(&shape) == 0) return CM_OK;

    int64_t parts = view->shape.dims[last];
    cm_fft_side source = side_of(transform, parts, transform->parts, 1);
    cm_fft_side target = side_of(transform, transform->parts, parts, transform->scale);
    as_points(out_view, &target.view);
    cm_view copy = {0};
    if (!as_points(view, &source.view)) {
        CM_TRY(cm_keep_if_ok(cm_copy(view, view->dtype, &copy), out_view));
        as_points(&copy, &source.view);
    }
    split whole;
    cm_status status = split_length(transform->length, 1, &whole)
                           ? run_passes(&source, &target, axis, transform->length)
                           : run_bluestein(source, target, axis, transform->length);
    cm_buffer_release(copy.buffer);
    return cm_keep_if_ok(status, out_view);
}
