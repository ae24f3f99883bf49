// Training a network: its gradients, and the optimiser's step. All views are on its device.
//
// Parameters are a float32 vector, as cm_network_create takes them.
// A summary is an int32 matrix with 4 columns, which shaders/train/summary.glsl describes.
#pragma once

#include "ops/mlp/mlp.h"

// As in shaders/train/losses.glsl.
typedef int cm_loss;
enum { CM_CROSS_ENTROPY = 9, CM_BINARY_CROSS_ENTROPY, CM_GIVEN_GRADIENT, CM_LOSS_COUNT };
extern const char *const cm_loss_names[CM_LOSS_COUNT];

typedef struct {
    cm_loss loss;
    const cm_view *target;  // (rows, outputs), or (rows,) of labels
    const cm_view *weights; // float32 (rows,), or NULL
    double huber_delta;
} cm_objective;

// The gradient of the loss by row-major float32 logits, which are the last layer's pre-activations,
// and float32 parts that add up to the loss. Both are new views.
cm_status cm_loss_gradient(const cm_objective *objective, cm_activation activation,
                           const cm_view *logits, cm_view out_views[2]);

// Whether a fused kernel is the fastest way to compute the network's gradients.
bool cm_network_trains_fused(const cm_network *network);

// Forward pass, loss and backward pass in one kernel, on at least one row. The new views are the
// partial sums of the gradient, their summary, and if asked, the float32 gradient with respect to
// the first layer's input. `counters` may be NULL.
cm_status cm_network_gradients(const cm_network *network, const cm_view *x,
                               const cm_objective *objective, const cm_view *counters,
                               bool input_gradient, cm_view out_views[3]);

// The same for a family of any dtype, whose members take the rows that `order` and `starts` give
// them, as in a cm_grouping; `starts` begins at the first member. It writes the members' gradients,
// and those rows of a row-major `input_gradient` that is not NULL. The new view is the summary.
cm_status cm_family_gradients(const cm_network *network, const cm_view *x,
                              const cm_objective *objective, const cm_view *counters,
                              const cm_view *order, const cm_view *starts, const cm_view *gradient,
                              const cm_view *input_gradient, cm_view *out_summary);

// Adds up partial sums into a new vector, laid out like the parameters.
cm_status cm_network_collect(const cm_network *network, const cm_view *partials,
                             const cm_view *summary, cm_view *out_view);

// As in shaders/train/update.comp.
typedef enum { CM_SGD, CM_NESTEROV, CM_ADAM, CM_ADAMW } cm_rule;

// The views are row-major, but for gaps between the moments' rows. Those after `counters` may be
// NULL.
typedef struct {
    cm_rule rule;
    float numbers[10]; // the Arguments from `lr` on
    int late_offset;   // for cm_pass_late
    bool averages, weighted;
    bool sparse; // the table's entries without a gradient are left alone

    const cm_view *gradient; // partial sums, or a vector
    const cm_view *summary, *parameters, *moments, *counters;
    const cm_view *table, *table_gradient;
    const cm_view *squared_norm; // of both gradients, which are not finite if this is not
    const cm_view *loss;         // takes the summary's
    const cm_view *starts;       // of a family's rows; a member without any is left alone
} cm_update;

// Updates the parameters and the network's own copies of them, unless a gradient is not finite.
// Without a network, the parameters are empty, and any vector may stand for the table.
cm_status cm_network_update(const cm_network *network, const cm_update *update);
