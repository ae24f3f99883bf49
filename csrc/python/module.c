// The module coopml._core, and its functions that belong to no larger subject.
#define CM_IMPORTS_NUMPY
#include "ops/activation.h"
#include "ops/promotion.h"
#include "ops/reduce.h"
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
    PyObject *array_ufunc;
    if (!PyArg_ParseTuple(args, "OOOO", &hooks.default_device, &hooks.format_array, &hooks.report,
                          &array_ufunc) ||
        PyObject_SetAttrString((PyObject *)cm_array_type, "__array_ufunc__", array_ufunc) < 0)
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
    if (!PyArg_ParseTuple(args, "OO&OO", &object, cm_parse_dtype, &dtype, &where, &copy))
        return NULL;
    cm_device *device = where == Py_None ? NULL : cm_device_from(where);
    int must_copy = PyObject_IsTrue(copy);
    if ((where != Py_None && !device) || must_copy < 0) return NULL;

    const cm_view *view = cm_is_array(object) ? cm_view_of(object) : NULL;
    bool fits =
        view && (!device || device == view->device) && (!dtype.given || dtype.value == view->dtype);
    if (!fits && copy != Py_None && !must_copy)
        return PyErr_Format(PyExc_ValueError, "asarray: copy=False, but a copy is needed");
    if (!fits || !must_copy) return cm_as_array(object, dtype.given ? &dtype.value : NULL, device);
    cm_view result;
    return cm_array_from_result(cm_copy(view, view->dtype, &result), &result);
}

static PyObject *empty(PyObject *module, PyObject *args) {
    (void)module;
    cm_shape shape;
    cm_optional_dtype dtype;
    PyObject *where;
    if (!PyArg_ParseTuple(args, "O&O&O", cm_parse_shape, &shape, cm_parse_dtype, &dtype, &where))
        return NULL;
    cm_device *device = cm_device_from(where);
    if (!device) return NULL;
    cm_view result;
    if (!dtype.given) dtype.value = cm_default_float(device);
    return cm_array_from_result(cm_view_create(device, dtype.value, &shape, &result), &result);
}

static PyObject *reduce(PyObject *module, PyObject *args) {
    (void)module;
    const char *name;
    PyObject *array;
    cm_shape axes;
    int keepdims;
    cm_optional_dtype dtype;
    if (!PyArg_ParseTuple(args, "sO!O&pO&", &name, cm_array_type, &array, cm_parse_shape, &axes,
                          &keepdims, cm_parse_dtype, &dtype))
        return NULL;
    const cm_reduction *reduction = cm_find_reduction(name);
    if (!reduction) return PyErr_Format(PyExc_ValueError, "unknown reduction '%s'", name);
    const cm_view *view = cm_view_of(array);
    uint64_t mask = 0;
    for (int i = 0; i < axes.ndim; i++) {
        if (axes.dims[i] < 0 || axes.dims[i] >= view->shape.ndim)
            return PyErr_Format(PyExc_ValueError, "%s: an axis is out of range", name);
        mask |= (uint64_t)1 << axes.dims[i];
    }
    cm_view result;
    cm_status status = cm_reduce(reduction, view, mask, dtype.given ? &dtype.value : NULL, &result);
    if (status == CM_OK && !keepdims) {
        cm_shape kept = {0};
        for (int axis = 0; axis < view->shape.ndim; axis++)
            if (!(mask >> axis & 1)) kept.dims[kept.ndim++] = view->shape.dims[axis];
        cm_view_reshape(&result, &kept);
    }
    return cm_array_from_result(status, &result);
}

static bool add_names(PyObject *module, const char *name, const char *const *names, int count) {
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
    {"empty", empty, METH_VARARGS, NULL},
    {"reduce", reduce, METH_VARARGS, NULL},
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
        !(cm_add_errors(module) && cm_add_devices(module) && cm_add_array(module) &&
          cm_add_arithmetic(module) && cm_add_products(module) && cm_add_network(module) &&
          add_names(module, "TIERS", cm_tier_names, CM_TIER_COUNT) &&
          add_names(module, "ACTIVATIONS", cm_activation_names, CM_ACTIVATION_COUNT)))
        Py_CLEAR(module);
    return module;
}
