// Handing a thread's operations to the tape of coopml/_transforms/_tape.py, while it
// differentiates.
#include "ops/core/promotion.h"
#include "python/binding.h"

_Thread_local PyObject *cm_recorder;

PyObject *cm_record(const char *primitive, PyObject *out, PyObject *args) {
    PyObject *result =
        args ? PyObject_CallFunction(cm_recorder, "sOO", primitive, args, out ?: Py_None) : NULL;
    Py_XDECREF(args);
    return result;
}

PyObject *cm_array_copy(const cm_view *view, cm_dtype dtype) {
    cm_view copy;
    bool is_complex = cm_is_complex(view->dtype) || cm_is_complex(dtype);
    if (!cm_recorder && (!is_complex || dtype == view->dtype))
        return cm_array_from_result(cm_copy(view, dtype, &copy), &copy);
    return (is_complex ? cm_hand_over : cm_record)(
        "copy", NULL, Py_BuildValue("NN", cm_array_sharing(view), cm_numpy_dtype(dtype)));
}

static PyObject *recorder(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return Py_NewRef(cm_recorder ?: Py_None);
}

// It ignores further arguments, so that it can be an __exit__.
static PyObject *set_recorder(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *previous = cm_recorder, *next = PyTuple_GetItem(args, 0);
    if (!next) return NULL;
    cm_recorder = next == Py_None ? NULL : Py_NewRef(next);
    Py_XDECREF(previous);
    Py_RETURN_NONE;
}

static PyObject *locate(PyObject *module, PyObject *array) {
    (void)module;
    const cm_view *view;
    if (!cm_parse_any_view(array, (void *)&view)) return NULL;
    return Py_BuildValue("KL", (unsigned long long)cm_buffer_serial(view->buffer),
                         (long long)view->offset);
}

bool cm_add_recorder(PyObject *module) {
    static PyMethodDef functions[] = {
        {"recorder", recorder, METH_NOARGS, NULL},
        {"set_recorder", set_recorder, METH_VARARGS, NULL},
        {"locate", locate, METH_O, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions) == 0;
}
