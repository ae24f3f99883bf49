// The Network type, which network.c and training.c share.
#pragma once

#include "ops/mlp/mlp.h"
#include "python/binding.h"

typedef struct {
    PyObject ob_base;
    cm_network *network;
    cm_dtype dtype;
} cm_network_object;

static inline const cm_network *cm_network_of(PyObject *self) {
    return ((cm_network_object *)self)->network;
}

PyObject *cm_network_memory_method(PyObject *self, PyObject *unused);
PyObject *cm_thread_defines_method(PyObject *self, PyObject *unused);
// Those two, and the ones that train it.
extern PyMethodDef cm_network_methods[];
