#include "ops/expression/expression.h"

#include <string.h>

static const char cast_function[] = "op_copy";

static int overflow(cm_expression *expression) {
    expression->overflowed = true;
    return expression->result = 0;
}

static int add_node(cm_expression *expression, cm_node node, const int *args, int arity) {
    if (expression->node_count == CM_MAX_NODES) return overflow(expression);
    for (int i = 0; i < CM_MAX_ARITY; i++) node.args[i] = i < arity ? args[i] : -1;
    expression->nodes[expression->node_count] = node;
    return expression->result = expression->node_count++;
}

int cm_expression_read(cm_expression *expression, cm_input input) {
    cm_node node = {.kind = input.view ? CM_NODE_READ : CM_NODE_CONSTANT, .dtype = input.dtype};
    if (input.view) {
        if (expression->view_count == CM_MAX_INPUTS) return overflow(expression);
        node.source = expression->view_count++;
        expression->views[node.source] = input.view;
    } else {
        if (expression->constant_count == CM_MAX_CONSTANTS) return overflow(expression);
        node.source = expression->constant_count++;
        expression->constants[node.source] = input.bits;
    }
    return add_node(expression, node, NULL, 0);
}

int cm_expression_number(cm_expression *expression, double value, cm_dtype dtype) {
    cm_input input = {.dtype = dtype == CM_FLOAT64 ? CM_FLOAT64 : CM_FLOAT32};
    if (dtype == CM_FLOAT64)
        memcpy(&input.bits, &value, sizeof value);
    else
        memcpy(&input.bits, &(float){(float)value}, sizeof(float));
    return cm_expression_cast(expression, cm_expression_read(expression, input), dtype);
}

int cm_expression_cast(cm_expression *expression, int node, cm_dtype dtype) {
    if (expression->nodes[node].dtype == dtype) return expression->result = node;
    cm_node cast = {.kind = CM_NODE_APPLY, .function = cast_function, .dtype = dtype};
    return add_node(expression, cast, &node, 1);
}

int cm_expression_apply(cm_expression *expression, cm_op op, cm_dtype dtype, const int *args) {
    cm_node node = {.kind = CM_NODE_APPLY,
                    .function = cm_ops[op].function,
                    .dtype = dtype,
                    .heavy = cm_op_is_heavy(op)};
    return add_node(expression, node, args, cm_ops[op].arity);
}

int cm_expression_call(cm_expression *expression, const char *function, bool heavy, int node) {
    cm_node call = {.kind = CM_NODE_APPLY,
                    .function = function,
                    .dtype = expression->nodes[node].dtype,
                    .heavy = heavy};
    return add_node(expression, call, &node, 1);
}

int cm_expression_reduce(cm_expression *expression, cm_op op, int term, int position) {
    cm_node node = {.kind = CM_NODE_REDUCE,
                    .function = cm_ops[op].function,
                    .source = (int)op,
                    .dtype = expression->nodes[position < 0 ? term : position].dtype};
    return add_node(expression, node, (int[]){term, position}, 2);
}

int cm_expression_product(cm_expression *expression, cm_dtype dtype) {
    return add_node(expression, (cm_node){.kind = CM_NODE_PRODUCT, .dtype = dtype}, NULL, 0);
}

cm_node_map cm_empty_node_map(void) {
    cm_node_map map;
    memset(&map, -1, sizeof map);
    return map;
}

static bool same_node(const cm_expression *in, const cm_node *old, const cm_expression *from,
                      const cm_node *node) {
    if (old->kind != node->kind || old->dtype != node->dtype) return false;
    if (node->kind == CM_NODE_READ)
        return cm_views_coincide(in->views[old->source], from->views[node->source]);
    if (node->kind == CM_NODE_CONSTANT)
        return in->constants[old->source] == from->constants[node->source];
    return old->function == node->function && memcmp(old->args, node->args, sizeof old->args) == 0;
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than CM_MAX_NODES
int cm_expression_copy(cm_expression *to, const cm_expression *from, int node, cm_node_map *map) {
    int *place = &map->to[node];
    if (*place >= 0) return to->result = *place;
    cm_node copy = from->nodes[node];
    for (int i = 0; i < CM_MAX_ARITY && copy.args[i] >= 0; i++)
        copy.args[i] = cm_expression_copy(to, from, copy.args[i], map);
    for (int old = 0; old < to->node_count; old++)
        if (same_node(to, &to->nodes[old], from, &copy)) return to->result = *place = old;

    cm_input input = {.dtype = copy.dtype};
    if (copy.kind == CM_NODE_READ)
        input.view = from->views[copy.source];
    else if (copy.kind == CM_NODE_CONSTANT)
        input.bits = from->constants[copy.source];
    else
        return *place = add_node(to, copy, copy.args, CM_MAX_ARITY);
    return *place = cm_expression_read(to, input);
}

int cm_expression_count(const cm_expression *expression, cm_node_kind kind) {
    int count = 0;
    for (int n = 0; n < expression->node_count; n++) count += expression->nodes[n].kind == kind;
    return count;
}

bool cm_expression_is_heavy(const cm_expression *expression) {
    for (int n = 0; n < expression->node_count; n++)
        if (expression->nodes[n].heavy) return true;
    return false;
}

int cm_expression_uncast(const cm_expression *expression) {
    const cm_node *last = &expression->nodes[expression->result];
    return last->function == cast_function ? last->args[0] : expression->result;
}

static void define_node(cm_launch *launch, const cm_expression *expression, int n,
                        const int *accesses) {
    const cm_node *node = &expression->nodes[n];
    const char *tag = cm_dtypes[node->dtype].tag;
    const int *args = node->args;
    if (node->kind == CM_NODE_READ) {
        cm_define_entry(launch, expression->views[node->source]->buffer ? "READ" : "POSITION",
                        "isii", n, tag, node->source, accesses[node->source]);
    } else if (node->kind == CM_NODE_CONSTANT) {
        cm_define_entry(launch, "CONSTANT", "isi", n, tag, node->source);
    } else {
        static const char *const types[] = {"issi", "issii", "issiii"};
        int last = (args[1] >= 0) + (args[2] >= 0);
        const char *applies = last == 0 ? "UNARY" : last == 1 ? "BINARY" : "TERNARY";
        const char *entry = node->kind != CM_NODE_REDUCE ? applies : last ? "FIND" : "REDUCE";
        cm_define_entry(launch, entry, types[last], n, tag, node->function, args[0], args[1],
                        args[2]);
    }
}

void cm_define_nodes(cm_launch *launch, const char *name, const cm_expression *expression, int node,
                     bool given_reductions, const int *accesses) {
    launch->overflowed |= expression->overflowed;
    uint64_t needed = (uint64_t)1 << node, given = 0;
    for (int n = node; n >= 0; n--) {
        const cm_node *current = &expression->nodes[n];
        if (current->kind == CM_NODE_PRODUCT ||
            (given_reductions && current->kind == CM_NODE_REDUCE))
            given |= (uint64_t)1 << n;
        else if (needed >> n & 1)
            for (int i = 0; i < CM_MAX_ARITY && current->args[i] >= 0; i++)
                needed |= (uint64_t)1 << current->args[i];
    }
    cm_define_text(launch, name, "");
    // Loads move up to the reduction before them, so that they are in flight together.
    for (int start = 0, end = 0; start <= node; start = ++end) {
        while (end < node && expression->nodes[end].kind != CM_NODE_REDUCE) end++;
        for (int reads = 1; reads >= 0; reads--) {
            for (int n = start; n <= end; n++) {
                const cm_node *current = &expression->nodes[n];
                if (!(needed >> n & 1) || (current->kind == CM_NODE_READ) != reads) continue;
                if (given >> n & 1)
                    cm_define_entry(launch, "GIVEN", "is", n, cm_dtypes[current->dtype].tag);
                else
                    define_node(launch, expression, n, accesses);
            }
        }
    }
}
