// Python objects to Arrays, and Arrays to NumPy.
#include "ops/core/promotion.h"
#include "ops/graph/trace.h"
#include "python/binding.h"

// Whether it is a number, a plain NumPy array, or lists of those. Lists that nest too deeply are
// not. NOLINTNEXTLINE(misc-no-recursion): the depth is bounded
static bool is_plain(PyObject *object, int depth) {
    bool list = PyList_CheckExact(object);
    if (!list && !PyTuple_CheckExact(object))
        return PyFloat_CheckExact(object) || PyLong_Check(object) || PyArray_CheckExact(object) ||
               PyArray_IsAnyScalar(object);
    Py_ssize_t count = list ? PyList_Size(object) : PyTuple_Size(object);
    for (Py_ssize_t i = 0; i < count; i++)
        if (depth == NPY_MAXDIMS ||
            !is_plain(list ? PyList_GetItem(object, i) : PyTuple_GetItem(object, i), depth + 1))
            return false;
    return true;
}

PyObject *cm_readable(PyObject *module, PyObject *object) {
    (void)module;
    if (is_plain(object, 0)) return Py_NewRef(object);
    return PyObject_CallFunctionObjArgs(cm_python.readable, object, NULL);
}

// Any object that NumPy or DLPack can read. With a dtype, it is also row-major and aligned.
static PyArrayObject *host_array(PyObject *object, const cm_dtype *dtype) {
    if (object == Py_None) return (PyArrayObject *)cm_wrong_type("expected numbers", object);
    // NumPy would read bytes as text.
    PyObject *source =
        PyBytes_Check(object) ? PyMemoryView_FromObject(object) : cm_readable(NULL, object);
    if (!source) return NULL;
    PyArray_Descr *descr = dtype ? cm_numpy_dtype(*dtype) : NULL;
    int flags = NPY_ARRAY_ENSUREARRAY | NPY_ARRAY_FORCECAST | (dtype ? NPY_ARRAY_IN_ARRAY : 0);
    PyObject *host = !dtype || descr ? PyArray_FromAny(source, descr, 0, 0, flags, NULL) : NULL;
    Py_DECREF(source);
    return (PyArrayObject *)host;
}

// Row-major, in native byte order, and with `dtype` if that is given.
static PyArrayObject *plain_host_array(PyObject *object, const cm_dtype *dtype,
                                       const cm_device *device, cm_dtype *out_dtype) {
    if (dtype) {
        *out_dtype = *dtype;
        return host_array(object, dtype);
    }
    PyArrayObject *found = host_array(object, NULL), *plain = NULL;
    if (found && cm_dtype_from_numpy(PyArray_DESCR(found), out_dtype)) {
        // Python's own numbers ask for no particular width. Nor does the result of np.sqrt(2).
        bool untyped = PyList_Check(object) || PyTuple_Check(object) || PyFloat_Check(object) ||
                       PyLong_Check(object) || PyRange_Check(object) || PyComplex_Check(object);
        if (untyped && *out_dtype == CM_FLOAT64) *out_dtype = cm_default_float(device);
        if (untyped && *out_dtype == CM_COMPLEX128 && !cm_device_describe(device)->float64)
            *out_dtype = CM_COMPLEX64;
        bool narrows = untyped && *out_dtype == CM_INT64 && !cm_device_describe(device)->int64;
        if (narrows) *out_dtype = CM_INT32;
        // From the original, so that NumPy checks the range of each integer.
        plain = host_array(narrows ? object : (PyObject *)found, out_dtype);
    }
    Py_XDECREF((PyObject *)found);
    return plain;
}

static PyObject *upload(PyArrayObject *host, cm_dtype dtype, cm_device *device) {
    if (cm_tracing())
        return PyObject_CallFunction(cm_python.constant, "ON", host, cm_device_object(device));
    cm_shape shape = {.ndim = PyArray_NDIM(host)};
    if (shape.ndim > CM_MAX_DIMS)
        return PyErr_Format(PyExc_ValueError, "an array has at most %d dimensions", CM_MAX_DIMS);
    for (int i = 0; i < shape.ndim; i++) shape.dims[i] = PyArray_DIM(host, i);
    cm_view view;
    return cm_array_from_result(cm_upload(device, dtype, &shape, PyArray_DATA(host), &view), &view);
}

PyObject *cm_as_array(PyObject *object, const cm_dtype *dtype, cm_device *device) {
    if (cm_is_array(object) && (!device || device == cm_view_of(object)->device)) {
        if (!dtype || *dtype == cm_view_of(object)->dtype) return Py_NewRef(object);
        return cm_array_copy(cm_view_of(object), *dtype);
    }
    if (!device) device = cm_device_from(NULL);
    cm_dtype found;
    PyArrayObject *host = device ? plain_host_array(object, dtype, device, &found) : NULL;
    PyObject *array = host ? upload(host, found, device) : NULL;
    Py_XDECREF((PyObject *)host);
    return array;
}

PyObject *cm_to_numpy(const cm_view *view) {
    if (cm_recorder)
        return cm_record("download", NULL, Py_BuildValue("(N)", cm_array_sharing(view)));
    npy_intp dims[CM_MAX_DIMS];
    for (int i = 0; i < view->shape.ndim; i++) dims[i] = view->shape.dims[i];
    PyArray_Descr *descr = cm_numpy_dtype(view->dtype);
    PyObject *host = descr ? PyArray_Empty(view->shape.ndim, dims, descr, 0) : NULL;
    if (host && !cm_check(cm_download(view, PyArray_DATA((PyArrayObject *)host)))) Py_CLEAR(host);
    return host;
}

cm_device *cm_common_device(const char *operation, PyObject *const *objects, int count) {
    cm_device *device = NULL;
    for (int i = 0; i < count; i++) {
        if (!objects[i] || !cm_is_array(objects[i])) continue;
        cm_device *own = cm_view_of(objects[i])->device;
        if (device && own != device) {
            if (!cm_both_usable(device, own)) return NULL;
            const cm_device_info *first = cm_device_describe(device);
            const cm_device_info *second = cm_device_describe(own);
            PyErr_Format(PyExc_ValueError,
                         "%s: the arrays are on different devices, %s (%s) and %s (%s). Move one "
                         "with coopml.asarray(x, device=...)",
                         operation, first->label, first->name, second->label, second->name);
            return NULL;
        }
        device = own;
    }
    return device ? device : cm_device_from(NULL);
}

void cm_drop_arrays(PyObject **arrays, int count) {
    for (int i = 0; i < count; i++) Py_XDECREF(arrays[i]);
}

bool cm_as_arrays(const char *operation, PyObject *const *objects, int count, int first_addend,
                  PyObject **out_arrays) {
    cm_device *device = cm_common_device(operation, objects, count);
    if (!device) return false;
    cm_dtype widest = cm_default_float(device);
    for (int i = 0; i < count; i++) {
        bool narrows = i >= first_addend && objects[i] && PyArray_Check(objects[i]) &&
                       PyArray_TYPE((PyArrayObject *)objects[i]) == NPY_FLOAT64;
        out_arrays[i] =
            objects[i] ? cm_as_array(objects[i], narrows ? &widest : NULL, device) : NULL;
        if (objects[i] &&
            !(out_arrays[i] && cm_refuse_complex(operation, cm_view_of(out_arrays[i])->dtype))) {
            cm_drop_arrays(out_arrays, i + 1);
            return false;
        }
    }
    return true;
}

static bool constant_from_number(PyObject *number, cm_dtype dtype, cm_input *out_input) {
    PyArray_Descr *descr = cm_numpy_dtype(dtype);
    *out_input = (cm_input){.dtype = dtype};
    bool packed = descr && PyArray_Pack(descr, &out_input->bits, number) == 0;
    Py_XDECREF((PyObject *)descr);
    return packed;
}

bool cm_operand_from(PyObject *object, const cm_dtype *dtype, cm_device *device,
                     cm_operand *out_operand) {
    out_operand->array = NULL;
    if (cm_is_array(object)) {
        out_operand->array = Py_NewRef(object);
    } else if (dtype && *dtype != CM_BFLOAT16 &&
               (PyFloat_CheckExact(object) || PyLong_CheckExact(object))) {
        return constant_from_number(object, *dtype, &out_operand->input);
    } else {
        cm_dtype found;
        PyArrayObject *host = plain_host_array(object, dtype, device, &found);
        if (!host || !cm_refuse_complex("this operation", found)) {
            Py_XDECREF((PyObject *)host);
            return false;
        }
        if (PyArray_NDIM(host) == 0) {
            out_operand->input = (cm_input){.dtype = found};
            memcpy(&out_operand->input.bits, PyArray_DATA(host), (size_t)cm_dtypes[found].size);
            Py_DECREF(host);
            return true;
        }
        out_operand->array = upload(host, found, device);
        Py_DECREF(host);
        if (!out_operand->array) return false;
    }
    out_operand->input = cm_input_of(cm_view_of(out_operand->array));
    return true;
}
