// conv2d and the pools.
#include "ops/window/convolution.h"
#include "python/binding.h"

static int parse_pair(PyObject *object, void *out_pair) {
    long long pair[2];
    if (!PyArg_Parse(object, "(LL)", &pair[0], &pair[1])) return 0;
    for (int i = 0; i < 2; i++) ((int64_t *)out_pair)[i] = pair[i];
    return 1;
}

static int parse_slide(PyObject *object, void *out_window) {
    cm_window *window = out_window;
    return PyArg_Parse(object, "(O&O&O&O&)", parse_pair, window->stride, parse_pair,
                       window->dilation, parse_pair, window->before, parse_pair, window->after);
}

static PyObject *conv2d(PyObject *module, PyObject *args) {
    (void)module;
    CM_RECORD(args);
    enum { X, WEIGHT, BIAS, RESIDUAL, COUNT };
    PyObject *given[COUNT], *arrays[COUNT];
    long long groups;
    cm_activation activation;
    cm_window window = {.kind = CM_WINDOW_PRODUCT};
    if (!PyArg_ParseTuple(args, "OOOOO&LO&", &given[X], &given[WEIGHT], &given[BIAS],
                          &given[RESIDUAL], parse_slide, &window, &groups, cm_parse_activation,
                          &activation))
        return NULL;
    window.groups = groups;
    for (int i = BIAS; i <= RESIDUAL; i++)
        if (given[i] == Py_None) given[i] = NULL;
    if (!cm_as_arrays("conv2d", given, COUNT, BIAS, arrays)) return NULL;
    const cm_view *views[COUNT];
    for (int i = 0; i < COUNT; i++) views[i] = arrays[i] ? cm_view_of(arrays[i]) : NULL;
    cm_view view;
    PyObject *result = cm_array_from_result(
        cm_conv2d(views[X], views[WEIGHT], views[BIAS], activation, views[RESIDUAL], window, &view),
        &view);
    cm_drop_arrays(arrays, COUNT);
    return result;
}

static PyObject *pool2d(PyObject *module, PyObject *args) {
    (void)module;
    CM_RECORD(args);
    PyObject *x, *array;
    int averages, rounds_up, counts_padding;
    cm_window window = {0};
    if (!PyArg_ParseTuple(args, "OO&O&ppp", &x, parse_pair, window.size, parse_slide, &window,
                          &averages, &rounds_up, &counts_padding) ||
        !cm_as_arrays("pool2d", &x, 1, 1, &array))
        return NULL;
    window.kind = averages ? CM_WINDOW_MEAN : CM_WINDOW_MAXIMUM;
    window.rounds_up = rounds_up;
    window.counts_padding = counts_padding;
    cm_view view;
    PyObject *result = cm_array_from_result(cm_pool2d(cm_view_of(array), &window, &view), &view);
    cm_drop_arrays(&array, 1);
    return result;
}

bool cm_add_convolution(PyObject *module) {
    static PyMethodDef functions[] = {
        {"conv2d", conv2d, METH_VARARGS, NULL},
        {"pool2d", pool2d, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions) == 0;
}
