#include "ops/expression.h"

// As in shaders/array/expression.glsl.
typedef enum { CONSTANT, REPEATED, CONTIGUOUS } access;

static int add_node(cm_expression *expression, const char *op, cm_dtype dtype, const int *args,
                    int arity) {
    if (expression->node_count == CM_MAX_NODES) {
        expression->overflowed = true;
        return 0;
    }
    int node = expression->node_count++;
    expression->nodes[node].op = op;
    expression->nodes[node].dtype = dtype;
    for (int i = 0; i < CM_MAX_ARITY; i++)
        expression->nodes[node].args[i] = i < arity ? args[i] : -1;
    return node;
}

int cm_expression_read(cm_expression *expression, cm_input input) {
    if (expression->input_count == CM_MAX_INPUTS) {
        expression->overflowed = true;
        return 0;
    }
    expression->inputs[expression->input_count] = input;
    return add_node(expression, NULL, input.dtype, (int[]){expression->input_count++}, 1);
}

int cm_expression_cast(cm_expression *expression, int node, cm_dtype dtype) {
    if (expression->nodes[node].dtype == dtype) return node;
    return add_node(expression, "copy", dtype, &node, 1);
}

int cm_expression_apply(cm_expression *expression, cm_op op, cm_dtype dtype, const int *args) {
    return add_node(expression, cm_ops[op].name, dtype, args, cm_ops[op].arity);
}

void cm_loop_begin(cm_loop *loop, const cm_expression *expression, const cm_view *result) {
    loop->expression = expression;
    loop->lanes = 1;
    for (int i = 0; i < expression->input_count; i++) loop->views[i] = expression->inputs[i].view;
    loop->views[expression->input_count] = result;
    cm_layout_begin(&loop->layout, expression->input_count + (result != NULL));
}

void cm_loop_vectorise(cm_loop *loop, bool ragged) {
    cm_layout *layout = &loop->layout;
    int inner = layout->rank - 1, lanes = 8;
    int64_t *strides = layout->strides[inner];
    // No access is wider than 16 bytes.
    for (int i = 0; i < layout->operands; i++) {
        if (strides[i] != 0 && strides[i] != 1) return;
        if (strides[i] == 1) lanes = CM_MIN(lanes, 16 / cm_dtypes[loop->views[i]->dtype].size);
    }
    if (layout->shape[inner] == 1 || (!ragged && layout->shape[inner] % lanes != 0)) return;
    for (int i = 0; i < layout->operands; i++)
        if (strides[i] == 1 &&
            (loop->views[i]->offset % lanes != 0 || !cm_layout_is_aligned(layout, i, inner, lanes)))
            return;

    loop->lanes = lanes;
    layout->shape[inner] = CM_CEIL_DIV(layout->shape[inner], lanes);
    for (int i = 0; i < layout->operands; i++) strides[i] *= lanes;
}

static int access_of(const cm_loop *loop, int input) {
    if (!loop->views[input]) return CONSTANT;
    return loop->lanes > 1 && loop->layout.strides[loop->layout.rank - 1][input] ? CONTIGUOUS
                                                                                 : REPEATED;
}

static void define_program(const cm_loop *loop, cm_launch *launch) {
    const cm_expression *expression = loop->expression;
    cm_define_text(launch, "INPUTS", "");
    for (int i = 0; i < expression->input_count; i++)
        cm_define_entry(launch, "INPUT", "isi", i, cm_dtypes[expression->inputs[i].dtype].tag,
                        access_of(loop, i));
    cm_define_text(launch, "STEPS", "");
    for (int n = 0; n < expression->node_count; n++) {
        const char *op = expression->nodes[n].op, *tag = cm_dtypes[expression->nodes[n].dtype].tag;
        const int *args = expression->nodes[n].args;
        if (!op)
            cm_define_entry(launch, "READ", "isii", n, tag, args[0], access_of(loop, args[0]));
        else if (args[1] < 0)
            cm_define_entry(launch, "UNARY", "issi", n, tag, op, args[0]);
        else
            cm_define_entry(launch, args[2] < 0 ? "BINARY" : "TERNARY",
                            args[2] < 0 ? "issii" : "issiii", n, tag, op, args[0], args[1],
                            args[2]);
    }
    cm_define_text(launch, "RESULT_T", cm_dtypes[cm_expression_dtype(expression)].tag);
    cm_define(launch, "RESULT_NODE", expression->node_count - 1);
}

cm_status cm_loop_pass(cm_loop *loop, cm_launch *launch, int64_t count) {
    const cm_expression *expression = loop->expression;
    launch->overflowed |= expression->overflowed;
    cm_define(launch, "OPERANDS", loop->layout.operands);
    cm_define(launch, "RANK", loop->layout.rank);
    cm_define(launch, "LANES", loop->lanes);
    define_program(loop, launch);

    int64_t largest = count;
    for (int i = 0; i < loop->layout.operands; i++) {
        const cm_view *view = loop->views[i];
        if (!view)
            cm_pass_u64(launch, expression->inputs[i].bits);
        else if (i < expression->input_count)
            cm_pass_input(launch, view->buffer, cm_view_byte_offset(view));
        else
            cm_pass_output(launch, view->buffer, cm_view_byte_offset(view));
        if (view) largest = CM_MAX(largest, cm_view_span(view));
    }
    CM_TRY(cm_choose_index(launch, largest, &loop->wide));
    cm_pass_layout(launch, loop->wide, &loop->layout);
    return CM_OK;
}

double cm_loop_cost(const cm_loop *loop, int64_t count) {
    int bytes = 0;
    for (int i = 0; i < loop->layout.operands; i++)
        if (loop->views[i]) bytes += cm_dtypes[loop->views[i]->dtype].size;
    return CM_COST_OF_BYTE * bytes * (double)count;
}
