// Records a thread's operations, compiles them into a graph, and runs that.
#include "ops/graph/trace_op.h"

enum { MAX_OPS = 1 << 16 };

struct cm_trace {
    cm_capture capture; // first, so that one pointer serves for both
    const char *name;
    int op_count;
    cm_trace_op **ops;
    cm_graph *graph;
};

struct cm_graph {
    cm_program *program;
    // Its parameters are the inputs' placeholders, and then the others that outputs lie in.
    int input_count, output_count;
    struct {
        cm_view view;
        int parameter; // -1 for a real buffer
    } *outputs;
};

static cm_status add_op(cm_trace *trace, cm_trace_op *op) {
    cm_status status =
        trace->op_count < MAX_OPS
            ? cm_grow((void **)&trace->ops, trace->op_count, sizeof(cm_trace_op *))
            : cm_fail(CM_BAD_VALUE, "jit: %s has more than %d operations, and loops are unrolled",
                      trace->name, MAX_OPS);
    if (status != CM_OK) {
        cm_trace_op_destroy(op);
        return status;
    }
    for (int i = 0; i < op->access_count; i++)
        cm_count_traced_writes(op->accesses[i].buffer, op->accesses[i].writes);
    trace->ops[trace->op_count++] = op;
    return CM_OK;
}

static cm_status note_launch(cm_capture *capture, cm_launch *launch, int64_t groups, double cost) {
    cm_trace_op *op;
    CM_TRY(cm_trace_op_from_launch(launch, groups, cost, &op));
    return add_op((cm_trace *)capture, op);
}

static cm_status compile_launch(cm_capture *capture, cm_launch *launch, int64_t groups,
                                double cost) {
    return cm_program_add(((cm_trace *)capture)->graph->program, launch, groups, cost);
}

bool cm_tracing(void) {
    const cm_capture *capture = cm_current_capture();
    return capture && capture->receive == note_launch;
}

cm_status cm_trace_expression(const char *name, const cm_expression *expression,
                              const cm_shape *shape, uint64_t axes, const cm_factors *factors,
                              const cm_view *out) {
    cm_trace_op *op;
    CM_TRY(cm_trace_op_create(name, expression, shape, axes, factors, out, &op));
    return add_op((cm_trace *)cm_current_capture(), op);
}

cm_status cm_trace_scatter(const cm_scatter_views *scatter) {
    const cm_trace *trace = (cm_trace *)cm_current_capture();
    cm_trace_op *op = trace->ops[trace->op_count - 1];
    op->scatter = cm_malloc(sizeof *scatter);
    if (!op->scatter) return cm_no_host_memory();
    *op->scatter = *scatter;
    return CM_OK;
}

int64_t cm_misalignment(const cm_view *view) {
    return view->offset & (CM_BINDING_ALIGNMENT / cm_dtypes[view->dtype].size - 1);
}

static cm_status add_input(cm_graph *graph, const cm_view *input, cm_view *out_stand_in) {
    *out_stand_in = *input;
    out_stand_in->offset = cm_misalignment(input);
    CM_TRY(cm_require_current(input->buffer));
    CM_TRY(cm_buffer_create(input->device, 0, &out_stand_in->buffer));
    int number;
    cm_status status = cm_program_add_parameter(graph->program, out_stand_in->buffer, &number);
    cm_buffer_release(out_stand_in->buffer);
    return status;
}

cm_status cm_trace_begin(const char *name, const cm_view *const *inputs, int count,
                         cm_view *out_stand_ins, cm_trace **out_trace) {
    if (cm_current_capture()) return cm_fail(CM_FAILED, "this thread is tracing already");
    cm_trace *trace = cm_malloc(sizeof *trace);
    if (!trace) return cm_no_host_memory();
    *trace = (cm_trace){
        .capture.receive = note_launch, .name = name, .graph = cm_calloc(1, sizeof(cm_graph))};
    cm_capture_begin(&trace->capture);
    cm_swap_capture(&trace->capture);
    cm_status status =
        trace->graph ? cm_program_create(count, &trace->graph->program) : cm_no_host_memory();
    for (int i = 0; i < count && status == CM_OK; i++)
        status = add_input(trace->graph, inputs[i], &out_stand_ins[i]);
    if (status != CM_OK) {
        cm_trace_abandon(trace);
        return status;
    }
    for (int i = 0; i < count; i++) cm_buffer_retain(out_stand_ins[i].buffer);
    trace->graph->input_count = count;
    *out_trace = trace;
    return CM_OK;
}

static cm_status plan_ops(void *context) {
    const cm_trace *trace = context;
    for (int at = 0, next = 1; at < trace->op_count; at = next++) {
        cm_trace_op *op = trace->ops[at];
        if (!op) continue;
        while (next < trace->op_count && !trace->ops[next]) next++;
        const cm_scatter_views *scatter = next < trace->op_count ? trace->ops[next]->scatter : NULL;
        bool both = false;
        if (scatter && !op->launch && !op->factors && !op->axes)
            CM_TRY(cm_evaluate_and_scatter(op->name, &op->expression, &op->out, scatter, &both));
        if (!both) CM_TRY(cm_trace_op_run(op));
        next += both;
    }
    return CM_OK;
}

static cm_status compile(cm_trace *trace, const cm_view *const *outputs, int count) {
    cm_graph *graph = trace->graph;
    graph->outputs = cm_calloc((size_t)count + 1, sizeof *graph->outputs);
    if (!graph->outputs) return cm_no_host_memory();
    for (int i = 0; i < count; i++) {
        cm_buffer *buffer = outputs[i]->buffer;
        CM_TRY(cm_require_current(buffer));
        cm_buffer_retain(buffer);
        graph->outputs[graph->output_count++].view = *outputs[i];
        graph->outputs[i].parameter = -1;
        if (cm_placeholder_number(buffer) >= 0)
            CM_TRY(cm_program_add_parameter(graph->program, buffer, &graph->outputs[i].parameter));
    }
    CM_TRY(cm_keep_channels_last(trace->ops, trace->op_count, graph->program));
    CM_TRY(cm_fuse(trace->name, trace->ops, trace->op_count, graph->program));
    CM_TRY(cm_compile_ahead(plan_ops, trace));
    trace->capture.receive = compile_launch;
    return plan_ops(trace);
}

cm_status cm_trace_finish(cm_trace *trace, const cm_view *const *outputs, int count,
                          cm_graph **out_graph) {
    cm_status status = compile(trace, outputs, count);
    if (status == CM_OK) {
        *out_graph = trace->graph;
        trace->graph = NULL;
    }
    cm_trace_abandon(trace);
    return status;
}

void cm_trace_abandon(cm_trace *trace) {
    cm_swap_capture(NULL);
    for (int i = 0; i < trace->op_count; i++) cm_trace_op_destroy(trace->ops[i]);
    cm_graph_destroy(trace->graph);
    cm_free((void *)trace->ops);
    cm_free(trace);
}

bool cm_graph_writes(const cm_graph *graph, int input) {
    return cm_program_writes(graph->program, input);
}

bool cm_graph_has_effects(const cm_graph *graph) {
    return cm_program_has_effects(graph->program);
}

static cm_view output_of(const cm_graph *graph, int output, const cm_binding *bindings) {
    cm_view view = graph->outputs[output].view;
    int parameter = graph->outputs[output].parameter;
    if (parameter >= 0) {
        view.buffer = bindings[parameter].buffer;
        view.offset += bindings[parameter].offset / cm_dtypes[view.dtype].size;
    }
    cm_buffer_retain(view.buffer);
    return view;
}

cm_status cm_graph_run(const cm_graph *graph, const cm_view *const *inputs,
                       const cm_run_options *options, cm_view *out_views, bool *out_ran) {
    const cm_program *program = graph->program;
    int parameters = cm_program_parameter_count(program);
    cm_binding *bindings = cm_calloc((size_t)parameters + 1, sizeof *bindings);
    if (!bindings) return cm_no_host_memory();
    for (int i = 0; i < graph->input_count; i++)
        bindings[i] =
            (cm_binding){inputs[i]->buffer, cm_view_byte_offset(inputs[i]) & -CM_BINDING_ALIGNMENT};
    *out_ran = !cm_program_is_aliased(program, bindings);

    cm_status status = CM_OK;
    if (*out_ran) {
        for (int i = graph->input_count; i < parameters && status == CM_OK; i++)
            status = cm_buffer_create_like(cm_program_parameter(program, i), &bindings[i].buffer);
        if (status == CM_OK) status = cm_program_run(program, bindings, options);
        for (int i = 0; i < graph->output_count && status == CM_OK; i++)
            out_views[i] = output_of(graph, i, bindings);
    }
    for (int i = graph->input_count; i < parameters; i++) cm_buffer_release(bindings[i].buffer);
    cm_free(bindings);
    return status;
}

void cm_graph_destroy(cm_graph *graph) {
    if (!graph) return;
    cm_program_destroy(graph->program);
    for (int i = 0; i < graph->output_count; i++) cm_buffer_release(graph->outputs[i].view.buffer);
    cm_free(graph->outputs);
    cm_free(graph);
}
