// The Array type: its lifetime, attributes and conversions.
#include "python/binding.h"

#include <structmember.h>

PyTypeObject *cm_array_type;

static PyObject *wrap(const cm_view *view) {
    cm_array *array = PyObject_New(cm_array, cm_array_type);
    if (!array) {
        cm_buffer_release(view->buffer);
        return NULL;
    }
    array->weak_references = NULL;
    array->view = *view;
    array->is_scalar = false;
    return (PyObject *)array;
}

PyObject *cm_array_from_result(cm_status status, const cm_view *view) {
    PyObject *array = status == CM_OK ? wrap(view) : NULL;
    if ((array || status != CM_OK) && !cm_check(status)) Py_CLEAR(array);
    return array;
}

PyObject *cm_arrays_from_results(cm_status status, const cm_view *views, int count) {
    PyObject *tuple = status == CM_OK ? PyTuple_New(count) : NULL;
    for (int i = 0; i < count && status == CM_OK; i++) {
        PyObject *array = tuple ? wrap(&views[i]) : NULL;
        if (!tuple) cm_buffer_release(views[i].buffer);
        if (!array || PyTuple_SetItem(tuple, i, array) < 0) Py_CLEAR(tuple);
    }
    if ((tuple || status != CM_OK) && !cm_check(status)) Py_CLEAR(tuple);
    return tuple;
}

PyObject *cm_scalar_if_0d(PyObject *array) {
    if (array) ((cm_array *)array)->is_scalar = cm_view_of(array)->shape.ndim == 0;
    return array;
}

bool cm_refuse_scalar(PyObject *destination) {
    if (!cm_is_scalar(destination)) return true;
    PyErr_SetString(PyExc_TypeError,
                    "a scalar, such as x[0] or x.sum(), cannot be written to. Use x[0, ...] for a "
                    "view of an element, or coopml.asarray(scalar) for a 0-d array");
    return false;
}

PyObject *cm_array_sharing(const cm_view *view) {
    cm_buffer_retain(view->buffer);
    return wrap(view);
}

static void array_dealloc(PyObject *self) {
    if (((cm_array *)self)->weak_references) PyObject_ClearWeakRefs(self);
    cm_buffer_release(cm_view_of(self)->buffer);
    cm_free_object(self);
}

int cm_parse_shape(PyObject *object, void *out_shape) {
    cm_shape *shape = out_shape;
    if (object == Py_None) return cm_wrong_type("expected integers", object) != NULL;
    npy_intp lengths[CM_MAX_DIMS];
    shape->ndim = PyArray_IntpFromSequence(object, lengths, CM_MAX_DIMS);
    if (shape->ndim < 0) return 0;
    for (int i = 0; i < CM_MIN(shape->ndim, CM_MAX_DIMS); i++) shape->dims[i] = lengths[i];
    if (shape->ndim <= CM_MAX_DIMS) return 1;
    PyErr_Format(PyExc_ValueError, "an array has at most %d dimensions", CM_MAX_DIMS);
    return 0;
}

static PyObject *tuple_of(const int64_t *values, int count, int64_t factor) {
    npy_intp scaled[CM_MAX_DIMS];
    for (int i = 0; i < count; i++) scaled[i] = values[i] * factor;
    return PyArray_IntTupleFromIntp(count, scaled);
}

#define GETTER(name, ...)                                                                          \
    static PyObject *get_##name(PyObject *self, void *unused) {                                    \
        (void)unused;                                                                              \
        const cm_view *view = cm_view_of(self);                                                    \
        return __VA_ARGS__;                                                                        \
    }
GETTER(shape, tuple_of(view->shape.dims, view->shape.ndim, 1))
GETTER(strides, tuple_of(view->strides, view->shape.ndim, cm_dtypes[view->dtype].size))
GETTER(dtype, (PyObject *)cm_numpy_dtype(view->dtype))
GETTER(device, cm_device_object(view->device))
GETTER(ndim, PyLong_FromLong(view->shape.ndim))
GETTER(size, PyLong_FromLongLong(cm_shape_size(&view->shape)))
GETTER(itemsize, PyLong_FromLong(cm_dtypes[view->dtype].size))
GETTER(nbytes, PyLong_FromLongLong(cm_shape_size(&view->shape) * cm_dtypes[view->dtype].size))
GETTER(is_scalar, PyBool_FromLong(view->shape.ndim == 0 && cm_is_scalar(self)))

static PyObject *array_numpy(PyObject *self, PyObject *unused) {
    (void)unused;
    return cm_to_numpy(cm_view_of(self));
}

static PyObject *call_on_host(PyObject *self, const char *method) {
    PyObject *host = cm_to_numpy(cm_view_of(self));
    PyObject *result = host ? PyObject_CallMethod(host, method, NULL) : NULL;
    Py_XDECREF(host);
    return result;
}

static PyObject *array_tolist(PyObject *self, PyObject *unused) {
    (void)unused;
    return call_on_host(self, "tolist");
}

static PyObject *only_item(PyObject *self, PyObject *error, const char *purpose) {
    const cm_shape *shape = &cm_view_of(self)->shape;
    if (cm_shape_size(shape) == 1) return call_on_host(self, "item");
    return PyErr_Format(error, "only an array of one element %s, and this has shape %s", purpose,
                        cm_format_shape(shape).text);
}

static PyObject *array_item(PyObject *self, PyObject *unused) {
    (void)unused;
    return only_item(self, PyExc_ValueError, "has an item");
}

static PyObject *to_number(PyObject *self, PyObject *(*convert)(PyObject *)) {
    PyObject *item = only_item(self, PyExc_TypeError, "converts to a Python number");
    PyObject *number = item ? convert(item) : NULL;
    Py_XDECREF(item);
    return number;
}

static PyObject *array_float(PyObject *self) {
    return to_number(self, PyNumber_Float);
}

static PyObject *array_int(PyObject *self) {
    return to_number(self, PyNumber_Long);
}

static PyObject *array_index(PyObject *self) {
    const cm_view *view = cm_view_of(self);
    cm_kind kind = cm_dtypes[view->dtype].kind;
    if (view->shape.ndim == 0 && (kind == CM_KIND_SIGNED || kind == CM_KIND_UNSIGNED))
        return array_int(self);
    return PyErr_Format(PyExc_TypeError, "only a 0-d integer array converts to an index");
}

static int array_bool(PyObject *self) {
    PyObject *item = only_item(self, PyExc_ValueError, "has an unambiguous truth value");
    int truth = item ? PyObject_IsTrue(item) : -1;
    Py_XDECREF(item);
    return truth;
}

static PyObject *array_array(PyObject *self, PyObject *args, PyObject *keywords) {
    static char *names[] = {"dtype", "copy", NULL};
    PyObject *dtype = Py_None, *copy = Py_None;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|OO", names, &dtype, &copy)) return NULL;
    if (copy == Py_False)
        return PyErr_Format(PyExc_ValueError, "copy=False, but leaving the device takes a copy");
    PyObject *host = cm_to_numpy(cm_view_of(self));
    if (!host || dtype == Py_None) return host;
    PyObject *cast = PyObject_CallMethod(host, "astype", "(O)", dtype);
    Py_DECREF(host);
    return cast;
}

static PyObject *copy_as(PyObject *self, cm_dtype dtype) {
    PyObject *copy = cm_array_copy(cm_view_of(self), dtype);
    return cm_is_scalar(self) ? cm_scalar_if_0d(copy) : copy;
}

static PyObject *array_copy(PyObject *self, PyObject *unused) {
    (void)unused;
    return copy_as(self, cm_view_of(self)->dtype);
}

static PyObject *array_ordered_copy(PyObject *self, PyObject *args, PyObject *keywords) {
    static char *names[] = {"order", NULL};
    PyObject *order = NULL;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|O:copy", names, &order)) return NULL;
    return order ? PyObject_CallMethod(self, "_copy_in_order", "(O)", order)
                 : array_copy(self, NULL);
}

static PyObject *array_astype(PyObject *self, PyObject *args, PyObject *keywords) {
    static char *names[] = {"dtype", "copy", NULL};
    cm_optional_dtype dtype;
    int copy = 1;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O&|$p:astype", names, cm_parse_any_dtype,
                                     &dtype, &copy))
        return NULL;
    if (!dtype.given) return cm_wrong_type("astype takes a dtype", Py_None);
    if (!copy && dtype.value == cm_view_of(self)->dtype) return Py_NewRef(self);
    return copy_as(self, dtype.value);
}

static PyObject *array_repr(PyObject *self) {
    return PyObject_CallFunctionObjArgs(cm_python.format_array, self, NULL);
}

static PyObject *array_format(PyObject *self, PyObject *specification) {
    if (cm_view_of(self)->shape.ndim > 0)
        return PyObject_CallMethod((PyObject *)&PyBaseObject_Type, "__format__", "OO", self,
                                   specification);
    PyObject *item = call_on_host(self, "item");
    PyObject *text = item ? PyObject_CallMethod(item, "__format__", "(O)", specification) : NULL;
    Py_XDECREF(item);
    return text;
}

static Py_ssize_t array_length(PyObject *self) {
    if (cm_view_of(self)->shape.ndim > 0) return cm_view_of(self)->shape.dims[0];
    PyErr_SetString(PyExc_TypeError, "a 0-d array has no length and no items");
    return -1;
}

static PyObject *array_row(PyObject *self, Py_ssize_t index) {
    PyObject *key = PyLong_FromSsize_t(index);
    PyObject *row = key ? cm_array_subscript(self, key) : NULL;
    Py_XDECREF(key);
    return row;
}

static PyObject *array_iter(PyObject *self) {
    return array_length(self) < 0 ? NULL : PySeqIter_New(self);
}

static PyGetSetDef properties[] = {
    {"shape", get_shape, NULL, "The length of each axis.", NULL},
    {"strides", get_strides, NULL, "The step along each axis, in bytes.", NULL},
    {"dtype", get_dtype, NULL, "The NumPy dtype of the elements.", NULL},
    {"device", get_device, NULL, "The Device that holds the elements.", NULL},
    {"ndim", get_ndim, NULL, "The number of axes.", NULL},
    {"size", get_size, NULL, "The number of elements.", NULL},
    {"itemsize", get_itemsize, NULL, "The bytes of one element.", NULL},
    {"nbytes", get_nbytes, NULL, "The bytes of all elements.", NULL},
    {"_is_scalar", get_is_scalar, NULL, NULL, NULL},
    {"T", cm_array_reversed_axes, NULL, "A view with the axes reversed.", NULL},
    {"mT", cm_array_matrix_transpose, NULL, "A view with the last two axes swapped.", NULL},
    {0},
};

static PyMethodDef methods[] = {
    {"numpy", array_numpy, METH_NOARGS,
     "numpy($self, /)\n--\n\nWait for the values, and copy them to a NumPy array."},
    {"item", array_item, METH_NOARGS,
     "item($self, /)\n--\n\nThe only element, as a Python number."},
    {"tolist", array_tolist, METH_NOARGS, "tolist($self, /)\n--\n\nThe values as nested lists."},
    {"copy", CM_FUNCTION(array_ordered_copy), METH_VARARGS | METH_KEYWORDS,
     "copy($self, /, order='C')\n--\n\nA copy on the same device: row-major, unless `order` is "
     "\"F\"."},
    {"astype", CM_FUNCTION(array_astype), METH_VARARGS | METH_KEYWORDS,
     "astype($self, /, dtype, *, copy=True)\n--\n\nThe values converted to another dtype."},
    {"reshape", CM_FUNCTION(cm_array_reshape), METH_VARARGS | METH_KEYWORDS,
     "reshape($self, /, *shape, order='C', copy=None)\n--\n\nThe values in another shape: a view "
     "where the strides allow one."},
    {"transpose", cm_array_transpose, METH_VARARGS,
     "transpose($self, /, *axes)\n--\n\nA view with the axes in this order, or else reversed."},
    {"__array__", CM_FUNCTION(array_array), METH_VARARGS | METH_KEYWORDS, NULL},
    {"__format__", array_format, METH_O, NULL},
    {"__copy__", array_copy, METH_NOARGS, NULL},
    {"__deepcopy__", array_copy, METH_O, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"__weaklistoffset__", T_PYSSIZET, offsetof(cm_array, weak_references), READONLY, NULL},
    {0},
};

bool cm_add_array(PyObject *module) {
    PyType_Slot slots[64] = {
        {Py_tp_doc, "A strided array on a device. coopml.asarray makes one."},
        {Py_tp_dealloc, array_dealloc},
        {Py_tp_repr, array_repr},
        {Py_tp_iter, array_iter},
        {Py_tp_getset, properties},
        {Py_tp_methods, methods},
        {Py_tp_members, members},
        {Py_mp_length, array_length},
        {Py_mp_subscript, cm_array_subscript},
        {Py_mp_ass_subscript, cm_array_assign},
        {Py_sq_length, array_length},
        {Py_sq_item, array_row},
        {Py_nb_bool, array_bool},
        {Py_nb_int, array_int},
        {Py_nb_float, array_float},
        {Py_nb_index, array_index},
    };
    PyType_Slot *end = slots;
    while (end->slot) end++;
    for (const PyType_Slot *slot = cm_operator_slots; slot->slot; slot++) *end++ = *slot;
    PyType_Spec spec = {.name = "coopml.Array",
                        .basicsize = sizeof(cm_array),
                        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                        .slots = slots};
    return cm_add_type(module, &spec, &cm_array_type);
}
