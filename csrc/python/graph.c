// Tracing and the Graph type, which coopml.jit wraps.
#include "ops/core/tiers.h"
#include "ops/graph/trace.h"
#include "python/binding.h"

typedef struct {
    PyObject ob_base;
    cm_graph *graph;
    int input_count, output_count;
    bool *scalar_outputs;
} graph_object;

static PyTypeObject *graph_type;

// The views of a tuple of Arrays, for the caller to free.
static const cm_view **views_of(PyObject *arrays) {
    if (!PyTuple_Check(arrays)) return (const cm_view **)cm_wrong_type("expected a tuple", arrays);
    Py_ssize_t count = PyTuple_Size(arrays);
    for (Py_ssize_t i = 0; i < count; i++)
        if (!cm_is_array(PyTuple_GetItem(arrays, i)))
            return (const cm_view **)cm_wrong_type("expected an Array", PyTuple_GetItem(arrays, i));
    const cm_view **views = (const cm_view **)cm_calloc((size_t)count + 1, sizeof *views);
    if (!views) PyErr_NoMemory();
    for (Py_ssize_t i = 0; views && i < count; i++)
        views[i] = cm_view_of(PyTuple_GetItem(arrays, i));
    return views;
}

const char *cm_lasting_name(PyObject *name) {
    static PyObject *names;
    if (!names) names = PyDict_New();
    PyObject *kept = names ? PyObject_CallMethod(names, "setdefault", "OO", name, name) : NULL;
    Py_XDECREF(kept);
    return kept ? PyUnicode_AsUTF8AndSize(kept, NULL) : NULL;
}

static PyObject *finish_trace(cm_trace *trace, PyObject *outputs, int input_count) {
    const cm_view **views = outputs ? views_of(outputs) : NULL;
    graph_object *self = views ? (graph_object *)PyType_GenericAlloc(graph_type, 0) : NULL;
    if (self) {
        self->input_count = input_count;
        self->output_count = (int)PyTuple_Size(outputs);
        self->scalar_outputs = cm_calloc((size_t)self->output_count + 1, sizeof(bool));
        if (!self->scalar_outputs && !cm_check(cm_no_host_memory())) Py_CLEAR(self);
    }
    if (self) {
        for (int i = 0; i < self->output_count; i++)
            self->scalar_outputs[i] = cm_is_scalar(PyTuple_GetItem(outputs, i));
        if (!cm_check(cm_trace_finish(trace, views, self->output_count, &self->graph)))
            Py_CLEAR(self);
    } else {
        cm_trace_abandon(trace);
    }
    cm_free((void *)views);
    return (PyObject *)self;
}

static PyObject *trace(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *name, *function, *inputs, *graph = NULL;
    if (!PyArg_ParseTuple(args, "UOO", &name, &function, &inputs)) return NULL;
    const char *text = cm_lasting_name(name);
    const cm_view **views = text ? views_of(inputs) : NULL;
    if (!views) return NULL;
    int count = (int)PyTuple_Size(inputs);
    cm_view *stand_ins = cm_calloc((size_t)count + 1, sizeof *stand_ins);
    cm_trace *trace = NULL;
    cm_status status =
        stand_ins ? cm_trace_begin(text, views, count, stand_ins, &trace) : cm_no_host_memory();
    if (status == CM_OK) {
        PyObject *arrays = cm_arrays_from_results(CM_OK, stand_ins, count);
        for (int i = 0; arrays && i < count; i++)
            if (cm_is_scalar(PyTuple_GetItem(inputs, i)))
                cm_scalar_if_0d(PyTuple_GetItem(arrays, i));
        PyObject *outputs = arrays ? PyObject_CallObject(function, arrays) : NULL;
        graph = finish_trace(trace, outputs, count);
        Py_XDECREF(outputs);
        Py_XDECREF(arrays);
    } else {
        cm_check(status);
    }
    cm_free(stand_ins);
    cm_free((void *)views);
    return graph;
}

static PyObject *is_tracing(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return PyBool_FromLong(cm_tracing());
}

// With the dtype, shape and strides, this tells a traced array's present values from all others.
static PyObject *trace_version(PyObject *module, PyObject *array) {
    (void)module;
    const cm_view *view;
    if (!cm_parse_any_view(array, (void *)&view)) return NULL;
    return Py_BuildValue("(NLK)", PyLong_FromVoidPtr(view->buffer), (long long)view->offset,
                         (unsigned long long)cm_count_traced_writes(view->buffer, 0));
}

static PyObject *all_arrays(PyObject *module, PyObject *tuple) {
    (void)module;
    for (Py_ssize_t i = 0, count = PyTuple_Size(tuple); i < count; i++)
        if (!cm_is_array(PyTuple_GetItem(tuple, i))) return Py_NewRef(Py_False);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_True);
}

static PyObject *is_placeholder(PyObject *module, PyObject *object) {
    (void)module;
    return PyBool_FromLong(cm_is_array(object) &&
                           cm_placeholder_number(cm_view_of(object)->buffer) >= 0);
}

// Not its index, which a lost device shares with its successor. No device is ever freed.
static int64_t device_number(const cm_device *device) {
    return (int64_t)(intptr_t)device;
}

static PyObject *signature(PyObject *module, PyObject *arrays) {
    (void)module;
    const cm_view **views = views_of(arrays);
    if (!views) return NULL;
    enum { MOST_WORDS = 4 + 2 * CM_MAX_DIMS };
    int64_t *words = cm_malloc(((size_t)PyTuple_Size(arrays) + 1) * MOST_WORDS * sizeof *words),
            *end = words;
    if (!words) {
        cm_free((void *)views);
        return PyErr_NoMemory();
    }
    cm_tier cap = cm_swap_max_tier(CM_TIER_PORTABLE);
    cm_swap_max_tier(cap);
    *end++ = cap;
    *end++ = device_number(cm_default_device());
    for (const cm_view **each = views; *each; each++) {
        const cm_view *view = *each;
        *end++ = device_number(view->device);
        *end++ = view->dtype;
        *end++ = cm_misalignment(view);
        *end++ = cm_is_scalar(PyTuple_GetItem(arrays, each - views)) ? -1 : view->shape.ndim;
        for (int axis = 0; axis < view->shape.ndim; axis++) {
            *end++ = view->shape.dims[axis];
            *end++ = cm_broadcast_stride(view, view->shape.ndim, axis);
        }
    }
    PyObject *result = PyBytes_FromStringAndSize((char *)words, (char *)end - (char *)words);
    cm_free(words);
    cm_free((void *)views);
    return result;
}

static PyObject *graph_run(PyObject *object, PyObject *const *args, Py_ssize_t count) {
    const graph_object *self = (graph_object *)object;
    if (count != 3 || !PyBytes_Check(args[1]) || PyTuple_Size(args[0]) != self->input_count ||
        cm_tracing())
        return PyErr_Format(PyExc_ValueError, "the graph cannot run on these inputs");
    const cm_view **views = views_of(args[0]);
    if (!views) return NULL;
    cm_run_options options = {PyBytes_AsString(args[1]), (size_t)PyBytes_Size(args[1]),
                              args[2] == Py_True};
    cm_view *outputs = cm_malloc(((size_t)self->output_count + 1) * sizeof *outputs);
    bool ran = true;
    // Ctrl-C must not leave some of its writes done, such as half a training step.
    cm_hold_interrupts(cm_graph_has_effects(self->graph));
    cm_status status =
        outputs ? cm_graph_run(self->graph, views, &options, outputs, &ran) : cm_no_host_memory();
    cm_hold_interrupts(false);
    PyObject *result =
        ran ? cm_arrays_from_results(status, outputs, self->output_count) : Py_NewRef(Py_None);
    for (int i = 0; ran && result && i < self->output_count; i++)
        if (self->scalar_outputs[i]) cm_scalar_if_0d(PyTuple_GetItem(result, i));
    cm_free(outputs);
    cm_free((void *)views);
    return result;
}

static PyObject *graph_writes(PyObject *object, PyObject *number) {
    const graph_object *self = (graph_object *)object;
    long input = PyLong_AsLong(number);
    if (PyErr_Occurred()) return NULL;
    return PyBool_FromLong(input >= 0 && input < self->input_count &&
                           cm_graph_writes(self->graph, (int)input));
}

static void graph_dealloc(PyObject *self) {
    cm_graph_destroy(((graph_object *)self)->graph);
    cm_free(((graph_object *)self)->scalar_outputs);
    cm_free_object(self);
}

bool cm_add_graphs(PyObject *module) {
    static PyMethodDef methods[] = {
        {"run", CM_FUNCTION(graph_run), METH_FASTCALL, NULL},
        {"writes", graph_writes, METH_O, NULL},
        {0},
    };
    static PyMethodDef functions[] = {
        {"trace", trace, METH_VARARGS, NULL},
        {"is_tracing", is_tracing, METH_NOARGS, NULL},
        {"trace_version", trace_version, METH_O, NULL},
        {"all_arrays", all_arrays, METH_O, NULL},
        {"is_placeholder", is_placeholder, METH_O, NULL},
        {"signature", signature, METH_O, NULL},
        {0},
    };
    PyType_Slot slots[] = {{Py_tp_dealloc, graph_dealloc}, {Py_tp_methods, methods}, {0}};
    PyType_Spec spec = {.name = "coopml._core.Graph",
                        .basicsize = sizeof(graph_object),
                        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                        .slots = slots};
    return cm_add_type(module, &spec, &graph_type) && PyModule_AddFunctions(module, functions) == 0;
}
