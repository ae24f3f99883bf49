// Converts between NumPy's dtypes and the core's.
#include "python/binding.h"

enum { NPY_BFLOAT16 = NPY_NOTYPE };
#define TYPE_NUMBER(id, ...) NPY_##id,
static const int type_numbers[CM_DTYPE_COUNT] = {CM_DTYPES(TYPE_NUMBER)};

bool cm_add_dtypes(PyObject *module) {
    PyObject *rows = PyList_New(0);
    for (const cm_dtype_info *row = cm_dtypes; row < cm_dtypes + CM_DTYPE_COUNT; row++)
        cm_append(&rows, Py_BuildValue("ssisss", row->name, row->tag, row->size, row->glsl,
                                       row->code, row->feature));
    bool added = rows && PyModule_AddObjectRef(module, "DTYPES", rows) == 0;
    Py_XDECREF(rows);
    return added;
}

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
            if ("buifc"[cm_dtypes[dtype].kind] == descr->kind &&
                cm_dtypes[dtype].size == PyDataType_ELSIZE(descr))
                return true;
        }
    }
    PyErr_Format(PyExc_TypeError,
                 "coopml has no dtype %S: it has bool, the integers, float16, bfloat16, float32, "
                 "float64, complex64 and complex128",
                 descr);
    return false;
}

int cm_parse_any_dtype(PyObject *object, void *out_dtype) {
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

int cm_parse_dtype(PyObject *object, void *out_dtype) {
    const cm_optional_dtype *dtype = out_dtype;
    return cm_parse_any_dtype(object, out_dtype) &&
           cm_refuse_complex("this operation", dtype->value);
}
