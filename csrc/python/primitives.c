// The kernels that the array functions are built from, but for the elementwise ones and products.
#include "ops/array/index.h"
#include "ops/array/random.h"
#include "ops/array/scan.h"
#include "ops/array/sort.h"
#include "ops/array/tally.h"
#include "ops/core/promotion.h"
#include "ops/fft/fft.h"
#include "python/binding.h"

int cm_parse_any_view(PyObject *object, void *out_view) {
    if (!cm_is_array(object)) return cm_wrong_type("expected an Array", object) != NULL;
    *(const cm_view **)out_view = cm_view_of(object);
    return 1;
}

int cm_parse_view(PyObject *object, void *out_view) {
    return cm_parse_any_view(object, out_view) &&
           cm_refuse_complex("this operation", cm_view_of(object)->dtype);
}

int cm_parse_optional_view(PyObject *object, void *out_view) {
    *(const cm_view **)out_view = NULL;
    return object == Py_None || cm_parse_view(object, out_view);
}

// A converter for "O&".
static int parse_reduction(PyObject *object, void *out_reduction) {
    const char *name = PyUnicode_AsUTF8AndSize(object, NULL);
    return name && cm_check(cm_find_reduction(name, (const cm_reduction **)out_reduction));
}

static bool check_axis(const cm_view *view, int64_t axis) {
    if (axis >= 0 && axis < view->shape.ndim) return true;
    PyErr_SetString(PyExc_ValueError, "an axis is out of range");
    return false;
}

// Checks that the first `count` arguments are on one device.
static bool share_device(const char *operation, PyObject *args, int count) {
    PyObject *arrays[3];
    for (int i = 0; i < count; i++) arrays[i] = PyTuple_GetItem(args, i);
    return cm_common_device(operation, arrays, count);
}

static PyObject *iota(PyObject *module, PyObject *args) {
    (void)module;
    long long length;
    cm_optional_dtype dtype;
    PyObject *where;
    if (!PyArg_ParseTuple(args, "LO&O", &length, cm_parse_dtype, &dtype, &where)) return NULL;
    cm_device *device = cm_device_from(where);
    if (!device) return NULL;
    if (!dtype.given) dtype.value = cm_default_integer(device);
    cm_view positions = {
        .device = device, .dtype = dtype.value, .shape = {1, {length}}, .strides = {1}};
    cm_view result;
    return cm_array_from_result(cm_copy(&positions, dtype.value, &result), &result);
}

static PyObject *reduce(PyObject *module, PyObject *args) {
    (void)module;
    const cm_reduction *reduction;
    const cm_view *view;
    cm_shape axes;
    int keepdims;
    cm_optional_dtype dtype;
    if (!PyArg_ParseTuple(args, "O&O&O&pO&", parse_reduction, &reduction, cm_parse_any_view, &view,
                          cm_parse_shape, &axes, &keepdims, cm_parse_any_dtype, &dtype))
        return NULL;
    if (cm_is_complex(dtype.value)) return cm_hand_over(__func__, NULL, Py_NewRef(args));
    CM_RECORD(args);
    uint64_t mask = 0;
    for (int i = 0; i < axes.ndim; i++) {
        if (!check_axis(view, axes.dims[i])) return NULL;
        mask |= (uint64_t)1 << axes.dims[i];
    }
    cm_view result;
    cm_status status = cm_reduce(reduction, view, mask, dtype.given ? &dtype.value : NULL, &result);
    for (int axis = view->shape.ndim - 1; axis >= 0 && status == CM_OK && !keepdims; axis--)
        if (mask >> axis & 1) cm_view_remove_axis(&result, axis);
    return cm_scalar_if_0d(cm_array_from_result(status, &result));
}

static PyObject *scan(PyObject *module, PyObject *args) {
    (void)module;
    const cm_reduction *reduction;
    const cm_view *view;
    int axis, initial;
    cm_optional_dtype dtype;
    if (!PyArg_ParseTuple(args, "O&O&iO&p", parse_reduction, &reduction, cm_parse_any_view, &view,
                          &axis, cm_parse_any_dtype, &dtype, &initial) ||
        !check_axis(view, axis))
        return NULL;
    if (cm_is_complex(dtype.value)) return cm_hand_over(__func__, NULL, Py_NewRef(args));
    CM_RECORD(args);
    cm_view result;
    return cm_array_from_result(
        cm_scan(reduction, view, axis, dtype.given ? &dtype.value : NULL, initial, &result),
        &result);
}

static PyObject *sort(PyObject *module, PyObject *args) {
    (void)module;
    CM_RECORD(args);
    const cm_view *view;
    int descending, values, positions;
    long long keep;
    if (!PyArg_ParseTuple(args, "O&pLpp", cm_parse_view, &view, &descending, &keep, &values,
                          &positions))
        return NULL;
    if (!values && !positions) return PyTuple_New(0);
    cm_view results[2];
    cm_status status = cm_sort(view, descending, keep, values ? &results[0] : NULL,
                               positions ? &results[values] : NULL);
    return cm_arrays_from_results(status, results, values + positions);
}

static PyObject *fft(PyObject *module, PyObject *args) {
    (void)module;
    CM_RECORD(args);
    const cm_view *view;
    int axis, parts, inverse, doubles;
    long long length, kept;
    double scale;
    if (!PyArg_ParseTuple(args, "O&iLLipdp", cm_parse_view, &view, &axis, &length, &kept, &parts,
                          &inverse, &scale, &doubles))
        return NULL;
    cm_fourier transform = {axis, length, kept, parts, inverse, scale, doubles};
    cm_view result;
    return cm_array_from_result(cm_fft(view, &transform, &result), &result);
}

static PyObject *search(PyObject *module, PyObject *args) {
    (void)module;
    if (cm_holds_complex(args)) return cm_hand_over(__func__, NULL, Py_NewRef(args));
    const cm_view *haystack, *needles;
    int right;
    if (!PyArg_ParseTuple(args, "O&O&p", cm_parse_view, &haystack, cm_parse_view, &needles,
                          &right) ||
        !share_device("searchsorted", args, 2))
        return NULL;
    cm_view result;
    return cm_scalar_if_0d(
        cm_array_from_result(cm_search(haystack, needles, right, &result), &result));
}

static PyObject *gather(PyObject *module, PyObject *args) {
    (void)module;
    CM_RECORD(args);
    const cm_view *array, *positions;
    int clips = false;
    if (!PyArg_ParseTuple(args, "O&O&|p", cm_parse_view, &array, cm_parse_view, &positions,
                          &clips) ||
        !share_device("indexing", args, 2))
        return NULL;
    cm_view result;
    return cm_scalar_if_0d(
        cm_array_from_result(cm_gather(array, positions, clips, &result), &result));
}

static PyObject *scatter(PyObject *module, PyObject *args) {
    (void)module;
    CM_RECORD(args);
    const cm_view *array, *positions, *values;
    if (!PyArg_ParseTuple(args, "O&O&O&", cm_parse_view, &array, cm_parse_view, &positions,
                          cm_parse_view, &values) ||
        !share_device("assignment", args, 3))
        return NULL;
    return cm_check(cm_scatter(array, positions, values)) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *sum_runs(PyObject *module, PyObject *args) {
    (void)module;
    const cm_view *values, *starts, *ends;
    if (!PyArg_ParseTuple(args, "O&O&O&", cm_parse_view, &values, cm_parse_view, &starts,
                          cm_parse_view, &ends))
        return NULL;
    return cm_check(cm_sum_runs(values, starts, ends)) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *tally(PyObject *module, PyObject *args) {
    (void)module;
    cm_tally work;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&", cm_parse_view, &work.totals, cm_parse_view,
                          &work.keys, cm_parse_optional_view, &work.weights, cm_parse_optional_view,
                          &work.edges, cm_parse_optional_view, &work.stray))
        return NULL;
    return cm_check(cm_run_tally(&work)) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *can_tally(PyObject *module, PyObject *args) {
    (void)module;
    const cm_view *view;
    if (!PyArg_ParseTuple(args, "O&", cm_parse_view, &view)) return NULL;
    return PyBool_FromLong(cm_can_tally(view->device, view->dtype));
}

static PyObject *check_range(PyObject *module, PyObject *args) {
    (void)module;
    cm_range_check check = {0};
    long long low, end;
    if (!PyArg_ParseTuple(args, "O&LLIIO&|O&", cm_parse_view, &check.values, &low, &end,
                          &check.kind, &check.detail, cm_parse_view, &check.dependents[0],
                          cm_parse_view, &check.dependents[1]))
        return NULL;
    check.low = low, check.end = end;
    return cm_check(cm_check_range(&check)) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *draw(PyObject *module, PyObject *args) {
    (void)module;
    const cm_view *state;
    int distribution;
    cm_shape shape;
    cm_optional_dtype dtype;
    unsigned long long low, span;
    if (!PyArg_ParseTuple(args, "O&iO&O&KK", cm_parse_view, &state, &distribution, cm_parse_shape,
                          &shape, cm_parse_dtype, &dtype, &low, &span))
        return NULL;
    cm_view result;
    return cm_array_from_result(
        cm_draw(state, (cm_distribution)distribution, low, span, dtype.value, &shape, &result),
        &result);
}

bool cm_add_primitives(PyObject *module) {
    static PyMethodDef functions[] = {
        {"iota", iota, METH_VARARGS, NULL},
        {"reduce", reduce, METH_VARARGS, NULL},
        {"scan", scan, METH_VARARGS, NULL},
        {"sort", sort, METH_VARARGS, NULL},
        {"fft", fft, METH_VARARGS, NULL},
        {"search", search, METH_VARARGS, NULL},
        {"gather", gather, METH_VARARGS, NULL},
        {"scatter", scatter, METH_VARARGS, NULL},
        {"check_range", check_range, METH_VARARGS, NULL},
        {"draw", draw, METH_VARARGS, NULL},
        {"sum_runs", sum_runs, METH_VARARGS, NULL},
        {"tally", tally, METH_VARARGS, NULL},
        {"can_tally", can_tally, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions) == 0;
}
