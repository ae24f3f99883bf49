// matmul, linear and the Network type.
#include "ops/matmul.h"
#include "ops/mlp.h"
#include "python/binding.h"

static PyObject *unless_none(PyObject *object) {
    return object == Py_None ? NULL : object;
}

static const cm_view *optional_view(PyObject *array) {
    return array ? cm_view_of(array) : NULL;
}

static int parse_precision(PyObject *object, void *out_precision) {
    static const char *const names[] = {[CM_PRECISION_HIGHEST] = "highest",
                                        [CM_PRECISION_HIGH] = "high",
                                        [CM_PRECISION_HALF] = "half"};
    for (int i = 0; i < CM_COUNT(names) && PyUnicode_Check(object); i++) {
        *(cm_precision *)out_precision = (cm_precision)i;
        if (PyUnicode_CompareWithASCIIString(object, names[i]) == 0) return 1;
    }
    PyErr_Format(PyExc_ValueError, "precision must be 'highest', 'high' or 'half', not %R", object);
    return 0;
}

static int parse_activation(PyObject *object, void *out_activation) {
    if (object != Py_None && !PyUnicode_Check(object))
        return cm_wrong_type("an activation is a name or None", object) != NULL;
    const char *name = object == Py_None ? "none" : PyUnicode_AsUTF8AndSize(object, NULL);
    return name && cm_check(cm_find_activation(name, out_activation));
}

static PyObject *multiply(PyObject *a, PyObject *b, PyObject *out,
                          const cm_matmul_options *options) {
    if (out && !cm_is_array(out)) return cm_wrong_type("matmul: out must be a coopml Array", out);
    PyObject *arrays[3], *result = NULL;
    if (!cm_as_arrays("matmul", (PyObject *[]){a, b, out}, 3, arrays)) return NULL;
    const cm_view *left = cm_view_of(arrays[0]), *right = cm_view_of(arrays[1]);
    cm_view view;
    if (!out)
        result = cm_array_from_result(cm_matmul(left, right, options, &view), &view);
    else if (cm_check(cm_matmul_into(left, right, options, cm_view_of(out))))
        result = Py_NewRef(out);
    cm_drop_arrays(arrays, 3);
    return result;
}

PyObject *cm_matmul_operator(PyObject *a, PyObject *b, PyObject *out) {
    return multiply(a, b, out, &(cm_matmul_options){0});
}

static PyObject *matmul(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *a, *b, *out;
    cm_optional_dtype dtype;
    cm_matmul_options options = {0};
    if (!PyArg_ParseTuple(args, "OOOO&O&", &a, &b, &out, cm_parse_dtype, &dtype, parse_precision,
                          &options.precision))
        return NULL;
    if (dtype.given) options.dtype = &dtype.value;
    return multiply(a, b, unless_none(out), &options);
}

static PyObject *linear(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *x, *weight, *bias, *residual, *arrays[4];
    cm_optional_dtype dtype;
    cm_matmul_options options = {0};
    if (!PyArg_ParseTuple(args, "OOOO&OO&O&", &x, &weight, &bias, parse_activation,
                          &options.activation, &residual, cm_parse_dtype, &dtype, parse_precision,
                          &options.precision) ||
        !cm_as_arrays("linear", (PyObject *[]){x, weight, unless_none(bias), unless_none(residual)},
                      4, arrays))
        return NULL;
    if (dtype.given) options.dtype = &dtype.value;
    options.bias = optional_view(arrays[2]);
    options.residual = optional_view(arrays[3]);
    cm_view view;
    PyObject *result = cm_array_from_result(
        cm_linear(cm_view_of(arrays[0]), cm_view_of(arrays[1]), &options, &view), &view);
    cm_drop_arrays(arrays, 4);
    return result;
}

typedef struct {
    PyObject ob_base;
    cm_network *network;
    cm_dtype dtype;
} network_object;

static bool is_plain(PyObject *object, int ndim, cm_dtype dtype) {
    PyArrayObject *array = (PyArrayObject *)object;
    return PyArray_Check(object) && PyArray_ISCARRAY_RO(array) && PyArray_NDIM(array) == ndim &&
           PyArray_ISFLOAT(array) && PyArray_ITEMSIZE(array) == cm_dtypes[dtype].size;
}

static bool parse_layer(PyObject *item, cm_dtype dtype, cm_layer *out_layer) {
    PyObject *weight, *bias;
    if (!PyArg_ParseTuple(item, "OOO&", &weight, &bias, parse_activation, &out_layer->activation))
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
    network_object *self =
        (network_object *)(layers ? PyType_GenericAlloc(type, 0) : PyErr_NoMemory());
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
    cm_network_destroy(((network_object *)self)->network);
    cm_free_object(self);
}

static PyObject *network_call(PyObject *object, PyObject *args, PyObject *keywords) {
    (void)keywords;
    const network_object *self = (network_object *)object;
    PyObject *x;
    if (!PyArg_ParseTuple(args, "O", &x)) return NULL;
    cm_device *device = cm_network_device(self->network);
    // float64 is narrowed on the host, because the device may not have it.
    bool narrows = !cm_is_array(x) && !cm_device_describe(device)->float64;
    PyObject *input = cm_as_array(x, narrows ? &self->dtype : NULL, device);
    if (!input) return NULL;
    cm_view view;
    PyObject *result =
        cm_array_from_result(cm_network_run(self->network, cm_view_of(input), &view), &view);
    Py_DECREF(input);
    return result;
}

bool cm_add_products(PyObject *module) {
    static PyMethodDef functions[] = {
        {"matmul", matmul, METH_VARARGS, NULL},
        {"linear", linear, METH_VARARGS, NULL},
        {0},
    };
    PyType_Slot slots[] = {{Py_tp_new, network_new},
                           {Py_tp_dealloc, network_dealloc},
                           {Py_tp_call, network_call},
                           {0}};
    PyType_Spec spec = {.name = "coopml._core.Network",
                        .basicsize = sizeof(network_object),
                        .flags = Py_TPFLAGS_DEFAULT,
                        .slots = slots};
    PyTypeObject *type;
    return cm_add_type(module, &spec, &type) && PyModule_AddFunctions(module, functions) == 0;
}
