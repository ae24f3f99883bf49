// The Network type, which network.c and training.c share.
#pragma once

#include "ops/mlp.h"
#include "python/binding.h"

typedef struct {
    PyObject ob_base;
    cm_network *network;
    cm_dtype dtype;
} cm_network_object;

extern PyMethodDef cm_training_methods[];
