// matmul, linear and attention, and the tuning of products.
#include "ops/attention/attention.h"
#include "ops/core/promotion.h"
#include "ops/matmul/matmul.h"
#include "ops/matmul/plan.h"
#include "ops/matmul/quantized.h"
#include "python/binding.h"

static PyObject *unless_none(PyObject *object) {
    return object == Py_None ? NULL : object;
}

static const cm_view *optional_view(PyObject *array) {
    return array ? cm_view_of(array) : NULL;
}

static const char *const precisions[] = {
    [CM_PRECISION_HIGHEST] = "highest", [CM_PRECISION_HIGH] = "high", [CM_PRECISION_HALF] = "half"};

static int parse_precision(PyObject *object, void *out_precision) {
    for (int i = 0; i < CM_COUNT(precisions) && PyUnicode_Check(object); i++) {
        *(cm_precision *)out_precision = (cm_precision)i;
        if (PyUnicode_CompareWithASCIIString(object, precisions[i]) == 0) return 1;
    }
    PyErr_Format(PyExc_ValueError, "precision must be 'highest', 'high' or 'half', not %R", object);
    return 0;
}

int cm_parse_activation(PyObject *object, void *out_activation) {
    if (object != Py_None && !PyUnicode_Check(object))
        return cm_wrong_type("an activation is a name or None", object) != NULL;
    const char *name = object == Py_None ? "none" : PyUnicode_AsUTF8AndSize(object, NULL);
    return name && cm_check(cm_find_activation(name, out_activation));
}

static PyObject *multiply(PyObject *a, PyObject *b, PyObject *out,
                          const cm_matmul_options *options) {
    if (out && !cm_is_array(out)) return cm_wrong_type("matmul: out must be a coopml Array", out);
    if (out && !cm_refuse_scalar(out)) return NULL;
    bool is_complex = cm_holds_complex(a) || cm_holds_complex(b) || cm_holds_complex(out) ||
                      (options->dtype && cm_is_complex(*options->dtype));
    if (is_complex || cm_recorder) {
        PyObject *dtype =
            options->dtype ? (PyObject *)cm_numpy_dtype(*options->dtype) : Py_NewRef(Py_None);
        return (is_complex ? cm_hand_over : cm_record)(
            "matmul", out, Py_BuildValue("OONs", a, b, dtype, precisions[options->precision]));
    }
    PyObject *arrays[3], *result = NULL;
    if (!cm_as_arrays("matmul", (PyObject *[]){a, b, out}, 3, 3, arrays)) return NULL;
    const cm_view *left = cm_view_of(arrays[0]), *right = cm_view_of(arrays[1]);
    cm_view view;
    if (!out)
        result =
            cm_scalar_if_0d(cm_array_from_result(cm_matmul(left, right, options, &view), &view));
    else if (cm_check(cm_matmul_into(left, right, options, cm_view_of(out))))
        result = Py_NewRef(out);
    cm_drop_arrays(arrays, 3);
    return result;
}

PyObject *cm_matmul_operator(PyObject *a, PyObject *b, PyObject *out) {
    return multiply(a, b, out, &(cm_matmul_options){0});
}

static PyObject *matmul(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *a, *b, *out;
    cm_optional_dtype dtype;
    cm_matmul_options options = {0};
    if (!PyArg_ParseTuple(args, "OOOO&O&", &a, &b, &out, cm_parse_any_dtype, &dtype,
                          parse_precision, &options.precision))
        return NULL;
    if (dtype.given) options.dtype = &dtype.value;
    return multiply(a, b, unless_none(out), &options);
}

// None, or a block format's name, weights and bytes.
static int parse_format(PyObject *object, void *out_format) {
    cm_quantization *format = out_format;
    const char *name;
    if (object == Py_None) return 1;
    if (!PyArg_Parse(object, "(sii)", &name, &format->block, &format->block_bytes)) return 0;
    if (format->block < 1) return cm_check(cm_fail(CM_BAD_VALUE, "a block has no weights"));
    snprintf(format->name, sizeof format->name, "%s", name);
    format->bits = CM_CEIL_DIV(8 * format->block_bytes, format->block);
    return 1;
}

static PyObject *unpack(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *given, *words;
    long long inputs;
    cm_quantization format = {.block = 1};
    cm_optional_dtype dtype;
    if (!PyArg_ParseTuple(args, "OLO&O&", &given, &inputs, parse_format, &format, cm_parse_dtype,
                          &dtype) ||
        !cm_as_arrays("unpack", &given, 1, 1, &words))
        return NULL;
    cm_view view;
    PyObject *result = cm_array_from_result(
        cm_unpack(cm_view_of(words), inputs, format, dtype.given ? dtype.value : CM_FLOAT32, &view),
        &view);
    Py_DECREF(words);
    return result;
}

static PyObject *linear(PyObject *module, PyObject *args) {
    (void)module;
    CM_RECORD(args);
    PyObject *x, *weight, *bias, *residual, *arrays[4];
    cm_optional_dtype dtype;
    cm_matmul_options options = {0};
    cm_quantization format = {0};
    if (!PyArg_ParseTuple(args, "OOOO&OO&O&|O&", &x, &weight, &bias, cm_parse_activation,
                          &options.activation, &residual, cm_parse_dtype, &dtype, parse_precision,
                          &options.precision, parse_format, &format) ||
        !cm_as_arrays("linear", (PyObject *[]){x, weight, unless_none(bias), unless_none(residual)},
                      4, 2, arrays))
        return NULL;
    if (dtype.given) options.dtype = &dtype.value;
    options.bias = optional_view(arrays[2]);
    options.residual = optional_view(arrays[3]);
    cm_view view;
    const cm_view *rows = cm_view_of(arrays[0]), *weights = cm_view_of(arrays[1]);
    cm_status status = format.bits ? cm_quantized_linear(rows, weights, format, &options, &view)
                                   : cm_linear(rows, weights, &options, &view);
    PyObject *result = cm_array_from_result(status, &view);
    cm_drop_arrays(arrays, 4);
    return result;
}

// With more arguments, which are those of a cm_attention_gradients, it says whether that ran.
static PyObject *attention(PyObject *module, PyObject *args) {
    (void)module;
    CM_RECORD(args);
    enum { INPUTS = 5, ALL = INPUTS + 5 };
    PyObject *given[ALL] = {0}, **more = given + INPUTS, *scale, *fill, *arrays[ALL];
    int causal;
    if (!PyArg_ParseTuple(args, "OOOOOOOp|(OOOOO)", &given[0], &given[1], &given[2], &given[3],
                          &given[4], &scale, &fill, &causal, &more[0], &more[1], &more[2], &more[3],
                          &more[4]))
        return NULL;
    double factor = scale == Py_None ? 0 : PyFloat_AsDouble(scale);
    float limit = fill == Py_None ? 0 : (float)PyFloat_AsDouble(fill);
    for (int i = 3; i < INPUTS; i++) given[i] = unless_none(given[i]);
    if (PyErr_Occurred() || !cm_as_arrays("attention", given, ALL, 3, arrays)) return NULL;
    const cm_view *views[ALL];
    for (int i = 0; i < ALL; i++) views[i] = optional_view(arrays[i]);
    cm_attention_inputs inputs = {.q = views[0],
                                  .k = views[1],
                                  .v = views[2],
                                  .mask = views[3],
                                  .length = views[4],
                                  .scale = scale == Py_None ? NULL : &factor,
                                  .fill = fill == Py_None ? NULL : &limit,
                                  .causal = causal};
    PyObject *result;
    if (more[0]) {
        cm_attention_gradients gradients = {views[5], views[6], views[7], views[8], views[9]};
        bool ran;
        result = cm_check(cm_attention_gradient(&inputs, &gradients, &ran)) ? PyBool_FromLong(ran)
                                                                            : NULL;
    } else {
        cm_view view;
        result = cm_array_from_result(cm_attention(&inputs, &view), &view);
    }
    cm_drop_arrays(arrays, ALL);
    return result;
}

static int fastest_first(const void *a, const void *b) {
    double first = ((const cm_tile_time *)a)->seconds, second = ((const cm_tile_time *)b)->seconds;
    return (first > second) - (first < second);
}

static PyObject *tune_matmul(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *a, *b;
    cm_optional_dtype dtype;
    cm_tile_times times = {0};
    cm_matmul_options options = {.tune = &times};
    if (!PyArg_ParseTuple(args, "OOO&O&", &a, &b, cm_parse_dtype, &dtype, parse_precision,
                          &options.precision))
        return NULL;
    if (dtype.given) options.dtype = &dtype.value;
    PyObject *result = multiply(a, b, NULL, &options);
    if (!result) return NULL;
    Py_DECREF(result);

    qsort(times.items, (size_t)times.count, sizeof times.items[0], fastest_first);
    PyObject *list = PyList_New(0);
    for (const cm_tile_time *time = times.items; list && time < times.items + times.count; time++)
        cm_append(&list, Py_BuildValue("(ssid)", time->name, cm_tier_names[time->tier],
                                       time->splits, time->seconds));
    return list;
}

static PyObject *list_tiles(const cm_matmul_tile *tiles, int count) {
    PyObject *list = PyList_New(0);
    for (int i = 0; list && i < count; i++)
        cm_append(&list, Py_BuildValue("(ss)", tiles[i].name,
                                       cm_tier_names[cm_kernel_tier(tiles[i].kernel)]));
    return list;
}

static PyObject *matmul_tiles(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return list_tiles(cm_matmul_tiles, cm_matmul_tile_count);
}

static PyObject *window_tiles(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return list_tiles(cm_window_tiles, cm_window_tile_count);
}

static PyObject *force_matmul_tile(PyObject *module, PyObject *args) {
    (void)module;
    int index, splits;
    if (!PyArg_ParseTuple(args, "ii", &index, &splits)) return NULL;
    if (index >= cm_matmul_tile_count) return PyErr_Format(PyExc_IndexError, "no such tile");
    cm_force_tile(index, splits);
    return Py_NewRef(Py_None);
}

bool cm_add_products(PyObject *module) {
    static PyMethodDef functions[] = {
        {"matmul", matmul, METH_VARARGS, NULL},
        {"tune_matmul", tune_matmul, METH_VARARGS, NULL},
        {"matmul_tiles", matmul_tiles, METH_NOARGS, NULL},
        {"window_tiles", window_tiles, METH_NOARGS, NULL},
        {"force_matmul_tile", force_matmul_tile, METH_VARARGS, NULL},
        {"linear", linear, METH_VARARGS, NULL},
        {"unpack", unpack, METH_VARARGS, NULL},
        {"attention", attention, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions) == 0;
}
