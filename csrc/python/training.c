// The methods and functions that train a Network. coopml.nn checks what users pass.
#include "ops/train/train.h"
#include "python/network.h"

static int parse_objective(PyObject *object, void *out_objective) {
    cm_objective *objective = out_objective;
    return PyArg_ParseTuple(object, "O&O&id", cm_parse_view, &objective->target,
                            cm_parse_optional_view, &objective->weights, &objective->loss,
                            &objective->huber_delta);
}

// NULL views are skipped.
static bool all_on(const cm_device *device, const cm_view *const *views, int count) {
    for (int i = 0; i < count; i++) {
        if (!views[i] || views[i]->device == device) continue;
        if (!cm_both_usable(device, views[i]->device)) return false;
        PyErr_Format(PyExc_ValueError, "the network trains on %s, but an array is on %s",
                     cm_device_describe(device)->name, cm_device_describe(views[i]->device)->name);
        return false;
    }
    return true;
}

static PyObject *trains_fused(PyObject *self, PyObject *unused) {
    (void)unused;
    return PyBool_FromLong(cm_network_trains_fused(cm_network_of(self)));
}

static PyObject *gradients(PyObject *self, PyObject *args) {
    const cm_view *x, *counters;
    cm_objective objective;
    int input_gradient;
    if (!PyArg_ParseTuple(args, "O&O&O&p", cm_parse_view, &x, parse_objective, &objective,
                          cm_parse_optional_view, &counters, &input_gradient))
        return NULL;
    const cm_view *views[] = {x, counters, objective.target, objective.weights};
    if (!all_on(cm_network_device(cm_network_of(self)), views, CM_COUNT(views))) return NULL;
    cm_view results[3];
    cm_status status =
        cm_network_gradients(cm_network_of(self), x, &objective, counters, input_gradient, results);
    return cm_arrays_from_results(status, results, 2 + input_gradient);
}

static PyObject *family_gradients(PyObject *self, PyObject *args) {
    const cm_view *x, *counters, *order, *starts, *gradient, *input_gradient;
    cm_objective objective;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&O&O&", cm_parse_view, &x, parse_objective, &objective,
                          cm_parse_optional_view, &counters, cm_parse_view, &order, cm_parse_view,
                          &starts, cm_parse_view, &gradient, cm_parse_optional_view,
                          &input_gradient))
        return NULL;
    const cm_view *views[] = {x,     counters, objective.target, objective.weights,
                              order, starts,   gradient,         input_gradient};
    if (!all_on(cm_network_device(cm_network_of(self)), views, CM_COUNT(views))) return NULL;
    cm_view summary;
    return cm_array_from_result(cm_family_gradients(cm_network_of(self), x, &objective, counters,
                                                    order, starts, gradient, input_gradient,
                                                    &summary),
                                &summary);
}

static PyObject *collect(PyObject *self, PyObject *args) {
    const cm_view *views[2];
    if (!PyArg_ParseTuple(args, "O&O&", cm_parse_view, &views[0], cm_parse_view, &views[1]) ||
        !all_on(cm_network_device(cm_network_of(self)), views, CM_COUNT(views)))
        return NULL;
    cm_view result;
    return cm_array_from_result(
        cm_network_collect(cm_network_of(self), views[0], views[1], &result), &result);
}

static PyObject *load(PyObject *self, PyObject *array) {
    const cm_view *parameters;
    if (!cm_parse_view(array, (void *)&parameters) ||
        !all_on(cm_network_device(cm_network_of(self)), &parameters, 1))
        return NULL;
    return cm_check(cm_network_load(cm_network_of(self), 0, parameters)) ? Py_NewRef(Py_None)
                                                                         : NULL;
}

static PyObject *update(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *owner;
    cm_update u;
    int rule, averages, weighted, sparse;
    const char *numbers;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "O(iy#ipp)pO&O&O&O&O&O&O&O&O&O&", &owner, &rule, &numbers, &size,
                          &u.late_offset, &averages, &weighted, &sparse, cm_parse_view, &u.gradient,
                          cm_parse_view, &u.summary, cm_parse_view, &u.parameters, cm_parse_view,
                          &u.moments, cm_parse_view, &u.counters, cm_parse_optional_view, &u.table,
                          cm_parse_optional_view, &u.table_gradient, cm_parse_optional_view,
                          &u.squared_norm, cm_parse_optional_view, &u.loss, cm_parse_optional_view,
                          &u.starts))
        return NULL;
    if (size != sizeof u.numbers) return PyErr_Format(PyExc_ValueError, "a rule has ten floats");
    memcpy(u.numbers, numbers, sizeof u.numbers);
    u.rule = (cm_rule)rule, u.averages = averages, u.weighted = weighted, u.sparse = sparse;
    const cm_network *network = owner == Py_None ? NULL : cm_network_of(owner);
    const cm_view *views[] = {u.gradient, u.summary,        u.parameters,   u.moments, u.counters,
                              u.table,    u.table_gradient, u.squared_norm, u.loss,    u.starts};
    if (!all_on(network ? cm_network_device(network) : u.moments->device, views, CM_COUNT(views)))
        return NULL;
    // A large update waits between its pieces, and must not reach only some of the weights.
    cm_hold_interrupts(true);
    cm_status status = cm_network_update(network, &u);
    cm_hold_interrupts(false);
    return cm_check(status) ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef cm_network_methods[] = {
    {"memory", cm_network_memory_method, METH_NOARGS, NULL},
    {"thread_defines", cm_thread_defines_method, METH_NOARGS, NULL},
    {"family_gradients", family_gradients, METH_VARARGS, NULL},
    {"trains_fused", trains_fused, METH_NOARGS, NULL},
    {"gradients", gradients, METH_VARARGS, NULL},
    {"collect", collect, METH_VARARGS, NULL},
    {"load", load, METH_O, NULL},
    {0},
};

static PyObject *loss_gradient(PyObject *module, PyObject *args) {
    (void)module;
    const cm_view *logits;
    cm_activation activation;
    cm_objective objective;
    if (!PyArg_ParseTuple(args, "O&O&O&", cm_parse_view, &logits, cm_parse_activation, &activation,
                          parse_objective, &objective) ||
        !all_on(logits->device, (const cm_view *[]){objective.target, objective.weights}, 2))
        return NULL;
    cm_view results[2];
    return cm_arrays_from_results(cm_loss_gradient(&objective, activation, logits, results),
                                  results, 2);
}

bool cm_add_training(PyObject *module) {
    static PyMethodDef functions[] = {
        {"update", update, METH_VARARGS, NULL},
        {"loss_gradient", loss_gradient, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions) == 0 &&
           cm_add_names(module, "LOSSES", cm_loss_names, CM_LOSS_COUNT);
}
