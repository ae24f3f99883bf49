// Indexing, reshaping and transposing: the Array methods that make views.
#include <string.h>

#include "ops/core/promotion.h"
#include "python/binding.h"

// A view of one element, moved to a copy of that element.
static PyObject *detached(const cm_view *view) {
    if (cm_recorder) return cm_array_copy(view, view->dtype);
    cm_view copy;
    return cm_array_from_result(cm_copy_element(view, &copy), &copy);
}

// A view of `array`. That of a scalar is a scalar too, or else a copy, which may be written.
static PyObject *view_into(PyObject *array, const cm_view *view) {
    if (!cm_is_scalar(array)) return cm_array_sharing(view);
    return view->shape.ndim ? detached(view) : cm_scalar_if_0d(cm_array_sharing(view));
}

static bool add_axis(cm_view *view, int64_t length, int64_t stride) {
    if (view->shape.ndim == CM_MAX_DIMS) {
        PyErr_Format(PyExc_IndexError, "an array has at most %d dimensions", CM_MAX_DIMS);
        return false;
    }
    view->strides[view->shape.ndim] = stride;
    view->shape.dims[view->shape.ndim++] = length;
    return true;
}

static bool take_slice(PyObject *slice, const cm_view *from, int axis, cm_view *view) {
    Py_ssize_t start, stop, step;
    if (PySlice_Unpack(slice, &start, &stop, &step) < 0) return false;
    Py_ssize_t length = PySlice_AdjustIndices(from->shape.dims[axis], &start, &stop, step);
    if (length > 0) view->offset += start * from->strides[axis];
    return add_axis(view, length, from->strides[axis] * (length > 1 ? step : 1));
}

static bool take_position(PyObject *item, const cm_view *from, int axis, cm_view *view) {
    Py_ssize_t index = PyNumber_AsSsize_t(item, PyExc_IndexError);
    if (index == -1 && PyErr_Occurred()) return false;
    int64_t length = from->shape.dims[axis];
    if (index < -length || index >= length) {
        PyErr_Format(PyExc_IndexError, "index %zd is out of bounds for axis %d with size %lld",
                     index, axis, (long long)length);
        return false;
    }
    view->offset += (index < 0 ? index + length : index) * from->strides[axis];
    return true;
}

static bool select_view(const cm_view *from, PyObject *key, cm_view *out_view) {
    bool many = PyTuple_Check(key);
    Py_ssize_t count = many ? PyTuple_Size(key) : 1, indexed = 0, ellipses = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *item = many ? PyTuple_GetItem(key, i) : key;
        ellipses += item == Py_Ellipsis;
        indexed += item != Py_Ellipsis && item != Py_None;
    }
    if (ellipses > 1) {
        PyErr_SetString(PyExc_IndexError, "an index can only have a single ellipsis ('...')");
        return false;
    }
    if (indexed > from->shape.ndim) {
        PyErr_Format(PyExc_IndexError, "too many indices: %zd for an array of shape %s", indexed,
                     cm_format_shape(&from->shape).text);
        return false;
    }

    *out_view = *from;
    out_view->shape.ndim = 0;
    int axis = 0;
    bool ok = true;
    // An index without an ellipsis ends in an implied one.
    for (Py_ssize_t i = 0; ok && i < count + !ellipses; i++) {
        PyObject *item = i == count ? Py_Ellipsis : many ? PyTuple_GetItem(key, i) : key;
        if (item == Py_Ellipsis)
            for (Py_ssize_t left = from->shape.ndim - indexed; ok && left > 0; left--, axis++)
                ok = add_axis(out_view, from->shape.dims[axis], from->strides[axis]);
        else if (item == Py_None)
            ok = add_axis(out_view, 1, 0);
        else
            ok = (PySlice_Check(item) ? take_slice : take_position)(item, from, axis++, out_view);
    }
    // An empty view may point anywhere, so keep it inside its buffer.
    if (ok && cm_shape_size(&out_view->shape) == 0) out_view->offset = 0;
    return ok;
}

static bool is_basic_item(PyObject *item) {
    return PyLong_CheckExact(item) || PySlice_Check(item) || item == Py_None ||
           item == Py_Ellipsis || PyArray_IsScalar(item, Integer);
}

// Any other key goes to the package, which builds on the basic ones.
static bool is_basic(PyObject *key) {
    if (!PyTuple_Check(key)) return is_basic_item(key);
    for (Py_ssize_t i = 0; i < PyTuple_Size(key); i++)
        if (!is_basic_item(PyTuple_GetItem(key, i))) return false;
    return true;
}

static bool has_ellipsis(PyObject *key) {
    if (!PyTuple_Check(key)) return key == Py_Ellipsis;
    for (Py_ssize_t i = 0; i < PyTuple_Size(key); i++)
        if (PyTuple_GetItem(key, i) == Py_Ellipsis) return true;
    return false;
}

PyObject *cm_array_subscript(PyObject *self, PyObject *key) {
    if (!is_basic(key)) return PyObject_CallFunctionObjArgs(cm_python.get_items, self, key, NULL);
    cm_view view;
    if (!select_view(cm_view_of(self), key, &view)) return NULL;
    if (view.shape.ndim || has_ellipsis(key))
        return cm_is_scalar(self) ? detached(&view) : cm_array_sharing(&view);
    return cm_is_scalar(self) ? Py_NewRef(self) : cm_scalar_if_0d(detached(&view));
}

static int status_of(PyObject *result) {
    Py_XDECREF(result);
    return result ? 0 : -1;
}

// SciPy corrects its new results through masks, and takes any Array to be writable. Other code
// may hold a scalar under two names, which a write would both change.
static bool is_called_by_scipy(void) {
    PyObject *globals = PyEval_GetGlobals();
    PyObject *module = globals ? PyDict_GetItemString(globals, "__name__") : NULL;
    const char *name = module ? PyUnicode_AsUTF8AndSize(module, NULL) : NULL;
    if (!name) PyErr_Clear();
    return name && (!strncmp(name, "scipy.", 6) || strstr(name, "array_api_extra."));
}

int cm_array_assign(PyObject *self, PyObject *key, PyObject *value) {
    if (!value) {
        PyErr_SetString(PyExc_ValueError, "cannot delete array elements");
        return -1;
    }
    if (cm_is_scalar(self) && cm_is_array(key) && cm_view_of(key)->dtype == CM_BOOL &&
        is_called_by_scipy())
        return status_of(PyObject_CallFunction(cm_python.set_items, "NOO",
                                               cm_array_sharing(cm_view_of(self)), key, value));
    if (!cm_refuse_scalar(self)) return -1;
    if (!is_basic(key))
        return status_of(PyObject_CallFunctionObjArgs(cm_python.set_items, self, key, value, NULL));
    cm_view target;
    cm_operand operand;
    if (!select_view(cm_view_of(self), key, &target)) return -1;
    bool is_complex = cm_is_complex(target.dtype) || cm_holds_complex(value);
    if (is_complex || cm_recorder)
        return status_of((is_complex ? cm_hand_over : cm_record)(
            "assign", NULL, Py_BuildValue("NO", cm_array_sharing(&target), value)));
    if (!cm_common_device("assignment", (PyObject *[]){self, value}, 2) ||
        !cm_operand_from(value, &target.dtype, target.device, &operand))
        return -1;
    bool assigned = cm_check(cm_assign(&target, operand.input));
    Py_XDECREF(operand.array);
    return assigned ? 0 : -1;
}

// f(2, 3) means the same as f((2, 3)).
static bool parse_integers(PyObject *args, cm_shape *out_integers) {
    return cm_parse_shape(PyTuple_Size(args) == 1 ? PyTuple_GetItem(args, 0) : args, out_integers);
}

static bool resolve_shape(const cm_shape *old, cm_shape *shape) {
    int unknown = -1;
    int64_t known = 1, bound = 8, size = cm_shape_size(old);
    bool valid = true;
    for (int i = 0; i < shape->ndim && valid; i++) {
        if (shape->dims[i] == -1 && unknown < 0) {
            unknown = i;
            continue;
        }
        valid = shape->dims[i] >= 0 &&
                !__builtin_mul_overflow(bound, CM_MAX(shape->dims[i], 1), &bound);
        if (valid) known *= shape->dims[i];
    }
    if (valid && (unknown < 0 ? known == size : known > 0 && size % known == 0)) {
        if (unknown >= 0) shape->dims[unknown] = size / known;
        return true;
    }
    PyErr_Format(PyExc_ValueError, "cannot reshape an array of shape %s into shape %s",
                 cm_format_shape(old).text, cm_format_shape(shape).text);
    return false;
}

PyObject *cm_array_reshape(PyObject *self, PyObject *args, PyObject *keywords) {
    static char *names[] = {"copy", NULL};
    if (keywords && PyDict_GetItemString(keywords, "order"))
        return PyObject_CallMethod(self, "_reshape_in_order", "OO", args, keywords);
    PyObject *copy = Py_None, *no_args = PyTuple_New(0);
    bool parsed =
        no_args && PyArg_ParseTupleAndKeywords(no_args, keywords, "|O:reshape", names, &copy);
    Py_XDECREF(no_args);
    cm_view view = *cm_view_of(self);
    cm_shape shape;
    if (!parsed || !parse_integers(args, &shape) || !resolve_shape(&view.shape, &shape))
        return NULL;
    int must_copy = PyObject_IsTrue(copy);
    if (must_copy < 0) return NULL;
    if (!must_copy && cm_view_reshape(&view, &shape)) return view_into(self, &view);
    if (!must_copy && copy != Py_None)
        return PyErr_Format(PyExc_ValueError, "reshape: copy=False, but the strides need a copy");
    PyObject *result = cm_array_copy(cm_view_of(self), view.dtype);
    if (result) cm_view_reshape(&((cm_array *)result)->view, &shape);
    return result;
}

PyObject *cm_array_reversed_axes(PyObject *self, void *unused) {
    (void)unused;
    cm_view view = *cm_view_of(self);
    for (int axis = 0; axis < view.shape.ndim / 2; axis++)
        cm_view_swap_axes(&view, axis, view.shape.ndim - 1 - axis);
    return view_into(self, &view);
}

PyObject *cm_array_matrix_transpose(PyObject *self, void *unused) {
    (void)unused;
    cm_view view = *cm_view_of(self);
    if (view.shape.ndim < 2)
        return PyErr_Format(PyExc_ValueError, "mT needs at least two axes, and the shape is %s",
                            cm_format_shape(&view.shape).text);
    cm_view_swap_axes(&view, view.shape.ndim - 2, view.shape.ndim - 1);
    return cm_array_sharing(&view);
}

PyObject *cm_array_transpose(PyObject *self, PyObject *args) {
    if (PyTuple_Size(args) == 0) return cm_array_reversed_axes(self, NULL);
    const cm_view *from = cm_view_of(self);
    cm_shape axes;
    if (!parse_integers(args, &axes)) return NULL;
    cm_view view = *from;
    int ndim = from->shape.ndim;
    uint64_t seen = 0;
    for (int i = 0; i < axes.ndim; i++) {
        int64_t axis = axes.dims[i] < 0 ? axes.dims[i] + ndim : axes.dims[i];
        if (axis < 0 || axis >= ndim) break;
        seen |= (uint64_t)1 << axis;
        view.shape.dims[i] = from->shape.dims[axis];
        view.strides[i] = from->strides[axis];
    }
    if (axes.ndim == ndim && seen == ((uint64_t)1 << ndim) - 1) return view_into(self, &view);
    return PyErr_Format(PyExc_ValueError, "transpose: %s is not an order of the axes of shape %s",
                        cm_format_shape(&axes).text, cm_format_shape(&from->shape).text);
}

static bool lies_within(const cm_view *view, const cm_view *whole) {
    int64_t lowest = cm_view_lowest(whole), reach = cm_view_span(whole), bound = 8, unused;
    bool empty = false;
    for (int i = 0; i < view->shape.ndim; i++) {
        int64_t length = view->shape.dims[i];
        empty |= length == 0;
        if (length < 0 || __builtin_mul_overflow(bound, CM_MAX(length, 1), &bound) ||
            __builtin_mul_overflow(view->strides[i], CM_MAX(length, 1) * 64, &unused))
            return false;
    }
    return empty || (cm_shape_size(&whole->shape) > 0 && cm_view_lowest(view) >= lowest &&
                     cm_view_lowest(view) + cm_view_span(view) <= lowest + reach);
}

PyObject *cm_strided_view(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *array;
    cm_shape shape, strides;
    long long offset;
    if (!PyArg_ParseTuple(args, "O!O&O&L", cm_array_type, &array, cm_parse_shape, &shape,
                          cm_parse_shape, &strides, &offset))
        return NULL;
    cm_view view = *cm_view_of(array);
    view.shape = shape;
    view.offset += offset;
    memcpy(view.strides, strides.dims, (size_t)strides.ndim * sizeof(int64_t));
    if (shape.ndim != strides.ndim || !lies_within(&view, cm_view_of(array)))
        return PyErr_Format(PyExc_ValueError, "an array of shape %s has no view of shape %s",
                            cm_format_shape(&cm_view_of(array)->shape).text,
                            cm_format_shape(&shape).text);
    if (cm_shape_size(&shape) == 0) view.offset = 0;
    return view_into(array, &view);
}

PyObject *cm_overlap(PyObject *module, PyObject *args) {
    (void)module;
    const cm_view *a, *b;
    if (!PyArg_ParseTuple(args, "O&O&", cm_parse_any_view, &a, cm_parse_any_view, &b)) return NULL;
    return PyBool_FromLong(cm_shape_size(&a->shape) && cm_shape_size(&b->shape) &&
                           cm_views_overlap(a, b));
}

PyObject *cm_reinterpret(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *array;
    cm_optional_dtype dtype;
    if (!PyArg_ParseTuple(args, "O!O&", cm_array_type, &array, cm_parse_any_dtype, &dtype))
        return NULL;
    cm_view view = *cm_view_of(array);
    if (!dtype.given) dtype.value = view.dtype;
    if (!cm_check(cm_require_dtype(view.device, dtype.value))) return NULL;
    int64_t from = cm_dtypes[view.dtype].size, to = cm_dtypes[dtype.value].size;
    view.dtype = dtype.value;
    if (from == to) return view_into(array, &view);

    int last = view.shape.ndim - 1;
    bool fits = last >= 0 && (view.strides[last] == 1 || view.shape.dims[last] <= 1) &&
                view.offset * from % to == 0;
    for (int axis = 0; axis <= last && fits; axis++) {
        int64_t *count = axis == last ? &view.shape.dims[axis] : &view.strides[axis];
        fits = *count * from % to == 0 || (axis < last && view.shape.dims[axis] <= 1);
        *count = *count * from / to;
    }
    if (!fits)
        return PyErr_Format(
            PyExc_ValueError,
            "view: to change the size of the elements, the last axis must be contiguous, "
            "and every row aligned to the new size and a multiple of it");
    view.strides[last] = 1;
    view.offset = view.offset * from / to;
    return cm_array_sharing(&view);
}
