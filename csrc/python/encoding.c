// The Encoding type, which coopml.nn wraps.
#include "ops/encoding/encoding.h"
#include "python/binding.h"

typedef struct {
    PyObject ob_base;
    cm_encoding *encoding;
} encoding_object;

static PyTypeObject *encoding_type;

static cm_encoding *encoding_of(PyObject *object) {
    return ((encoding_object *)object)->encoding;
}

int cm_parse_encoding(PyObject *object, void *out_encoding) {
    if (object != Py_None && Py_TYPE(object) != encoding_type) {
        cm_wrong_type("expected an encoding or None", object);
        return 0;
    }
    *(cm_encoding **)out_encoding = object == Py_None ? NULL : encoding_of(object);
    return 1;
}

static bool parse_part(PyObject *item, cm_encoding_part *out_part) {
    PyObject *levels, *box;
    if (!PyArg_Parse(item, "(iiiffiiO!O!ii)", &out_part->kind, &out_part->inputs, &out_part->count,
                     &out_part->scale, &out_part->offset, &out_part->features,
                     &out_part->interpolation, &PyTuple_Type, &levels, &PyTuple_Type, &box,
                     &out_part->staggered, &out_part->first_value))
        return false;
    // Levels that are missing stay empty, and the core refuses those.
    for (Py_ssize_t i = 0; i < CM_MIN(PyTuple_Size(levels), CM_MAX_LEVELS); i++) {
        cm_grid_level *level = &out_part->levels[i];
        if (!PyArg_Parse(PyTuple_GetItem(levels, i), "(di)", &level->cells, &level->entries))
            return false;
    }
    for (Py_ssize_t i = 0; i < CM_MIN(PyTuple_Size(box), CM_COUNT(out_part->low)); i++)
        if (!PyArg_Parse(PyTuple_GetItem(box, i), "(ff)", &out_part->low[i], &out_part->high[i]))
            return false;
    return true;
}

static PyObject *encoding_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    PyObject *items, *table, *where;
    if (!PyArg_ParseTuple(args, "O!OO", &PyTuple_Type, &items, &table, &where)) return NULL;
    if (table != Py_None && !cm_is_array(table))
        return cm_wrong_type("a table is an Array or None", table);
    cm_device *device = cm_device_from(where);
    if (!device) return NULL;
    int count = (int)PyTuple_Size(items);
    cm_encoding_part *parts = cm_calloc((size_t)count + 1, sizeof *parts);
    encoding_object *self =
        (encoding_object *)(parts ? PyType_GenericAlloc(type, 0) : PyErr_NoMemory());
    bool ok = parts && self;
    for (int i = 0; ok && i < count; i++) ok = parse_part(PyTuple_GetItem(items, i), &parts[i]);
    const cm_view *values = table == Py_None ? NULL : cm_view_of(table);
    if (!ok || !cm_check(cm_encoding_create(device, parts, count, values, &self->encoding)))
        Py_CLEAR(self);
    cm_free(parts);
    return (PyObject *)self;
}

static void encoding_dealloc(PyObject *self) {
    cm_encoding_destroy(((encoding_object *)self)->encoding);
    cm_free_object(self);
}

static PyObject *encoding_call(PyObject *self, PyObject *args, PyObject *keywords) {
    (void)keywords;
    cm_optional_dtype dtype;
    const cm_view *x, *direction = NULL;
    if (!PyArg_ParseTuple(args, "O&O&|O&", cm_parse_view, &x, cm_parse_dtype, &dtype, cm_parse_view,
                          &direction))
        return NULL;
    cm_view view;
    return cm_array_from_result(
        cm_encode(encoding_of(self), x, direction, dtype.given ? dtype.value : CM_FLOAT32, &view),
        &view);
}

static PyObject *input_gradient(PyObject *self, PyObject *args) {
    const cm_view *x, *dfeatures;
    if (!PyArg_ParseTuple(args, "O&O&", cm_parse_view, &x, cm_parse_view, &dfeatures)) return NULL;
    cm_view view;
    return cm_array_from_result(cm_encoding_input_gradient(encoding_of(self), x, dfeatures, &view),
                                &view);
}

static PyObject *table_gradient(PyObject *self, PyObject *args) {
    const cm_view *x, *dfeatures;
    int deterministic;
    const cm_view *direction = NULL;
    if (!PyArg_ParseTuple(args, "O&O&p|O&", cm_parse_view, &x, cm_parse_view, &dfeatures,
                          &deterministic, cm_parse_view, &direction))
        return NULL;
    cm_view view;
    cm_status status = cm_encoding_table_gradient(encoding_of(self), x, direction, dfeatures,
                                                  deterministic, &view);
    return cm_array_from_result(status, &view);
}

static PyObject *memory(PyObject *self, PyObject *unused) {
    (void)unused;
    const cm_view *views[2];
    cm_encoding_memory(encoding_of(self), views);
    return Py_BuildValue("NN", cm_array_sharing(views[0]), cm_array_sharing(views[1]));
}

static PyObject *describe(PyObject *self, PyObject *unused) {
    (void)unused;
    PyObject *parts = PyList_New(0);
    for (int i = 0, m[CM_PART_MEMBERS]; i < cm_encoding_part_count(encoding_of(self)); i++) {
        cm_encoding_describe_part(encoding_of(self), i, m);
        cm_append(&parts, Py_BuildValue("iiiiiiiiii", m[0], m[1], m[2], m[3], m[4], m[5], m[6],
                                        m[7], m[8], m[9]));
    }
    return Py_BuildValue("Nd", parts, cm_encoding_cost(encoding_of(self)));
}

static PyMethodDef methods[] = {{"input_gradient", input_gradient, METH_VARARGS, NULL},
                                {"table_gradient", table_gradient, METH_VARARGS, NULL},
                                {"memory", memory, METH_NOARGS, NULL},
                                {"describe", describe, METH_NOARGS, NULL},
                                {0}};

bool cm_add_encoding(PyObject *module) {
    PyType_Slot slots[] = {{Py_tp_new, encoding_new},
                           {Py_tp_dealloc, encoding_dealloc},
                           {Py_tp_call, encoding_call},
                           {Py_tp_methods, methods},
                           {0}};
    PyType_Spec spec = {.name = "coopml._core.Encoding",
                        .basicsize = sizeof(encoding_object),
                        .flags = Py_TPFLAGS_DEFAULT,
                        .slots = slots};
    return cm_add_type(module, &spec, &encoding_type);
}
