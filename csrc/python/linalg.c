// The kernels of the factorisations.
#include "ops/linalg/linalg.h"
#include "python/binding.h"

static bool add_defines(cm_launch *launch, PyObject *defines) {
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(defines, &at, &key, &value);) {
        const char *name = PyUnicode_AsUTF8AndSize(key, NULL);
        long number = name ? PyLong_AsLong(value) : 0;
        if (PyErr_Occurred()) return false;
        cm_define(launch, name, (int)number);
    }
    return true;
}

static PyObject *run_linalg(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *file, *name, *operands, *defines;
    cm_linalg_work work = {0};
    int threads;
    long long tasks;
    if (!PyArg_ParseTuple(args, "UUO!iO!iiL(iii)d", &file, &name, &PyTuple_Type, &operands,
                          &work.input_count, &PyDict_Type, &defines, &threads, &work.team, &tasks,
                          &work.numbers[0], &work.numbers[1], &work.numbers[2], &work.cost))
        return NULL;
    Py_ssize_t count = PyTuple_Size(operands);
    if (count < 1 || count > CM_MAX_LINALG_OPERANDS || work.team < 1 || threads < work.team)
        return PyErr_Format(PyExc_ValueError, "%U: no such launch", name);
    work.tasks = tasks, work.operand_count = (int)count;
    for (int i = 0; i < count; i++)
        if (!cm_parse_any_view(PyTuple_GetItem(operands, i), (void *)&work.operands[i]))
            return NULL;
    const char *path = cm_lasting_name(file), *label = path ? cm_lasting_name(name) : NULL;
    if (!label) return NULL;
    cm_launch launch;
    cm_launch_begin(&launch, work.operands[0]->device, path, label, CM_TIER_PORTABLE, threads);
    if (!add_defines(&launch, defines)) return NULL;
    return cm_check(cm_linalg_run(&launch, &work)) ? Py_NewRef(Py_None) : NULL;
}

bool cm_add_linalg(PyObject *module) {
    static PyMethodDef functions[] = {{"run_linalg", run_linalg, METH_VARARGS, NULL}, {0}};
    return PyModule_AddFunctions(module, functions) == 0;
}
