// Between NumPy's dtypes and the core's.
#include "python/binding.h"

static const int type_numbers[CM_DTYPE_COUNT] = {
    [CM_BOOL] = NPY_BOOL,       [CM_INT8] = NPY_INT8,       [CM_UINT8] = NPY_UINT8,
    [CM_INT16] = NPY_INT16,     [CM_UINT16] = NPY_UINT16,   [CM_INT32] = NPY_INT32,
    [CM_UINT32] = NPY_UINT32,   [CM_INT64] = NPY_INT64,     [CM_UINT64] = NPY_UINT64,
    [CM_FLOAT16] = NPY_FLOAT16, [CM_BFLOAT16] = NPY_NOTYPE, [CM_FLOAT32] = NPY_FLOAT32,
    [CM_FLOAT64] = NPY_FLOAT64,
};

// A borrowed reference. ml_dtypes is imported on first use.
static PyArray_Descr *bfloat16_dtype(void) {
    static PyArray_Descr *descr;
    if (descr) return descr;
    PyObject *module = PyImport_ImportModule("ml_dtypes");
    PyObject *type = module ? PyObject_GetAttrString(module, "bfloat16") : NULL;
    if (type) PyArray_DescrConverter(type, &descr);
    Py_XDECREF(type);
    Py_XDECREF(module);
    return descr;
}

PyArray_Descr *cm_numpy_dtype(cm_dtype dtype) {
    if (dtype != CM_BFLOAT16) return PyArray_DescrFromType(type_numbers[dtype]);
    return (PyArray_Descr *)Py_XNewRef((PyObject *)bfloat16_dtype());
}

bool cm_dtype_from_numpy(PyArray_Descr *descr, cm_dtype *out_dtype) {
    if (PyDataType_ISUSERDEF(descr)) {
        const PyArray_Descr *bfloat16 = bfloat16_dtype();
        if (!bfloat16) return false;
        *out_dtype = CM_BFLOAT16;
        if (descr->type_num == bfloat16->type_num) return true;
    } else {
        // By kind and size, because C has several names for some of the integers.
        for (cm_dtype dtype = 0; dtype < CM_DTYPE_COUNT; dtype++) {
            *out_dtype = dtype;
            if ("buif"[cm_dtypes[dtype].kind] == descr->kind &&
                cm_dtypes[dtype].size == PyDataType_ELSIZE(descr))
                return true;
        }
    }
    PyErr_Format(PyExc_TypeError,
                 "coopml has no dtype %S: it has bool, the integers, float16, bfloat16, float32 "
                 "and float64",
                 descr);
    return false;
}

int cm_parse_dtype(PyObject *object, void *out_dtype) {
    cm_optional_dtype *dtype = out_dtype;
    *dtype = (cm_optional_dtype){.given = object != Py_None};
    if (!dtype->given) return 1;
    // NumPy knows this name only once ml_dtypes is imported.
    if (PyUnicode_Check(object) && PyUnicode_CompareWithASCIIString(object, "bfloat16") == 0) {
        dtype->value = CM_BFLOAT16;
        return 1;
    }
    PyArray_Descr *descr;
    if (!PyArray_DescrConverter(object, &descr)) return 0;
    bool known = cm_dtype_from_numpy(descr, &dtype->value);
    Py_DECREF(descr);
    return known;
}
