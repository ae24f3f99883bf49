// The module coopml._core, and its functions that belong to no larger subject.
#define CM_IMPORTS_NUMPY
#include "ops/core/promotion.h"
#include "ops/expression/activation.h"
#include "ops/graph/trace.h"
#include "python/binding.h"

cm_hooks cm_python;

bool cm_add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **out_type) {
    *out_type = (PyTypeObject *)PyType_FromSpec(spec);
    return *out_type && PyModule_AddType(module, *out_type) == 0;
}

void cm_append(PyObject **list, PyObject *item) {
    if (*list && (!item || PyList_Append(*list, item) < 0)) Py_CLEAR(*list);
    Py_XDECREF(item);
}

void cm_free_object(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    PyObject_Free(object);
    Py_DECREF(type);
}

static PyObject *set_hooks(PyObject *module, PyObject *args) {
    (void)module;
    cm_hooks hooks;
    if (!PyArg_ParseTuple(args, "OOOOOOOOOO", &hooks.default_device, &hooks.format_array,
                          &hooks.report, &hooks.get_items, &hooks.set_items, &hooks.readable,
                          &hooks.raise_failure, &hooks.constant, &hooks.complex_primitive,
                          &hooks.with_options))
        return NULL;
    // The tuple is kept for good, and with it the hooks.
    Py_INCREF(args);
    cm_python = hooks;
    return Py_NewRef(Py_None);
}

static PyObject *asarray(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *object, *where, *copy;
    cm_optional_dtype dtype;
    if (!PyArg_ParseTuple(args, "OO&OO", &object, cm_parse_any_dtype, &dtype, &where, &copy))
        return NULL;
    cm_device *device = where == Py_None ? NULL : cm_device_from(where);
    int must_copy = PyObject_IsTrue(copy);
    if ((where != Py_None && !device) || must_copy < 0) return NULL;

    const cm_view *view = cm_is_array(object) ? cm_view_of(object) : NULL;
    bool fits =
        view && (!device || device == view->device) && (!dtype.given || dtype.value == view->dtype);
    if ((!fits || cm_is_scalar(object)) && copy != Py_None && !must_copy)
        return PyErr_Format(PyExc_ValueError, "asarray: copy=False, but a copy is needed");
    must_copy |= cm_is_scalar(object);
    PyObject *array = cm_as_array(object, dtype.given ? &dtype.value : NULL, device);
    // A traced upload happens once, and each run must have an array of its own.
    if (!array || !(fits ? must_copy : !view && cm_tracing())) return array;
    PyObject *result = cm_array_copy(cm_view_of(array), cm_view_of(array)->dtype);
    Py_DECREF(array);
    return result;
}

static PyObject *upload(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *object, *where;
    if (!PyArg_ParseTuple(args, "OO", &object, &where)) return NULL;
    cm_device *device = cm_device_from(where);
    cm_capture *capture = cm_swap_capture(NULL);
    PyObject *array = device ? cm_as_array(object, NULL, device) : NULL;
    cm_swap_capture(capture);
    return array;
}

static PyObject *empty(PyObject *module, PyObject *args) {
    (void)module;
    cm_shape shape;
    cm_optional_dtype dtype;
    PyObject *where;
    if (!PyArg_ParseTuple(args, "O&O&O", cm_parse_shape, &shape, cm_parse_any_dtype, &dtype,
                          &where))
        return NULL;
    cm_device *device = cm_device_from(where);
    if (!device) return NULL;
    cm_view result;
    if (!dtype.given) dtype.value = cm_default_float(device);
    return cm_array_from_result(cm_view_create(device, dtype.value, &shape, &result), &result);
}

static PyObject *promote(PyObject *module, PyObject *args) {
    (void)module;
    cm_optional_dtype a, b;
    PyObject *where;
    if (!PyArg_ParseTuple(args, "O&O&O", cm_parse_any_dtype, &a, cm_parse_any_dtype, &b, &where))
        return NULL;
    const cm_device *device = cm_device_from(where);
    return device ? (PyObject *)cm_numpy_dtype(cm_promote(device, a.value, b.value)) : NULL;
}

bool cm_add_names(PyObject *module, const char *name, const char *const *names, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *item = PyUnicode_FromString(names[i]);
        if (!item || PyTuple_SetItem(tuple, i, item) < 0) Py_CLEAR(tuple);
    }
    bool added = tuple && PyModule_AddObjectRef(module, name, tuple) == 0;
    Py_XDECREF(tuple);
    return added;
}

static PyMethodDef functions[] = {
    {"set_hooks", set_hooks, METH_VARARGS, NULL},
    {"asarray", asarray, METH_VARARGS, NULL},
    {"upload", upload, METH_VARARGS, NULL},
    {"empty", empty, METH_VARARGS, NULL},
    {"promote", promote, METH_VARARGS, NULL},
    {"strided", cm_strided_view, METH_VARARGS, NULL},
    {"readable", cm_readable, METH_O, NULL},
    {"overlap", cm_overlap, METH_VARARGS, NULL},
    {"reinterpret", cm_reinterpret, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "coopml._core",
    .m_size = -1,
    .m_methods = functions,
};

// NOLINTNEXTLINE(misc-use-internal-linkage): Python finds it by name
PyMODINIT_FUNC PyInit__core(void) {
    if (PyArray_ImportNumPyAPI() < 0) return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (module &&
        !(cm_add_errors(module) && cm_add_devices(module) && cm_add_runtime(module) &&
          cm_add_array(module) && cm_add_arithmetic(module) && cm_add_products(module) &&
          cm_add_encoding(module) && cm_add_network(module) && cm_add_primitives(module) &&
          cm_add_graphs(module) && cm_add_reads(module) && cm_add_user_kernels(module) &&
          cm_add_convolution(module) && cm_add_training(module) && cm_add_dtypes(module) &&
          cm_add_recorder(module) && cm_add_linalg(module) && cm_add_complex(module) &&
          cm_add_names(module, "APIS", cm_api_names, CM_API_COUNT) &&
          cm_add_names(module, "TIERS", cm_tier_names, CM_TIER_COUNT) &&
          cm_add_names(module, "ACTIVATIONS", cm_activation_names, CM_ACTIVATION_COUNT)))
        Py_CLEAR(module);
    return module;
}
