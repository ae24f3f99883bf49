// Repeating what a trace read of Python's state, before each replay. See
// coopml/_transforms/_watcher.py.
#include "python/binding.h"

// NOLINTNEXTLINE(misc-no-recursion): no deeper than the pattern
static bool matches(PyObject *value, PyObject *pattern) {
    if (value == pattern || pattern == Py_NotImplemented) return true;
    if (PyWeakref_CheckRefExact(pattern)) {
        PyObject *referent = PyObject_CallNoArgs(pattern);
        Py_XDECREF(referent);
        return referent == value && value != Py_None;
    }
    if (Py_TYPE(value) != Py_TYPE(pattern)) return false;
    if (PyFloat_Check(value)) { // by their bits, for -0.0 and NaN
        union {
            double number;
            uint64_t bits;
        } a = {PyFloat_AsDouble(value)}, b = {PyFloat_AsDouble(pattern)};
        return a.bits == b.bits;
    }
    if (!PyTuple_CheckExact(value)) return PyObject_RichCompareBool(value, pattern, Py_EQ) == 1;
    Py_ssize_t count = PyTuple_Size(value), same = 0;
    if (count != PyTuple_Size(pattern)) return false;
    while (same < count && matches(PyTuple_GetItem(value, same), PyTuple_GetItem(pattern, same)))
        same++;
    return same == count;
}

// `values` has the results of the reads before this one. Returns its own, or NULL if that changed.
static PyObject *repeat(PyObject *read, PyObject *const *values) {
    PyObject *source = values[PyLong_AsSsize_t(PyTuple_GetItem(read, 0))];
    PyObject *value = PyObject_CallFunctionObjArgs(PyTuple_GetItem(read, 1), source, NULL);
    PyObject *twin = PyTuple_GetItem(read, 3);
    if (value && !(twin == Py_None ? matches(value, PyTuple_GetItem(read, 2))
                                   : value == values[PyLong_AsSsize_t(twin)]))
        Py_CLEAR(value);
    return value;
}

static PyObject *first_change(PyObject *module, PyObject *const *args, Py_ssize_t given) {
    (void)module;
    if (given != 3 || !PyTuple_CheckExact(args[0]))
        return PyErr_Format(PyExc_TypeError, "expected a tuple of reads, and two roots");
    Py_ssize_t count = PyTuple_Size(args[0]), done = 0;
    PyObject **values = (PyObject **)cm_malloc((size_t)(count + 2) * sizeof(PyObject *));
    if (!values) return PyErr_NoMemory();
    values[0] = args[1], values[1] = args[2];
    for (; done < count; done++) {
        values[done + 2] = repeat(PyTuple_GetItem(args[0], done), values);
        if (!values[done + 2]) break;
    }
    // What can no longer be read has changed.
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception)) PyErr_Clear();
    for (Py_ssize_t i = 0; i < done; i++) Py_DECREF(values[i + 2]);
    cm_free((void *)values);
    return PyErr_Occurred() ? NULL : PyLong_FromSsize_t(done < count ? done + 2 : 0);
}

bool cm_add_reads(PyObject *module) {
    static PyMethodDef functions[] = {
        {"first_change", CM_FUNCTION(first_change), METH_FASTCALL, NULL}, {0}};
    return PyModule_AddFunctions(module, functions) == 0;
}
