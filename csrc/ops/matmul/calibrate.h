// How fast a device is, for the planners. One unlike those that they were fitted to is measured.
#pragma once

#include "gpu/gpu.h"

// An operation of a tile takes `plain / rate` nanoseconds, or on the matrix units
// `feeding / rate + matrix_time`, where `rate` is the tile's own.
typedef struct {
    double units;
    double bandwidth; // in bytes a nanosecond, of all units
    double plain, feeding, matrix_time;
    double matrix_gain; // the matrix units' speed over plain arithmetic's, or 0 if not measured
} cm_speeds;

// What is assumed without measuring.
cm_speeds cm_assumed_speeds(const cm_device *device);

// The speeds by which to plan this much work. Small work always gets the assumed ones, so that no
// result depends on what ran before it. Blocks on first use.
cm_status cm_find_speeds(cm_device *device, double operations, double bytes, cm_speeds *out_speeds);

static inline bool cm_has_slow_matrices(const cm_speeds *speeds) {
    return speeds->matrix_gain > 0 && speeds->matrix_gain < 1;
}

// False if the speeds for this much work show slow matrix units. Blocks on first use.
cm_status cm_matrices_pay(cm_device *device, double operations, double bytes, bool *out_pay);
