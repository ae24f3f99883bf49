// Starting and ending the core under Python's lock, and its switches.
#include "ops/core/tiers.h"
#include "python/binding.h"

static void *unlock(void) {
    return PyEval_SaveThread();
}

static void lock(void *token) {
    PyEval_RestoreThread(token);
}

static _Thread_local bool interrupts_held;

void cm_hold_interrupts(bool held) {
    interrupts_held = held;
}

static bool interrupted(void) {
    return !interrupts_held && PyErr_CheckSignals() < 0;
}

static PyObject *wrap_devices(const cm_config *config) {
    cm_device *found[CM_MAX_DEVICES];
    int count;
    if (!cm_check(cm_find_devices(config, found, &count))) return NULL;
    PyObject *list = PyList_New(0);
    for (int i = 0; list && i < count; i++) cm_append(&list, cm_wrap_device(found[i]));
    return list;
}

static PyObject *find_devices(PyObject *module, PyObject *args, PyObject *keywords) {
    (void)module;
    static char *names[] = {
        "fallback_loader", "compiler", "compiler_limits", "cache_dir", "cpu_driver", "debug",
        "validate",        "max_tier", "memory_limit",    "apis",      NULL};
    cm_config config = {.host = {unlock, lock, interrupted}};
    int validate, max_tier;
    unsigned long long memory_limit;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "yyyyyspiKI", names, &config.fallback_loader,
                                     &config.compiler, &config.compiler_limits, &config.cache_dir,
                                     &config.cpu_driver, &config.debug, &validate, &max_tier,
                                     &memory_limit, &config.apis))
        return NULL;
    config.validate = validate;
    config.max_tier = (cm_tier)max_tier;
    config.memory_limit = memory_limit;
    return wrap_devices(&config);
}

static PyObject *api_problems(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return Py_BuildValue("(yy)", cm_api_problem(CM_VULKAN_API), cm_api_problem(CM_OPENCL_API));
}

static PyObject *swap_max_tier(PyObject *module, PyObject *object) {
    (void)module;
    long tier = PyLong_AsLong(object);
    if (tier < 0 || tier >= CM_TIER_COUNT) return PyErr_Format(PyExc_ValueError, "no such tier");
    return PyLong_FromLong(cm_swap_max_tier((cm_tier)tier));
}

static PyObject *set_profiling(PyObject *module, PyObject *enabled) {
    (void)module;
    cm_set_profiling(enabled == Py_True);
    return Py_NewRef(Py_None);
}

static PyObject *plan_faults(PyObject *module, PyObject *args) {
    (void)module;
    int kind;
    long long spared, count;
    if (!PyArg_ParseTuple(args, "iLL", &kind, &spared, &count)) return NULL;
    return PyLong_FromLongLong(cm_plan_faults((cm_fault)kind, spared, count));
}

static PyObject *live_allocations(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return PyLong_FromLongLong(cm_live_allocations());
}

static PyMethodDef functions[] = {
    {"find_devices", CM_FUNCTION(find_devices), METH_VARARGS | METH_KEYWORDS, NULL},
    {"api_problems", api_problems, METH_NOARGS, NULL},
    {"swap_max_tier", swap_max_tier, METH_O, NULL},
    {"set_profiling", set_profiling, METH_O, NULL},
    {"plan_faults", plan_faults, METH_VARARGS, NULL},
    {"live_allocations", live_allocations, METH_NOARGS, NULL},
    {0},
};

bool cm_add_runtime(PyObject *module) {
    // This runs after `atexit`, when daemon threads can start nothing more.
    Py_AtExit(cm_shut_down);
    return PyModule_AddFunctions(module, functions) == 0;
}
