// No kernel takes complex values. An operation that meets one is handed to coopml/_complex, which
// defines it on views of the parts.
#include "ops/core/promotion.h"
#include "python/binding.h"

// Another library's array, such as a tensor of PyTorch's.
static bool names_complex_dtype(PyObject *object) {
    PyObject *dtype = PyObject_GetAttrString(object, "dtype");
    PyObject *name = dtype ? PyObject_Str(dtype) : NULL;
    const char *text = name ? PyUnicode_AsUTF8AndSize(name, NULL) : NULL;
    bool found = text && strstr(text, "complex");
    Py_XDECREF(name);
    Py_XDECREF(dtype);
    PyErr_Clear();
    return found;
}

// NOLINTNEXTLINE(misc-no-recursion): the depth is bounded
static bool holds_complex(PyObject *object, int depth) {
    if (cm_is_array(object)) return cm_is_complex(cm_view_of(object)->dtype);
    if (PyFloat_CheckExact(object) || PyLong_Check(object) || object == Py_None ||
        PyUnicode_Check(object) || PyRange_Check(object))
        return false;
    bool list = PyList_Check(object);
    if (list || PyTuple_Check(object)) {
        for (Py_ssize_t i = 0; i < (list ? PyList_Size(object) : PyTuple_Size(object)); i++) {
            // Lists that nest so deeply are refused when they are read.
            if (depth == NPY_MAXDIMS) return true;
            PyObject *item =
                Py_NewRef(list ? PyList_GetItem(object, i) : PyTuple_GetItem(object, i));
            bool found = holds_complex(item, depth + 1);
            Py_DECREF(item);
            if (found) return true;
        }
        return false;
    }
    if (PyArray_Check(object)) return PyArray_ISCOMPLEX((PyArrayObject *)object);
    if (PyArray_IsScalar(object, Generic)) return PyArray_IsScalar(object, ComplexFloating);
    if (PyArray_DescrCheck(object) || PyType_Check(object)) return false;
    return PyComplex_Check(object) || names_complex_dtype(object);
}

bool cm_holds_complex(PyObject *object) {
    return object && holds_complex(object, 0);
}

PyObject *cm_hand_over(const char *primitive, PyObject *out, PyObject *args) {
    PyObject *result = args ? PyObject_CallFunction(cm_python.complex_primitive, "sOO", primitive,
                                                    args, out ?: Py_None)
                            : NULL;
    Py_XDECREF(args);
    return result;
}

bool cm_refuse_complex(const char *operation, cm_dtype dtype) {
    if (!cm_is_complex(dtype)) return true;
    PyErr_Format(PyExc_TypeError, "%s takes real numbers, not %s", operation,
                 cm_dtypes[dtype].name);
    return false;
}

static PyObject *refuse_complex(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    (void)module;
    for (Py_ssize_t i = 1; i < count; i++)
        if (cm_holds_complex(args[i]))
            return PyErr_Format(PyExc_TypeError, "%S takes real numbers, not complex ones",
                                args[0]);
    Py_RETURN_NONE;
}

static PyObject *as_pairs(PyObject *module, PyObject *array) {
    (void)module;
    if (!cm_is_array(array) || !cm_is_complex(cm_view_of(array)->dtype))
        return cm_wrong_type("expected a complex Array", array);
    cm_view view = *cm_view_of(array);
    return cm_check(cm_view_as_pairs(&view)) ? cm_array_sharing(&view) : NULL;
}

// False, with the view unchanged, unless each pair is adjacent and aligned.
static bool view_as_complex(cm_view *view) {
    int last = view->shape.ndim - 1;
    bool fits = view->strides[last] == 1 && view->offset % 2 == 0;
    for (int axis = 0; axis < last; axis++)
        fits &= view->strides[axis] % 2 == 0 || view->shape.dims[axis] <= 1;
    if (!fits) return false;
    for (int axis = 0; axis < last; axis++) view->strides[axis] /= 2;
    view->shape.ndim = last;
    view->offset /= 2;
    view->dtype = view->dtype == CM_FLOAT32 ? CM_COMPLEX64 : CM_COMPLEX128;
    return true;
}

static PyObject *as_complex(PyObject *module, PyObject *array) {
    (void)module;
    const cm_view *pairs;
    if (!cm_parse_view(array, (void *)&pairs)) return NULL;
    cm_view view = *pairs;
    if ((view.dtype != CM_FLOAT32 && view.dtype != CM_FLOAT64) || view.shape.ndim == 0 ||
        view.shape.dims[view.shape.ndim - 1] != 2)
        return PyErr_Format(PyExc_ValueError, "expected pairs of float32 or float64");
    if (view_as_complex(&view)) return cm_array_sharing(&view);
    PyObject *copy = cm_array_copy(&view, view.dtype);
    if (copy) view_as_complex(&((cm_array *)copy)->view);
    return copy;
}

bool cm_add_complex(PyObject *module) {
    static PyMethodDef functions[] = {
        {"as_pairs", as_pairs, METH_O, NULL},
        {"as_complex", as_complex, METH_O, NULL},
        {"refuse_complex", CM_FUNCTION(refuse_complex), METH_FASTCALL, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions) == 0;
}
