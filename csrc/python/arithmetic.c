// The elementwise functions and the Array's operators, generated from the table of operations.
#include <math.h>

#include "ops/core/promotion.h"
#include "python/binding.h"

// Python's own numbers take the dtype of the other operand, if that is of their kind.
static bool is_weak(PyObject *object) {
    return PyFloat_CheckExact(object) || PyLong_Check(object);
}

static cm_dtype promote_weak(const cm_device *device, cm_dtype dtype, PyObject *number) {
    if (PyFloat_CheckExact(number)) return cm_is_float(dtype) ? dtype : cm_default_float(device);
    return dtype == CM_BOOL && !PyBool_Check(number) ? cm_default_integer(device) : dtype;
}

static bool read_weak(cm_op op, PyObject *number, cm_device *device, cm_dtype *promoted,
                      cm_operand *out_operand) {
    cm_dtype working;
    if (!cm_check(cm_op_working_dtype(device, op, *promoted, &working))) return false;
    if (cm_operand_from(number, &working, device, out_operand)) return true;
    if (cm_ops[op].rule != CM_RULE_COMPARE || !PyErr_ExceptionMatches(PyExc_OverflowError))
        return false;
    // An integer beyond the dtype's range compares as an infinity does.
    PyErr_Clear();
    int overflow;
    long value = PyLong_AsLongAndOverflow(number, &overflow);
    float infinity = (overflow ? overflow : value) < 0 ? -INFINITY : INFINITY;
    out_operand->input = (cm_input){.dtype = CM_FLOAT32};
    memcpy(&out_operand->input.bits, &infinity, sizeof infinity);
    *promoted = cm_promote(device, *promoted, CM_FLOAT32);
    return true;
}

static bool read_operands(cm_op op, PyObject *const *objects, cm_device *device,
                          cm_operand *out_operands, cm_dtype *out_promoted) {
    int arity = cm_ops[op].arity;
    int first = cm_ops[op].rule == CM_RULE_SELECT;
    if (first && !cm_operand_from(objects[0], &(cm_dtype){CM_BOOL}, device, &out_operands[0]))
        return false;
    *out_promoted = CM_BOOL;
    for (int i = first; i < arity; i++) {
        if (is_weak(objects[i])) continue;
        if (!cm_operand_from(objects[i], NULL, device, &out_operands[i])) return false;
        cm_dtype dtype = out_operands[i].input.dtype;
        // float16 holds int8 and uint8, though not the int16 that they promote to.
        if (cm_ops[op].rule == CM_RULE_FLOAT && i == 1 && !is_weak(objects[0]) &&
            !cm_is_float(dtype) && !cm_is_float(*out_promoted))
            dtype = cm_promote(device, dtype, CM_FLOAT16);
        *out_promoted = cm_promote(device, *out_promoted, dtype);
    }
    for (int i = first; i < arity; i++)
        if (is_weak(objects[i])) *out_promoted = promote_weak(device, *out_promoted, objects[i]);
    for (int i = first; i < arity; i++)
        if (is_weak(objects[i]) &&
            !read_weak(op, objects[i], device, out_promoted, &out_operands[i]))
            return false;

    // Only a constant exponent can be checked without waiting for the device.
    const cm_input *last = &out_operands[arity - 1].input;
    if (op == CM_OP_POW && !last->view && !cm_is_float(*out_promoted) &&
        cm_dtypes[last->dtype].kind == CM_KIND_SIGNED &&
        last->bits >> (8 * cm_dtypes[last->dtype].size - 1)) {
        PyErr_SetString(PyExc_ValueError, "integers to negative integer powers are not allowed");
        return false;
    }
    return true;
}

// `out` is an Array or NULL.
static PyObject *apply(cm_op op, PyObject *const *objects, PyObject *out) {
    if (out && !cm_refuse_scalar(out)) return NULL;
    int arity = cm_ops[op].arity;
    PyObject *all[CM_MAX_ARITY + 1] = {out}, *result = NULL;
    for (int i = 0; i < arity; i++) all[i + 1] = objects[i];
    bool is_complex = false;
    for (int i = 0; i <= arity; i++) is_complex |= cm_holds_complex(all[i]);
    if (is_complex || cm_recorder)
        return (is_complex ? cm_hand_over : cm_record)(cm_ops[op].name, out,
                                                       PyTuple_Pack(arity, all[1], all[2], all[3]));
    cm_device *device = cm_common_device(cm_ops[op].name, all, arity + 1);
    cm_operand operands[CM_MAX_ARITY] = {0};
    cm_dtype promoted;
    if (device && read_operands(op, objects, device, operands, &promoted)) {
        const cm_input inputs[] = {operands[0].input, operands[1].input, operands[2].input};
        cm_view view;
        if (!out)
            result = cm_array_from_result(cm_apply(device, op, inputs, promoted, &view), &view);
        else if (cm_check(cm_apply_into(op, inputs, promoted, cm_view_of(out))))
            result = Py_NewRef(out);
    }
    for (int i = 0; i < arity; i++) Py_XDECREF(operands[i].array);
    // NumPy's `where` is no ufunc, and always gives an array.
    return out || op == CM_OP_WHERE ? result : cm_scalar_if_0d(result);
}

// Anything else gets the chance to handle an operator itself.
static bool is_operand(PyObject *object) {
    if (cm_is_array(object) || is_weak(object) || PyArray_Check(object) ||
        PyArray_IsAnyScalar(object) || PyList_Check(object) || PyTuple_Check(object))
        return !PyUnicode_Check(object) && !PyBytes_Check(object);
    return (PyRange_Check(object) || PyObject_CheckBuffer(object) ||
            PyObject_HasAttrString(object, "__dlpack__")) &&
           !PyObject_HasAttrString(object, "__array_ufunc__");
}

// As with NumPy's scalars, `[0] * x.sum()` is a longer list.
static bool repeats(PyObject *sequence, PyObject *count) {
    return cm_is_scalar(count) && (PyList_Check(sequence) || PyTuple_Check(sequence));
}

static PyObject *binary_operator(cm_op op, PyObject *a, PyObject *b, bool in_place) {
    if (!is_operand(a) || !is_operand(b) ||
        (op == CM_OP_MULTIPLY && (repeats(a, b) || repeats(b, a))))
        return Py_NewRef(Py_NotImplemented);
    return apply(op, (PyObject *[]){a, b}, in_place && !cm_is_scalar(a) ? a : NULL);
}

#define BINARY_OPERATORS(X)                                                                        \
    X(add, ADD)                                                                                    \
    X(subtract, SUBTRACT)                                                                          \
    X(multiply, MULTIPLY)                                                                          \
    X(true_divide, DIVIDE)                                                                         \
    X(floor_divide, FLOOR_DIVIDE)                                                                  \
    X(remainder, REMAINDER)                                                                        \
    X(and, BITWISE_AND)                                                                            \
    X(or, BITWISE_OR)                                                                              \
    X(xor, BITWISE_XOR) X(lshift, BITWISE_LEFT_SHIFT) X(rshift, BITWISE_RIGHT_SHIFT)
#define UNARY_OPERATORS(X)                                                                         \
    X(positive, POSITIVE) X(negative, NEGATIVE) X(absolute, ABS) X(invert, BITWISE_INVERT)

#define DEFINE_BINARY(slot, id)                                                                    \
    static PyObject *slot##_operator(PyObject *a, PyObject *b) {                                   \
        return binary_operator(CM_OP_##id, a, b, false);                                           \
    }                                                                                              \
    static PyObject *slot##_in_place(PyObject *a, PyObject *b) {                                   \
        return binary_operator(CM_OP_##id, a, b, true);                                            \
    }
#define DEFINE_UNARY(slot, id)                                                                     \
    static PyObject *slot##_operator(PyObject *x) {                                                \
        return apply(CM_OP_##id, &x, NULL);                                                        \
    }
BINARY_OPERATORS(DEFINE_BINARY)
UNARY_OPERATORS(DEFINE_UNARY)

// NumPy's arrays take three exponents as other functions, whose dtypes and edge cases differ.
static PyObject *power(PyObject *a, PyObject *b, bool in_place) {
    if (!cm_is_array(a) || cm_is_scalar(a)) return binary_operator(CM_OP_POW, a, b, false);
    bool floats = cm_is_float(cm_view_of(a)->dtype);
    int overflow = 0;
    long whole = PyLong_CheckExact(b) ? PyLong_AsLongAndOverflow(b, &overflow) : 0;
    cm_op op = whole == 2                                                      ? CM_OP_SQUARE
               : floats && whole == -1 && !overflow                            ? CM_OP_RECIPROCAL
               : floats && PyFloat_CheckExact(b) && PyFloat_AsDouble(b) == 0.5 ? CM_OP_SQRT
                                                                               : CM_OP_POW;
    return binary_operator(op, a, b, in_place);
}

static PyObject *power_operator(PyObject *a, PyObject *b, PyObject *modulus) {
    return modulus == Py_None ? power(a, b, false) : Py_NewRef(Py_NotImplemented);
}

static PyObject *power_in_place(PyObject *a, PyObject *b, PyObject *modulus) {
    (void)modulus;
    return power(a, b, true);
}

static PyObject *matrix_multiply_operator(PyObject *a, PyObject *b) {
    if (!is_operand(a) || !is_operand(b)) return Py_NewRef(Py_NotImplemented);
    return cm_matmul_operator(a, b, NULL);
}

static PyObject *matrix_multiply_in_place(PyObject *a, PyObject *b) {
    if (!is_operand(b)) return Py_NewRef(Py_NotImplemented);
    return cm_matmul_operator(a, b, a);
}

static PyObject *compare(PyObject *a, PyObject *b, int comparison) {
    static const cm_op ops[] = {[Py_LT] = CM_OP_LESS,    [Py_LE] = CM_OP_LESS_EQUAL,
                                [Py_EQ] = CM_OP_EQUAL,   [Py_NE] = CM_OP_NOT_EQUAL,
                                [Py_GT] = CM_OP_GREATER, [Py_GE] = CM_OP_GREATER_EQUAL};
    return binary_operator(ops[comparison], a, b, false);
}

#define UNARY_SLOT(slot, id) {Py_nb_##slot, slot##_operator},
#define BINARY_SLOTS(slot, id) UNARY_SLOT(slot, id){Py_nb_inplace_##slot, slot##_in_place},
// clang-format off
const PyType_Slot cm_operator_slots[] = {
    UNARY_OPERATORS(UNARY_SLOT)
    BINARY_OPERATORS(BINARY_SLOTS)
    BINARY_SLOTS(power, POW)
    BINARY_SLOTS(matrix_multiply, MATMUL)
    {Py_tp_richcompare, compare},
    {0},
};
// clang-format on

// Python has NumPy's further options, such as `where`. The keywords name the last arguments.
static PyObject *call_with_options(cm_op op, PyObject *const *args, Py_ssize_t count,
                                   PyObject *keywords) {
    PyObject *values = PyTuple_New(count + (keywords ? PyTuple_Size(keywords) : 0));
    if (!values) return NULL;
    for (Py_ssize_t i = 0; i < PyTuple_Size(values); i++)
        PyTuple_SetItem(values, i, Py_NewRef(args[i]));
    return PyObject_CallFunction(cm_python.with_options, "siNO", cm_ops[op].name, cm_ops[op].arity,
                                 values, keywords ? keywords : Py_None);
}

static PyObject *call(cm_op op, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    const cm_op_info *info = &cm_ops[op];
    if (count == info->arity + 1) return call_with_options(op, args, count, keywords);
    if (count != info->arity)
        return PyErr_Format(PyExc_TypeError, "%s() takes %d positional argument(s), not %zd",
                            info->name, info->arity, count);
    PyObject *out = Py_None;
    for (Py_ssize_t i = 0; keywords && i < PyTuple_Size(keywords); i++) {
        PyObject *name = PyTuple_GetItem(keywords, i);
        if (PyUnicode_CompareWithASCIIString(name, "out") != 0)
            return call_with_options(op, args, count, keywords);
        out = args[count + i];
    }
    if (out != Py_None && !cm_is_array(out))
        return cm_wrong_type("out must be a coopml Array", out);
    return apply(op, args, out == Py_None ? NULL : out);
}

#define DEFINE_FUNCTION(id, name, ...)                                                             \
    static PyObject *name##_function(PyObject *module, PyObject *const *args, Py_ssize_t count,    \
                                     PyObject *keywords) {                                         \
        (void)module;                                                                              \
        return call(CM_OP_##id, args, count, keywords);                                            \
    }
CM_OPERATIONS(DEFINE_FUNCTION)

#define PARAMETERS_1 "x"
#define PARAMETERS_2 "x1, x2"
#define PARAMETERS_3 "condition, x1, x2"
#define FUNCTION_ROW(id, name, arity, rule, summary)                                               \
    {#name, CM_FUNCTION(name##_function), METH_FASTCALL | METH_KEYWORDS,                           \
     #name "($module, " PARAMETERS_##arity ", /, *, out=None)\n--\n\n" summary                     \
                                           ", element by element."},

#define NAME(id, name, ...) #name,

bool cm_add_arithmetic(PyObject *module) {
    static PyMethodDef functions[] = {CM_OPERATIONS(FUNCTION_ROW){0}};
    static const char *const names[] = {CM_OPERATIONS(NAME)};
    return PyModule_AddFunctions(module, functions) == 0 &&
           cm_add_names(module, "OPERATIONS", names, CM_OP_COUNT);
}
