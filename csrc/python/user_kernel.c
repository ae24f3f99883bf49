// The UserKernel type, which coopml.Kernel wraps.
#include "ops/user/kernel.h"

#include "ops/core/tiers.h"
#include "python/binding.h"

typedef struct {
    PyObject ob_base;
    PyObject *owner; // of the kernel's strings
    cm_user_kernel kernel;
} kernel_object;

// The list must not change while the views are in use.
static bool parse_arrays(PyObject *list, cm_device *device, cm_user_arguments *out_arguments) {
    Py_ssize_t count = PyList_Size(list);
    if (count < 1 || count > CM_MAX_USER_ARRAYS) {
        PyErr_Format(PyExc_ValueError,
                     "a Kernel takes at most %d arrays, its networks' included, not %zd",
                     CM_MAX_USER_ARRAYS - 1, count - 1); // one is not the user's
        return false;
    }
    out_arguments->count = (int)count;
    for (int i = 0; i < count; i++) {
        PyObject *array = PyList_GetItem(list, i);
        if (!cm_parse_view(array, (void *)&out_arguments->arrays[i])) return false;
        if (out_arguments->arrays[i]->device != device) {
            if (!cm_both_usable(device, out_arguments->arrays[i]->device)) return false;
            PyErr_Format(PyExc_ValueError,
                         "a Kernel's arrays are on different devices, %s and %s. Move one with "
                         "coopml.asarray(x, device=...)",
                         cm_device_describe(device)->label,
                         cm_device_describe(out_arguments->arrays[i]->device)->label);
            return false;
        }
    }
    return true;
}

static PyObject *kernel_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    PyObject *name, *where;
    cm_user_kernel kernel;
    int tier;
    if (!PyArg_ParseTuple(args, "UssiIO", &name, &kernel.source, &kernel.digest, &tier,
                          &kernel.written, &where))
        return NULL;
    kernel.name = cm_lasting_name(name);
    kernel.device = kernel.name ? cm_device_from(where) : NULL;
    if (!kernel.device) return NULL;
    if (tier < 0 || tier >= CM_TIER_COUNT || !(cm_allowed_tiers(kernel.device) >> tier & 1))
        return PyErr_Format(PyExc_ValueError, "tier %d is not available", tier);
    kernel.tier = (cm_tier)tier;
    kernel_object *self = (kernel_object *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->owner = Py_NewRef(args);
    self->kernel = kernel;
    return (PyObject *)self;
}

static void kernel_dealloc(PyObject *self) {
    Py_XDECREF(((kernel_object *)self)->owner);
    cm_free_object(self);
}

static bool parse_arguments(const cm_user_kernel *kernel, PyObject *arrays, PyObject *scalars,
                            cm_user_arguments *out_arguments) {
    out_arguments->words = PyBytes_AsString(scalars);
    out_arguments->word_count = (int)(PyBytes_Size(scalars) / 4);
    bool ok = parse_arrays(arrays, kernel->device, out_arguments);
    for (int i = 0; ok && i < out_arguments->count; i++)
        ok = !(kernel->written >> i & 1) || cm_refuse_scalar(PyList_GetItem(arrays, i));
    return ok;
}

static PyObject *kernel_compile(PyObject *self, PyObject *args) {
    const cm_user_kernel *kernel = &((kernel_object *)self)->kernel;
    PyObject *arrays, *scalars;
    cm_user_arguments arguments;
    bool ok = PyArg_ParseTuple(args, "O!S", &PyList_Type, &arrays, &scalars) &&
              parse_arguments(kernel, arrays, scalars, &arguments) &&
              cm_check(cm_user_kernel_compile(kernel, &arguments));
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *kernel_run(PyObject *self, PyObject *args) {
    const cm_user_kernel *kernel = &((kernel_object *)self)->kernel;
    PyObject *arrays, *scalars;
    cm_user_arguments arguments;
    int threads;
    double cost;
    bool ok = PyArg_ParseTuple(args, "O!Sid", &PyList_Type, &arrays, &scalars, &threads, &cost) &&
              parse_arguments(kernel, arrays, scalars, &arguments) &&
              cm_check(cm_user_kernel_run(kernel, &arguments, threads, cost));
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *user_layouts(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *arrays, *where;
    if (!PyArg_ParseTuple(args, "O!O", &PyList_Type, &arrays, &where)) return NULL;
    cm_device *device = cm_device_from(where);
    cm_user_arguments arguments;
    if (!device || !parse_arrays(arrays, device, &arguments)) return NULL;
    struct {
        uint8_t tiers;
        cm_user_layout layouts[CM_MAX_USER_ARRAYS];
    } key;
    key.tiers = (uint8_t)cm_allowed_tiers(device);
    cm_user_layouts(&arguments, key.layouts);
    return PyBytes_FromStringAndSize((char *)&key,
                                     (char *)&key.layouts[arguments.count] - (char *)&key);
}

static PyObject *preprocess(PyObject *module, PyObject *args) {
    (void)module;
    const char *text;
    char *expanded = NULL;
    if (!PyArg_ParseTuple(args, "s", &text)) return NULL;
    PyObject *result = cm_check(cm_preprocess(text, &expanded))
                           ? PyUnicode_DecodeUTF8(expanded, (Py_ssize_t)strlen(expanded), "replace")
                           : NULL;
    cm_free(expanded);
    return result;
}

static PyObject *shader_text(PyObject *module, PyObject *args) {
    (void)module;
    const char *path;
    if (!PyArg_ParseTuple(args, "s", &path)) return NULL;
    const char *text = cm_shader_text(path);
    return text ? PyUnicode_FromString(text)
                : PyErr_Format(PyExc_ValueError, "there is no shader %s", path);
}

static PyMethodDef methods[] = {
    {"compile", kernel_compile, METH_VARARGS, NULL}, {"run", kernel_run, METH_VARARGS, NULL}, {0}};

static PyMethodDef functions[] = {{"user_layouts", user_layouts, METH_VARARGS, NULL},
                                  {"preprocess", preprocess, METH_VARARGS, NULL},
                                  {"shader_text", shader_text, METH_VARARGS, NULL},
                                  {0}};

bool cm_add_user_kernels(PyObject *module) {
    PyType_Slot slots[] = {
        {Py_tp_new, kernel_new}, {Py_tp_dealloc, kernel_dealloc}, {Py_tp_methods, methods}, {0}};
    PyType_Spec spec = {.name = "coopml._core.UserKernel",
                        .basicsize = sizeof(kernel_object),
                        .flags = Py_TPFLAGS_DEFAULT,
                        .slots = slots};
    PyTypeObject *type;
    return cm_add_type(module, &spec, &type) && PyModule_AddFunctions(module, functions) == 0;
}
