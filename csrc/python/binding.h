// What the files of the extension module share. Everything here needs the GIL, and a function that
// fails has set a Python exception.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL cm_numpy_api
#ifndef CM_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "ops/expression/elementwise.h"

// Python's tables store every kind of function as one type.
#define CM_FUNCTION(function) ((PyCFunction)(void (*)(void))(function))

// ---- module.c ----

// The functions that the package registers for what is better written in Python.
typedef struct {
    PyObject *default_device, *format_array, *report, *get_items, *set_items, *readable,
        *raise_failure, *constant, *complex_primitive, *with_options;
} cm_hooks;
extern cm_hooks cm_python;

bool cm_add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **out_type);
// Adds a tuple of strings.
bool cm_add_names(PyObject *module, const char *name, const char *const *names, int count);
// Takes over `item`. After any failure the list is NULL.
void cm_append(PyObject **list, PyObject *item);
// Frees an instance of a heap type.
void cm_free_object(PyObject *object);

// ---- errors.c ----

bool cm_add_errors(PyObject *module);
// Raises a failed status, and delivers the core's queued messages.
bool cm_check(cm_status status);
// Raises TypeError("<expected>, not <the object's type>") and returns NULL.
PyObject *cm_wrong_type(const char *expected, PyObject *object);

// ---- dtypes.c ----

bool cm_add_dtypes(PyObject *module);
// A new reference.
PyArray_Descr *cm_numpy_dtype(cm_dtype dtype);
bool cm_dtype_from_numpy(PyArray_Descr *descr, cm_dtype *out_dtype);

typedef struct {
    cm_dtype value;
    bool given;
} cm_optional_dtype;
// A converter for "O&", to a cm_optional_dtype, from None or whatever np.dtype takes.
int cm_parse_any_dtype(PyObject *object, void *out_dtype);
// The same, but it refuses a complex one.
int cm_parse_dtype(PyObject *object, void *out_dtype);

// ---- complex.c ----

bool cm_add_complex(PyObject *module);
// Whether it is a complex number or array, or lists with one. Accepts NULL.
bool cm_holds_complex(PyObject *object);
// Has the package run a primitive on complex values. The arguments are those of cm_record.
PyObject *cm_hand_over(const char *primitive, PyObject *out, PyObject *args);
// Raises TypeError for a complex dtype.
bool cm_refuse_complex(const char *operation, cm_dtype dtype);

// ---- device.c ----

bool cm_add_devices(PyObject *module);
// A new reference.
PyObject *cm_device_object(const cm_device *device);
// The same, but it makes the object if there is none yet.
PyObject *cm_wrap_device(cm_device *device);
// NULL until there is one, and while it is lost.
const cm_device *cm_default_device(void);
// The device of a Device, or the default for None or NULL. It is prepared.
cm_device *cm_device_from(PyObject *object);
// For arrays on different devices: if one of those is lost, that is the error to raise.
bool cm_both_usable(const cm_device *first, const cm_device *second);

// ---- runtime.c ----

bool cm_add_runtime(PyObject *module);
// While they are held, Ctrl-C ends none of this thread's waits. Python raises it afterwards.
void cm_hold_interrupts(bool held);

// ---- array.c ----

typedef struct {
    PyObject ob_base;
    PyObject *weak_references;
    cm_view view; // holds a reference to its buffer
    // It stands where NumPy has a scalar: it has no axes, and nothing writes to its buffer.
    bool is_scalar;
} cm_array;

extern PyTypeObject *cm_array_type;

static inline bool cm_is_array(PyObject *object) {
    return Py_TYPE(object) == cm_array_type;
}

static inline const cm_view *cm_view_of(PyObject *array) {
    return &((cm_array *)array)->view;
}

static inline bool cm_is_scalar(PyObject *object) {
    return cm_is_array(object) && ((cm_array *)object)->is_scalar;
}

bool cm_add_array(PyObject *module);
// Raises a failed status, or else wraps the new view, taking over its reference to the buffer.
PyObject *cm_array_from_result(cm_status status, const cm_view *view);
// The same for several, as a tuple.
PyObject *cm_arrays_from_results(cm_status status, const cm_view *views, int count);
// Makes a new Array a scalar if it has no axes, and passes it on. Accepts NULL.
PyObject *cm_scalar_if_0d(PyObject *array);
// Raises TypeError for a scalar, which nothing may write to.
bool cm_refuse_scalar(PyObject *destination);
// Another array on the view's buffer.
PyObject *cm_array_sharing(const cm_view *view);
// A converter for "O&", to a cm_shape, from an integer or a sequence of them.
int cm_parse_shape(PyObject *object, void *out_shape);

// ---- exchange.c ----

// `object` as an Array: itself if it fits. A NULL device or dtype keeps the object's, and host
// data goes to the default device.
PyObject *cm_as_array(PyObject *object, const cm_dtype *dtype, cm_device *device);
PyObject *cm_to_numpy(const cm_view *view);
// Host data in a form that NumPy reads: itself, or what the package's hook makes of it.
PyObject *cm_readable(PyObject *module, PyObject *object);

// The device of the Arrays among `objects`, which must agree, or else the default one. NULL
// entries are skipped.
cm_device *cm_common_device(const char *operation, PyObject *const *objects, int count);
// Makes real Arrays on one device of all `objects`; NULL gives NULL. On success the caller
// drops them with cm_drop_arrays. Those from `first_addend` on have no say in the result's dtype,
// so NumPy's float64 becomes float32 there if the device lacks it.
bool cm_as_arrays(const char *operation, PyObject *const *objects, int count, int first_addend,
                  PyObject **out_arrays);
void cm_drop_arrays(PyObject **arrays, int count);

// An input of an elementwise operation, and the Array that keeps it alive, if any.
typedef struct {
    cm_input input;
    PyObject *array;
} cm_operand;
// Host scalars become constants, and the rest Arrays. `dtype` may be NULL, and Arrays keep theirs.
bool cm_operand_from(PyObject *object, const cm_dtype *dtype, cm_device *device,
                     cm_operand *out_operand);

// ---- views.c ----

PyObject *cm_array_subscript(PyObject *self, PyObject *key);
int cm_array_assign(PyObject *self, PyObject *key, PyObject *value);
PyObject *cm_array_reshape(PyObject *self, PyObject *args, PyObject *keywords);
PyObject *cm_array_transpose(PyObject *self, PyObject *args);
PyObject *cm_array_reversed_axes(PyObject *self, void *unused);
PyObject *cm_array_matrix_transpose(PyObject *self, void *unused);
PyObject *cm_strided_view(PyObject *module, PyObject *args);
PyObject *cm_overlap(PyObject *module, PyObject *args);
PyObject *cm_reinterpret(PyObject *module, PyObject *args);

// ---- primitives.c ----

bool cm_add_primitives(PyObject *module);
// A converter for "O&", to a const cm_view *, from an Array.
int cm_parse_any_view(PyObject *object, void *out_view);
// The same, but it refuses a complex one, which no kernel can read.
int cm_parse_view(PyObject *object, void *out_view);
// Like cm_parse_view, but it gives NULL for None.
int cm_parse_optional_view(PyObject *object, void *out_view);

// ---- graph.c ----

bool cm_add_graphs(PyObject *module);
// Profiles keep pointers to kernels' names, so each distinct one is kept for good.
const char *cm_lasting_name(PyObject *name);

// ---- recorder.c ----

bool cm_add_recorder(PyObject *module);
// While it is not NULL, every primitive leaves its work to cm_record.
extern _Thread_local PyObject *cm_recorder;
// Takes over the tuple `args`, which may be NULL after a failure. `out` is an Array or NULL.
PyObject *cm_record(const char *primitive, PyObject *out, PyObject *args);
// Starts the Python function of a primitive of the same name.
#define CM_RECORD(args)                                                                            \
    if (cm_holds_complex(args)) return cm_hand_over(__func__, NULL, Py_NewRef(args));              \
    if (cm_recorder) return cm_record(__func__, NULL, Py_NewRef(args))
// A row-major copy, as a new Array.
PyObject *cm_array_copy(const cm_view *view, cm_dtype dtype);

// ---- reads.c ----

bool cm_add_reads(PyObject *module);

// ---- user_kernel.c ----

bool cm_add_user_kernels(PyObject *module);

// ---- arithmetic.c ----

bool cm_add_arithmetic(PyObject *module);
// The operators' slots, up to one that is zero.
extern const PyType_Slot cm_operator_slots[];

// ---- products.c ----

bool cm_add_products(PyObject *module);
// A converter for "O&", to a cm_activation, from a name or None.
int cm_parse_activation(PyObject *object, void *out_activation);
// `out` is an Array or NULL.
PyObject *cm_matmul_operator(PyObject *a, PyObject *b, PyObject *out);

// ---- convolution.c ----

bool cm_add_convolution(PyObject *module);

// ---- linalg.c ----

bool cm_add_linalg(PyObject *module);

// ---- encoding.c ----

bool cm_add_encoding(PyObject *module);
// A converter for "O&", to a `const cm_encoding *` that the object owns, or to NULL from None.
int cm_parse_encoding(PyObject *object, void *out_encoding);

// ---- network.c ----

bool cm_add_network(PyObject *module);

// ---- training.c ----

bool cm_add_training(PyObject *module);
