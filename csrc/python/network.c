// The Network type, which coopml.nn wraps.
#include "python/network.h"

static bool is_plain(PyObject *object, int ndim, cm_dtype dtype) {
    PyArrayObject *array = (PyArrayObject *)object;
    return PyArray_Check(object) && PyArray_ISCARRAY_RO(array) && PyArray_NDIM(array) == ndim &&
           PyArray_ISFLOAT(array) && PyArray_ITEMSIZE(array) == cm_dtypes[dtype].size;
}

static bool parse_layer(PyObject *item, cm_dtype dtype, cm_layer *out_layer) {
    PyObject *weight, *bias;
    if (!PyArg_ParseTuple(item, "OOO&", &weight, &bias, cm_parse_activation,
                          &out_layer->activation))
        return false;
    if (!is_plain(weight, 2, dtype) ||
        (bias != Py_None &&
         (!is_plain(bias, 1, CM_FLOAT32) || PyObject_Length(bias) != PyObject_Length(weight)))) {
        PyErr_SetString(PyExc_ValueError, "a layer's arrays have the wrong dtype, shape or order");
        return false;
    }
    out_layer->outputs = PyArray_DIM((PyArrayObject *)weight, 0);
    out_layer->inputs = PyArray_DIM((PyArrayObject *)weight, 1);
    out_layer->weight = PyArray_DATA((PyArrayObject *)weight);
    out_layer->bias = bias == Py_None ? NULL : PyArray_DATA((PyArrayObject *)bias);
    return true;
}

static PyObject *network_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    PyObject *items, *where;
    cm_optional_dtype dtype;
    if (!PyArg_ParseTuple(args, "O!O&O", &PyTuple_Type, &items, cm_parse_dtype, &dtype, &where))
        return NULL;
    cm_device *device = cm_device_from(where);
    if (!device) return NULL;
    int count = (int)PyTuple_Size(items);
    cm_layer *layers = calloc((size_t)count + 1, sizeof *layers);
    cm_network_object *self =
        (cm_network_object *)(layers ? PyType_GenericAlloc(type, 0) : PyErr_NoMemory());
    bool ok = layers && self;
    for (int i = 0; ok && i < count; i++)
        ok = parse_layer(PyTuple_GetItem(items, i), dtype.value, &layers[i]);
    if (ok && cm_check(cm_network_create(device, layers, count, dtype.value, &self->network)))
        self->dtype = dtype.value;
    else
        Py_CLEAR(self);
    free(layers);
    return (PyObject *)self;
}

static void network_dealloc(PyObject *self) {
    cm_network_destroy(((cm_network_object *)self)->network);
    cm_free_object(self);
}

static PyObject *network_call(PyObject *object, PyObject *args, PyObject *keywords) {
    (void)keywords;
    const cm_network_object *self = (cm_network_object *)object;
    PyObject *x;
    const cm_encoding *encoding = NULL;
    if (!PyArg_ParseTuple(args, "O|O&", &x, cm_parse_encoding, &encoding)) return NULL;
    cm_device *device = cm_network_device(self->network);
    // float64 is narrowed on the host, because the device may not have it.
    bool narrows = !cm_is_array(x) && !cm_device_describe(device)->float64;
    PyObject *input = cm_as_array(x,
                                  encoding  ? &(cm_dtype){CM_FLOAT32}
                                  : narrows ? &self->dtype
                                            : NULL,
                                  device);
    if (!input) return NULL;
    cm_view view;
    PyObject *result = cm_array_from_result(
        cm_network_run(self->network, encoding, cm_view_of(input), &view), &view);
    Py_DECREF(input);
    return result;
}

bool cm_add_network(PyObject *module) {
    PyType_Slot slots[] = {{Py_tp_new, network_new},
                           {Py_tp_dealloc, network_dealloc},
                           {Py_tp_call, network_call},
                           {Py_tp_methods, cm_training_methods},
                           {0}};
    PyType_Spec spec = {.name = "coopml._core.Network",
                        .basicsize = sizeof(cm_network_object),
                        .flags = Py_TPFLAGS_DEFAULT,
                        .slots = slots};
    PyTypeObject *type;
    return cm_add_type(module, &spec, &type);
}
