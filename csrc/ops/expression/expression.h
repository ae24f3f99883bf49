// An expression is a small graph of nodes over broadcast views. Elementwise kernels, reductions and
// matmul's epilogue all run one, so a chain of operations can be a single kernel.
#pragma once

#include "ops/core/layout.h"
#include "ops/expression/operations.h"

// One operand of a layout is left for the result.
enum { CM_MAX_INPUTS = CM_MAX_OPERANDS - 1, CM_MAX_CONSTANTS = 16, CM_MAX_NODES = 64 };

// A view, or a constant that travels in the kernel's arguments. A view without a buffer holds at
// each place that place's offset.
typedef struct {
    const cm_view *view;
    cm_dtype dtype;
    uint64_t bits;
} cm_input;

typedef enum {
    CM_NODE_READ,     // views[source]
    CM_NODE_CONSTANT, // constants[source]
    CM_NODE_APPLY,    // function(args)
    CM_NODE_REDUCE,   // args[0] combined by the cm_op `source`; or args[1] where it is best
    CM_NODE_PRODUCT,  // the accumulator of a matrix product
} cm_node_kind;

typedef struct {
    const char *function; // in GLSL; a literal from a table, so its address identifies it
    cm_node_kind kind;
    cm_dtype dtype;
    int source, args[CM_MAX_ARITY]; // earlier nodes, or -1
    bool heavy;                     // it takes more than a few instructions
} cm_node;

// Views must outlive the expression.
typedef struct {
    int view_count, constant_count, node_count;
    int result; // the node that the last call returned
    bool overflowed;
    const cm_view *views[CM_MAX_INPUTS];
    uint64_t constants[CM_MAX_CONSTANTS];
    cm_node nodes[CM_MAX_NODES];
} cm_expression;

static inline void cm_expression_begin(cm_expression *expression) {
    expression->view_count = expression->constant_count = expression->node_count = 0;
    expression->overflowed = false;
}

static inline cm_input cm_input_of(const cm_view *view) {
    return (cm_input){.view = view, .dtype = view->dtype};
}

// Each returns its node. `dtype` is the node's own.
int cm_expression_read(cm_expression *expression, cm_input input);
int cm_expression_number(cm_expression *expression, double value, cm_dtype dtype);
int cm_expression_cast(cm_expression *expression, int node, cm_dtype dtype);
// `args` has as many nodes as `op` takes.
int cm_expression_apply(cm_expression *expression, cm_op op, cm_dtype dtype, const int *args);
int cm_expression_call(cm_expression *expression, const char *function, bool heavy, int node);
// `op` is a sum, product, maximum or minimum, and the term's dtype has at least 32 bits. With a
// `position` other than -1 it is a comparison, and the first of equal terms wins.
int cm_expression_reduce(cm_expression *expression, cm_op op, int term, int position);
int cm_expression_product(cm_expression *expression, cm_dtype dtype);

// Where the nodes of one expression stand in another.
typedef struct {
    int to[CM_MAX_NODES];
} cm_node_map;
cm_node_map cm_empty_node_map(void);

// Copies a node and what it depends on, but for those that `map` already places. Nodes, views and
// constants that are equal become one.
int cm_expression_copy(cm_expression *to, const cm_expression *from, int node, cm_node_map *map);

static inline cm_dtype cm_expression_dtype(const cm_expression *expression) {
    return expression->nodes[expression->result].dtype;
}

int cm_expression_count(const cm_expression *expression, cm_node_kind kind);
bool cm_expression_is_heavy(const cm_expression *expression);
// The result without its last cast, which a kernel's store makes anyway.
int cm_expression_uncast(const cm_expression *expression);

// Defines `name` as the nodes that lead to `node`, for shaders/expression/nodes.glsl. With
// `given_reductions`, they start at the reductions. `accesses` has a number for each view.
void cm_define_nodes(cm_launch *launch, const char *name, const cm_expression *expression, int node,
                     bool given_reductions, const int *accesses);
