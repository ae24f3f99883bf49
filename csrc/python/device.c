// The Device type, and the default device.
#include "ops/core/tiers.h"
#include "python/binding.h"

typedef struct {
    PyObject ob_base;
    cm_device *device;
} device_object;

static PyTypeObject *device_type, *memory_type, *matrix_shape_type;
static PyObject *objects[CM_MAX_DEVICES]; // each is a list, by generation
static cm_device *default_device;

static const char *const kind_names[] = {[CM_DISCRETE] = "discrete",
                                         [CM_INTEGRATED] = "integrated",
                                         [CM_VIRTUAL] = "virtual",
                                         [CM_OTHER] = "other",
                                         [CM_CPU] = "cpu"};

static cm_device *device_of(PyObject *self) {
    return ((device_object *)self)->device;
}

static const cm_device_info *info_of(PyObject *self) {
    return cm_device_describe(device_of(self));
}

static PyObject *none_if_ok(cm_status status) {
    return cm_check(status) ? Py_NewRef(Py_None) : NULL;
}

PyObject *cm_device_object(const cm_device *device) {
    const cm_device_info *info = cm_device_describe(device);
    return Py_XNewRef(PyList_GetItem(objects[info->number], info->generation));
}

PyObject *cm_wrap_device(cm_device *device) {
    const cm_device_info *info = cm_device_describe(device);
    PyObject **list = &objects[info->number];
    if (!*list) *list = PyList_New(0);
    if (!*list) return NULL;
    if (info->generation < PyList_Size(*list)) return cm_device_object(device);
    PyObject *object = PyType_GenericAlloc(device_type, 0);
    if (!object) return NULL;
    ((device_object *)object)->device = device;
    if (PyList_Append(*list, object) < 0) Py_CLEAR(object);
    return object;
}

const cm_device *cm_default_device(void) {
    return default_device && !cm_device_is_lost(default_device) ? default_device : NULL;
}

cm_device *cm_device_from(PyObject *object) {
    if (!object || object == Py_None) {
        // The hook chooses one, and sets it through set_default_device.
        if (!cm_default_device()) Py_XDECREF(PyObject_CallNoArgs(cm_python.default_device));
        return PyErr_Occurred() ? NULL : default_device;
    }
    if (Py_TYPE(object) != device_type) {
        cm_wrong_type("expected a Device", object);
        return NULL;
    }
    return cm_check(cm_prepare_device(device_of(object))) ? device_of(object) : NULL;
}

bool cm_both_usable(const cm_device *first, const cm_device *second) {
    return cm_check(cm_device_usable(first)) && cm_check(cm_device_usable(second));
}

static PyObject *as_tuple(PyObject *list) {
    PyObject *tuple = list ? PyList_AsTuple(list) : NULL;
    Py_XDECREF(list);
    return tuple;
}

#define GETTER(name, ...)                                                                          \
    static PyObject *get_##name(PyObject *self, void *unused) {                                    \
        (void)unused;                                                                              \
        const cm_device_info *info = info_of(self);                                                \
        return __VA_ARGS__;                                                                        \
    }
GETTER(index, PyLong_FromLong(info->index))
GETTER(name, PyUnicode_FromFormat("%s", info->name))
GETTER(vendor, PyUnicode_FromString(info->vendor))
GETTER(driver, PyUnicode_FromFormat("%s", info->driver))
GETTER(kind, PyUnicode_FromString(kind_names[info->kind]))
GETTER(api, PyUnicode_FromString(cm_api_names[info->api]))
GETTER(api_version, PyUnicode_FromString(info->api_version))
GETTER(vulkan_version,
       info->api == CM_VULKAN_API ? PyUnicode_FromString(info->api_version) : Py_NewRef(Py_None))
GETTER(label, info->is_default ? PyLong_FromLong(info->index) : PyUnicode_FromString(info->label))
GETTER(limits,
       Py_BuildValue("{sisisisisIsisKsK}", "compute_units", info->compute_units, "subgroup_size",
                     info->subgroup_size, "max_workgroup_size", info->max_workgroup_size,
                     "max_shared_memory", info->max_shared_memory, "max_workgroups",
                     info->max_workgroups, "max_push_constants", info->max_push_constants,
                     "max_allocation", (unsigned long long)info->max_allocation, "total_memory",
                     (unsigned long long)info->total_memory))

static PyObject *get_tiers(PyObject *self, void *unused) {
    (void)unused;
    if (!cm_device_from(self)) return NULL;
    PyObject *list = PyList_New(0);
    for (int tier = 0; tier < CM_TIER_COUNT; tier++)
        if (cm_working_tiers(device_of(self)) >> tier & 1)
            cm_append(&list, PyUnicode_FromString(cm_tier_names[tier]));
    return as_tuple(list);
}

static PyObject *get_matrix_shapes(PyObject *self, void *unused) {
    (void)unused;
    const cm_device_info *info = info_of(self);
    PyObject *list = PyList_New(0);
    for (int i = 0; list && i < info->matrix_shape_count; i++) {
        const cm_matrix_shape *shape = &info->matrix_shapes[i];
        if (shape->workgroup_size) continue;
        cm_append(&list, PyObject_CallFunction((PyObject *)matrix_shape_type, "((iiiss))", shape->m,
                                               shape->n, shape->k, cm_dtypes[shape->operand].name,
                                               cm_dtypes[shape->accumulator].name));
    }
    return as_tuple(list);
}

static PyObject *get_features(PyObject *self, void *unused) {
    (void)unused;
    const cm_device_info *info = info_of(self);
    const struct {
        const char *name;
        bool present;
    } features[] = {{"float16", info->float16},   {"float64", info->float64},
                    {"int8", info->int8},         {"int64", info->int64},
                    {"storage8", info->storage8}, {"storage16", info->storage16}};
    PyObject *list = PyList_New(0);
    for (int i = 0; i < CM_COUNT(features); i++)
        if (features[i].present) cm_append(&list, PyUnicode_FromString(features[i].name));
    return as_tuple(list);
}

static PyObject *device_repr(PyObject *self) {
    const cm_device_info *info = info_of(self);
    return PyUnicode_FromFormat("<Device %d: %s, %s%s%s>", info->index, info->name,
                                kind_names[info->kind],
                                info->api == CM_OPENCL_API ? ", opencl" : "",
                                cm_device_is_lost(device_of(self)) ? ", lost" : "");
}

static PyObject *device_memory(PyObject *self, PyObject *unused) {
    (void)unused;
    cm_memory_usage usage = cm_device_memory(device_of(self));
    return PyObject_CallFunction(
        (PyObject *)memory_type, "((KKK))", (unsigned long long)usage.in_use,
        (unsigned long long)usage.reserved, (unsigned long long)info_of(self)->total_memory);
}

static PyObject *device_take_peak(PyObject *self, PyObject *unused) {
    (void)unused;
    return PyLong_FromUnsignedLongLong(cm_device_take_peak(device_of(self)));
}

static PyObject *device_submissions(PyObject *self, PyObject *unused) {
    (void)unused;
    return PyLong_FromUnsignedLongLong(cm_device_submissions(device_of(self)));
}

static cm_status raise_failed_checks(cm_device *device) {
    return cm_raise_failed_checks(device, NULL);
}

#define ACTION(name, call)                                                                         \
    static PyObject *device_##name(PyObject *self, PyObject *unused) {                             \
        (void)unused;                                                                              \
        return none_if_ok(call(device_of(self)));                                                  \
    }
ACTION(synchronize, cm_device_synchronize)
ACTION(raise_failed_checks, raise_failed_checks)
ACTION(empty_cache, cm_device_trim)
ACTION(require_usable, cm_device_usable)

static PyObject *device_current(PyObject *self, PyObject *unused) {
    (void)unused;
    if (!cm_device_is_lost(device_of(self))) return Py_NewRef(self);
    cm_device *successor;
    return cm_check(cm_device_replace(device_of(self), &successor)) ? cm_wrap_device(successor)
                                                                    : NULL;
}

static PyObject *device_take_profile(PyObject *self, PyObject *unused) {
    (void)unused;
    cm_profile profile = {0};
    PyObject *list =
        cm_check(cm_device_take_profile(device_of(self), &profile)) ? PyList_New(0) : NULL;
    for (size_t i = 0; list && i < profile.count; i++) {
        const cm_timing *timing = &profile.timings[i];
        cm_append(&list, Py_BuildValue("(ssd)", timing->name, cm_tier_names[timing->tier],
                                       timing->seconds));
    }
    cm_free(profile.timings);
    return list ? Py_BuildValue("(Ni)", list, profile.compiled) : NULL;
}

static PyGetSetDef properties[] = {
    {"index", get_index, NULL, "Its hardware's place in coopml.devices().", NULL},
    {"name", get_name, NULL, "The name that its driver gives it.", NULL},
    {"vendor", get_vendor, NULL, "Who made it.", NULL},
    {"driver", get_driver, NULL, "The driver's name and version.", NULL},
    {"kind", get_kind, NULL, "'discrete', 'integrated', 'virtual', 'cpu' or 'other'.", NULL},
    {"api", get_api, NULL, "'vulkan' or 'opencl'.", NULL},
    {"api_version", get_api_version, NULL, "The version that its driver supports.", NULL},
    {"vulkan_version", get_vulkan_version, NULL, "`api_version`, or None through OpenCL.", NULL},
    {"_label", get_label, NULL, "The shortest argument of get_device that gives it.", NULL},
    {"tiers", get_tiers, NULL, "The tiers that pass their self-test. Opens the device.", NULL},
    {"matrix_shapes", get_matrix_shapes, NULL, "The products that its matrix units take.", NULL},
    {"features", get_features, NULL, "The optional kinds of arithmetic and storage it has.", NULL},
    {"limits", get_limits, NULL, "Its limits by name; sizes of memory are in bytes.", NULL},
    {0},
};

static PyMethodDef methods[] = {
    {"memory", device_memory, METH_NOARGS,
     "memory($self, /)\n--\n\nThe bytes that arrays use, that coopml holds, and that it may hold."},
    {"_raise_failed_checks", device_raise_failed_checks, METH_NOARGS, NULL},
    {"_synchronize", device_synchronize, METH_NOARGS, NULL},
    {"_empty_cache", device_empty_cache, METH_NOARGS, NULL},
    {"_require_usable", device_require_usable, METH_NOARGS, NULL},
    {"_current", device_current, METH_NOARGS, NULL},
    {"_submissions", device_submissions, METH_NOARGS, NULL},
    {"_take_peak", device_take_peak, METH_NOARGS, NULL},
    {"_take_profile", device_take_profile, METH_NOARGS, NULL},
    {0},
};

static PyObject *set_default_device(PyObject *module, PyObject *object) {
    (void)module;
    cm_device *device = cm_device_from(object);
    if (!device) return NULL;
    default_device = device;
    return Py_NewRef(Py_None);
}

static bool add_record(PyObject *module, const char *name, PyStructSequence_Field *fields,
                       int count, PyTypeObject **out_type) {
    *out_type = PyStructSequence_NewType(&(PyStructSequence_Desc){name, NULL, fields, count});
    return *out_type && PyModule_AddType(module, *out_type) == 0;
}

bool cm_add_devices(PyObject *module) {
    static PyMethodDef functions[] = {{"set_default_device", set_default_device, METH_O, NULL},
                                      {0}};
    static PyStructSequence_Field memory[] = {
        {"in_use", NULL}, {"reserved", NULL}, {"total", NULL}, {0}};
    static PyStructSequence_Field shape[] = {{"m", NULL},       {"n", NULL},           {"k", NULL},
                                             {"operand", NULL}, {"accumulator", NULL}, {0}};
    PyType_Slot slots[] = {
        {Py_tp_doc, "A GPU, or a CPU driver. coopml.devices() lists them."},
        {Py_tp_repr, device_repr},
        {Py_tp_getset, properties},
        {Py_tp_methods, methods},
        {0},
    };
    PyType_Spec spec = {.name = "coopml.Device",
                        .basicsize = sizeof(device_object),
                        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                        .slots = slots};
    return cm_add_type(module, &spec, &device_type) &&
           add_record(module, "coopml._core.Memory", memory, 3, &memory_type) &&
           add_record(module, "coopml._core.MatrixShape", shape, 5, &matrix_shape_type) &&
           PyModule_AddFunctions(module, functions) == 0;
}
