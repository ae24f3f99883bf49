// softmax(scale * q @ k.T + mask) @ v, without the scores ever being in memory.
#pragma once

#include "ops/core/view.h"

enum { CM_MAX_HEAD_SIZE = 1024 };

typedef struct {
    // (..., heads, queries, size), (..., kv_heads, keys, size) and (..., kv_heads, keys, any size),
    // of one floating-point dtype. Adjacent heads of q share one of k and v.
    const cm_view *q, *k, *v;
    // Either may be NULL. A mask is bool or is added, and broadcasts to the scores. A length is an
    // integer that broadcasts to the batch: the number of keys that count.
    const cm_view *mask, *length;
    const double *scale; // NULL for 1 / sqrt(size)
    const float *fill;   // NULL, or the mask's values that are no higher replace their scores
    bool causal;         // the last query sees the last key
} cm_attention_inputs;

// The new view is (..., heads, queries, v's size), and has the heads of a query side by side.
cm_status cm_attention(const cm_attention_inputs *inputs, cm_view *out_view);

// With the heads that share keys as a group, the float32 views are row-major, and not empty:
typedef struct {
    const cm_view *dy;         // like the result, and so small that the scores' gradient fits too
    const cm_view *statistics; // (..., kv_heads, queries, group, 4); the first is given: y . dy
    const cm_view *dq;         // (..., kv_heads, queries, group, size)
    const cm_view *dk, *dv;    // (..., kv_heads, keys, size)
} cm_attention_gradients;

// For inputs that cm_attention has taken. Only the matrix units have a kernel, and for some shapes.
cm_status cm_attention_gradient(const cm_attention_inputs *inputs,
                                const cm_attention_gradients *gradients, bool *out_ran);
