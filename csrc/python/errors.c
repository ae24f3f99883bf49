// Statuses as exceptions, and queued messages as warnings and log records.
#include "python/binding.h"

static PyObject *exceptions[CM_FAILED + 1];

static bool add_error(PyObject *module, cm_status status, const char *name, const char *doc) {
    PyObject *base = status == CM_FAILED ? PyExc_RuntimeError : exceptions[CM_FAILED];
    exceptions[status] = PyErr_NewExceptionWithDoc(name, doc, base, NULL);
    return exceptions[status] && PyModule_AddType(module, (PyTypeObject *)exceptions[status]) == 0;
}

bool cm_add_errors(PyObject *module) {
    exceptions[CM_BAD_VALUE] = PyExc_ValueError;
    exceptions[CM_BAD_TYPE] = PyExc_TypeError;
    exceptions[CM_OUT_OF_MEMORY] = PyExc_MemoryError;
    return add_error(module, CM_FAILED, "coopml.CoopmlError",
                     "A failure of the device, its driver or coopml itself.") &&
           add_error(module, CM_NO_DEVICE, "coopml.NoDeviceError", "There is no usable device.") &&
           add_error(module, CM_DEVICE_LOST, "coopml.DeviceLostError",
                     "The driver crashed or reset, and the device's arrays are gone.") &&
           add_error(module, CM_COMPILE_FAILED, "coopml.CompileError",
                     "A kernel does not compile.");
}

// Drivers do not promise UTF-8, and a message may have been cut inside a character.
static PyObject *decode(const char *text) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

bool cm_check(cm_status status) {
    if (status == CM_INTERRUPTED) return false; // the signal handler has raised
    if (status == CM_CHECK_FAILED) {
        const cm_failed_check *check = cm_last_failed_check();
        Py_XDECREF(PyObject_CallFunction(cm_python.raise_failure, "IILL", check->kind,
                                         check->detail, (long long)check->value,
                                         (long long)check->limit));
        return false;
    }
    if (status != CM_OK) {
        PyObject *message = decode(cm_error());
        if (message) PyErr_SetObject(exceptions[status], message);
        Py_XDECREF(message);
        return false;
    }
    const char *level;
    while (cm_python.report) {
        char *text = cm_take_message(&level);
        if (!text) break;
        PyObject *result = PyObject_CallFunction(cm_python.report, "sN", level, decode(text));
        cm_free(text);
        if (!result) return false;
        Py_DECREF(result);
    }
    return true;
}

PyObject *cm_wrong_type(const char *expected, PyObject *object) {
    PyObject *name = PyType_GetName(Py_TYPE(object));
    if (name) PyErr_Format(PyExc_TypeError, "%s, not %U", expected, name);
    Py_XDECREF(name);
    return NULL;
}
