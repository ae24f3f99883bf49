// The Network type, which coopml.nn wraps.
#include "python/network.h"

#include "ops/mlp/bank.h"

static PyTypeObject *network_type;

static bool parse_layer(PyObject *item, cm_layer *out_layer) {
    long long inputs, outputs;
    int has_bias;
    if (!PyArg_ParseTuple(item, "LLpO&", &inputs, &outputs, &has_bias, cm_parse_activation,
                          &out_layer->activation))
        return false;
    out_layer->inputs = inputs;
    out_layer->outputs = outputs;
    out_layer->has_bias = has_bias;
    return true;
}

static PyObject *network_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    PyObject *items, *where;
    cm_optional_dtype dtype;
    PyArrayObject *parameters;
    if (!PyArg_ParseTuple(args, "O!O&OO!", &PyTuple_Type, &items, cm_parse_dtype, &dtype, &where,
                          &PyArray_Type, &parameters))
        return NULL;
    if (!PyArray_ISCARRAY_RO(parameters) || PyArray_TYPE(parameters) != NPY_FLOAT32)
        return PyErr_Format(PyExc_ValueError, "parameters are a row-major float32 array");
    cm_device *device = cm_device_from(where);
    if (!device) return NULL;
    int count = (int)PyTuple_Size(items);
    cm_layer *layers = cm_calloc((size_t)count + 1, sizeof *layers);
    cm_network_object *self =
        (cm_network_object *)(layers ? PyType_GenericAlloc(type, 0) : PyErr_NoMemory());
    bool ok = layers && self;
    for (int i = 0; ok && i < count; i++) ok = parse_layer(PyTuple_GetItem(items, i), &layers[i]);
    if (ok &&
        cm_check(cm_network_create(device, layers, count, dtype.value, PyArray_DATA(parameters),
                                   PyArray_SIZE(parameters), &self->network)))
        self->dtype = dtype.value;
    else
        Py_CLEAR(self);
    cm_free(layers);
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
    cm_encoding *encoding = NULL;
    if (!PyArg_ParseTuple(args, "O|O&", &x, cm_parse_encoding, &encoding)) return NULL;
    if (cm_holds_complex(x)) return cm_hand_over("a network", NULL, Py_NewRef(args));
    cm_device *device = cm_network_device(self->network);
    // float64 is narrowed on the host, because the device may not have it.
    bool narrows = !cm_is_array(x) && !cm_device_describe(device)->float64;
    PyObject *input = cm_as_array(x, encoding || narrows ? &(cm_dtype){CM_FLOAT32} : NULL, device);
    if (!input) return NULL;
    cm_view view;
    PyObject *result = cm_array_from_result(
        cm_network_run(self->network, encoding, cm_view_of(input), &view), &view);
    Py_DECREF(input);
    return result;
}

static PyObject *members(PyObject *self, void *unused) {
    (void)unused;
    return PyLong_FromLong(cm_network_members(cm_network_of(self)));
}

static PyObject *checks_overflow(PyObject *self, void *unused) {
    (void)unused;
    return PyBool_FromLong(cm_network_checks_overflow(cm_network_of(self)));
}

static PyObject *size(PyObject *self, void *unused) {
    (void)unused;
    return PyLong_FromLongLong(cm_network_size(cm_network_of(self)));
}

PyObject *cm_network_memory_method(PyObject *self, PyObject *unused) {
    (void)unused;
    return cm_array_sharing(cm_network_memory(cm_network_of(self)));
}

PyObject *cm_thread_defines_method(PyObject *self, PyObject *unused) {
    (void)unused;
    const cm_network *network = cm_network_of(self);
    cm_launch launch;
    cm_launch_begin(&launch, cm_network_device(network), "", "", CM_TIER_PORTABLE, 1);
    size_t start = launch.defines_size;
    int pitch;
    if (!cm_check(cm_define_network_thread(&launch, network, &pitch))) return NULL;
    cm_tier tier = pitch > 0 ? CM_TIER_COOPMAT : CM_TIER_PORTABLE;
    return Py_BuildValue("Nii", PyUnicode_FromFormat("%s\n", launch.defines + start),
                         cm_network_has_vectors(network) ? CM_TIER_COOPVEC : tier, pitch);
}

static PyObject *run_bank(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *items;
    cm_ids ids = {0};
    const cm_view *x;
    if (!PyArg_ParseTuple(args, "O!O&O&O&", &PyTuple_Type, &items, cm_parse_optional_view,
                          &ids.slots, cm_parse_view, &x, cm_parse_view, &ids.values))
        return NULL;
    int count = (int)CM_MIN(PyTuple_Size(items), CM_MOST_SLOTS + 1);
    const cm_network **families = (const cm_network **)cm_calloc((size_t)count + 1, sizeof(void *));
    if (!families) return PyErr_NoMemory();
    PyObject *result = NULL;
    for (int i = 0; i < count; i++) {
        PyObject *item = PyTuple_GetItem(items, i);
        if (Py_TYPE(item) != network_type) {
            cm_wrong_type("a family is a Network", item);
            goto done;
        }
        families[i] = cm_network_of(item);
        ids.count = CM_MIN(ids.count + cm_network_members(families[i]), CM_MOST_SLOTS + 1);
    }
    cm_view view;
    result = cm_array_from_result(cm_bank_run(families, count, &ids, x, &view), &view);
done:
    cm_free((void *)families);
    return result;
}

static PyObject *group_rows(PyObject *module, PyObject *args) {
    (void)module;
    cm_ids ids;
    if (!PyArg_ParseTuple(args, "O&O&i", cm_parse_view, &ids.values, cm_parse_optional_view,
                          &ids.slots, &ids.count) ||
        !cm_check(cm_check_ids(&ids)))
        return NULL;
    cm_grouping grouping;
    cm_status status = cm_grouping_begin(&ids, 0, &grouping);
    if (status == CM_OK) status = cm_grouping_fill(&grouping, &ids, NULL, NULL);
    const cm_view kept[] = {grouping.order, grouping.starts};
    if (status == CM_OK) grouping.order.buffer = grouping.starts.buffer = NULL;
    cm_grouping_release(&grouping);
    return cm_arrays_from_results(status, kept, CM_COUNT(kept));
}

bool cm_add_network(PyObject *module) {
    static PyMethodDef functions[] = {
        {"run_bank", run_bank, METH_VARARGS, NULL},
        {"group_rows", group_rows, METH_VARARGS, NULL},
        {0},
    };
    static PyGetSetDef properties[] = {{"members", members, NULL, NULL, NULL},
                                       {"checks_overflow", checks_overflow, NULL, NULL, NULL},
                                       {"size", size, NULL, NULL, NULL},
                                       {0}};
    PyType_Slot slots[] = {{Py_tp_new, network_new},   {Py_tp_dealloc, network_dealloc},
                           {Py_tp_call, network_call}, {Py_tp_methods, cm_network_methods},
                           {Py_tp_getset, properties}, {0}};
    PyType_Spec spec = {.name = "coopml._core.Network",
                        .basicsize = sizeof(cm_network_object),
                        .flags = Py_TPFLAGS_DEFAULT,
                        .slots = slots};
    return PyModule_AddFunctions(module, functions) == 0 &&
           cm_add_type(module, &spec, &network_type);
}
