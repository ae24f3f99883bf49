// From a module of SPIR-V to a program of OpenCL C: its declarations, functions and control flow.
//
// OpenCL C has no variables at file scope, so the kernel declares them, and every function takes
// pointers to all of them. Once the functions are inlined, nothing is left of that.
//
// NVIDIA's compiler inlines everything before it optimises, innermost calls first, and its time
// follows the amount of code that this copies. So a function with one call is written out in its
// place, and scalars are passed by value, which lets the inliner drop the branches on constants.
#include <string.h>

#include "gpu/opencl/module.h"

enum { DEEPEST_LOOP = 64, MOST_PRIVATE_BYTES = 1 << 21 };

// A function's body. Its blocks become labels. Only a loop is written as one, since
// its pragma needs that.
typedef struct {
    cm_module *module;
    uint32_t block;
    cm_instruction head; // of the innermost function, which may be written out in another
    uint32_t result;     // the value that then takes its result
    int depth;
    struct {
        uint32_t header, merge;
    } loops[DEEPEST_LOOP];
} body;

static cm_instruction next(cm_instruction at) {
    return at + cm_word_count(at);
}

#define EACH_IN_FUNCTION(at, head)                                                                 \
    for (cm_instruction at = next(head); cm_opcode(at) != SpvOpFunctionEnd; (at) = next(at))
#define EACH_PARAMETER(at, head)                                                                   \
    for (cm_instruction at = next(head); cm_opcode(at) == SpvOpFunctionParameter; (at) = next(at))

static bool is_void(const cm_module *module, uint32_t type) {
    return cm_opcode(cm_definition(module, type)) == SpvOpTypeVoid;
}

// ---- Control flow ----

static void emit_jump(const body *own, uint32_t target) {
    cm_module *module = own->module;
    cm_emit(module, "{ ");
    for (cm_instruction at = next(cm_definition(module, target)); cm_opcode(at) == SpvOpPhi;
         at = next(at))
        for (uint32_t i = 3; i < cm_word_count(at); i += 2)
            if (at[i + 1] == own->block) cm_emit(module, "v$u = $v; ", at[2], at[i]);
    bool repeats = own->depth > 0 && own->loops[own->depth - 1].header == target;
    cm_emit(module, repeats ? "continue; }\n" : "goto b$u; }\n", target);
}

static bool ends_header(SpvOp opcode) {
    return opcode == SpvOpLoopMerge || opcode == SpvOpLabel || opcode == SpvOpFunctionEnd;
}

static void begin_block(body *own, cm_instruction label) {
    cm_module *module = own->module;
    own->block = label[1];
    if (own->depth > 0 && own->loops[own->depth - 1].merge == own->block) {
        own->depth--;
        cm_emit(module, "}\n");
    }
    cm_emit(module, "b$u:;\n", own->block);
    cm_instruction merge = next(label);
    while (!ends_header(cm_opcode(merge))) merge = next(merge);
    // Deeper loops are left as jumps.
    if (cm_opcode(merge) != SpvOpLoopMerge || own->depth == DEEPEST_LOOP) return;
    own->loops[own->depth].header = own->block;
    own->loops[own->depth++].merge = merge[1];
    if (merge[3] & SpvLoopControlUnrollMask) cm_emit(module, "#pragma unroll\n");
    if (merge[3] & SpvLoopControlDontUnrollMask) cm_emit(module, "#pragma unroll 1\n");
    cm_emit(module, "for (;;) {\n");
}

static void emit_switch(const body *own, cm_instruction at) {
    uint32_t words = cm_type_of(own->module, at[1])[2] == 64 ? 2 : 1;
    for (uint32_t i = 3; i < cm_word_count(at); i += words + 1) {
        cm_emit(own->module, "if ($v == ($t)((u64)$uu << 32 | $uu)) ", at[1],
                own->module->ids[at[1]].type, words == 2 ? at[i + 1] : 0, at[i]);
        emit_jump(own, at[i + words]);
    }
    emit_jump(own, at[2]);
}

// ---- Functions ----

// A compiler may make anything of a program that reads an unset variable, so all start as zeros,
// but those of coopml's whose names promise that they are written first.
static void declare_variable(cm_module *module, cm_instruction variable) {
    uint32_t type = cm_type_of(module, variable[2])[3];
    module->private_bytes += cm_size_of(module, cm_definition(module, type));
    cm_emit(module, cm_is_global(variable) ? "$t g$u" : "$t v$u", type, variable[2]);
    const char *name = module->ids[variable[2]].name ?: "";
    if (cm_word_count(variable) > 4)
        cm_emit(module, " = $v;\n", variable[4]);
    else
        cm_emit(module, strstr(name, "scratch_") == name ? ";\n" : " = {0};\n");
}

static void declare_result(cm_module *module, cm_instruction at) {
    SpvOp opcode = cm_opcode(at);
    bool has_result, has_type;
    SpvHasResultAndType(opcode, &has_result, &has_type);
    if (opcode == SpvOpVariable)
        declare_variable(module, at);
    else if (has_type && opcode != SpvOpFunctionParameter && opcode != SpvOpAccessChain &&
             !is_void(module, at[1]))
        cm_emit(module, "$t v$u;\n", at[1], at[2]);
}

// NVIDIA's compiler moves a composite into registers if a call passes or returns it, but may leave
// it on the stack if it is only assigned. So such a call stays one.
static bool is_written_out(const cm_module *module, cm_instruction head) {
    cm_instruction type = cm_definition(module, head[4]);
    for (uint32_t i = 2; i < cm_word_count(type); i++)
        if (cm_item_count(module, cm_definition(module, type[i])) > 0) return false;
    return module->ids[head[2]].calls <= 1;
}

static bool is_pointer(const cm_module *module, uint32_t parameter) {
    return cm_is_place(module, parameter) && !module->ids[parameter].is_by_value;
}

static void declare_parameter(cm_module *module, const char *separator, uint32_t id) {
    uint32_t type = cm_is_place(module, id) ? cm_type_of(module, id)[3] : module->ids[id].type;
    if (is_pointer(module, id))
        cm_emit(module, "$s$a $t *v$u", separator, id, type, id);
    else
        cm_emit(module, "$s$t v$u", separator, type, id);
}

static void emit_return(const body *own, cm_instruction at) {
    cm_module *module = own->module;
    bool has_value = cm_opcode(at) == SpvOpReturnValue;
    if (is_written_out(module, own->head)) {
        if (has_value) cm_emit(module, "v$u = $v;\n", own->result, at[1]);
        cm_emit(module, "goto b$u;\n", own->head[2]);
    } else if (has_value) {
        cm_emit(module, "return $v;\n", at[1]);
    } else {
        cm_emit(module, is_void(module, own->head[1]) ? "return;\n" : "return ($t){0};\n",
                own->head[1]);
    }
}

// NOLINTBEGIN(misc-no-recursion): no deeper than calls nest

static void emit_statement(body *own, cm_instruction at);

static void emit_body(body own) {
    EACH_IN_FUNCTION(at, own.head) declare_result(own.module, at);
    EACH_IN_FUNCTION(at, own.head) emit_statement(&own, at);
    if (is_written_out(own.module, own.head)) cm_emit(own.module, "b$u:;\n", own.head[2]);
}

static void emit_call(const body *own, cm_instruction call) {
    cm_module *module = own->module;
    if (cm_emit_native_call(module, call)) return;
    body callee = *own;
    callee.head = cm_definition(module, call[3]);
    callee.result = call[2];
    bool in_place = is_written_out(module, callee.head);
    if (!in_place && !is_void(module, call[1])) cm_emit(module, "v$u = ", call[2]);
    if (!in_place) cm_emit(module, "v$u(GLOBALS", call[3]);
    const uint32_t *argument = &call[4];
    EACH_PARAMETER(at, callee.head) {
        if (in_place) declare_parameter(module, "", at[2]);
        cm_emit(module, in_place ? " = $s$v;\n" : ", $s$v", is_pointer(module, at[2]) ? "&" : "",
                *argument++);
    }
    if (in_place)
        emit_body(callee);
    else
        cm_emit(module, ");\n");
}

static void emit_statement(body *own, cm_instruction at) {
    cm_module *module = own->module;
    switch (cm_opcode(at)) {
    case SpvOpFunctionParameter:
    case SpvOpVariable:
    case SpvOpPhi:
    case SpvOpLoopMerge:
    case SpvOpSelectionMerge: break;
    case SpvOpLabel: begin_block(own, at); break;
    case SpvOpBranch: emit_jump(own, at[1]); break;
    case SpvOpBranchConditional:
        cm_emit(module, "if ($v) ", at[1]);
        emit_jump(own, at[2]);
        emit_jump(own, at[3]);
        break;
    case SpvOpSwitch: emit_switch(own, at); break;
    case SpvOpReturnValue:
    case SpvOpReturn:
    case SpvOpUnreachable: emit_return(own, at); break;
    case SpvOpFunctionCall: emit_call(own, at); break;
    default: cm_emit_instruction(module, at);
    }
}

// NOLINTEND(misc-no-recursion)

// A literal that equals its id counts as another use, which is harmless.
static bool is_only_loaded(cm_instruction parameter) {
    EACH_IN_FUNCTION(at, parameter) {
        for (uint32_t i = 1; cm_opcode(at) != SpvOpLoad && i < cm_word_count(at); i++)
            if (at[i] == parameter[2]) return false;
    }
    return true;
}

// glslang gives each call copies of its arguments, so nothing else writes them meanwhile.
static void choose_passing(cm_module *module, cm_instruction parameter) {
    cm_instruction type = cm_type_of(module, parameter[2]);
    module->ids[parameter[2]].is_by_value =
        cm_opcode(type) == SpvOpTypePointer && type[2] == SpvStorageClassFunction &&
        cm_item_count(module, cm_definition(module, type[3])) == 0 && is_only_loaded(parameter);
}

static void emit_signature(cm_module *module, cm_instruction head) {
    cm_emit(module, "INLINE $t v$u(DECLARE_GLOBALS", head[1], head[2]);
    EACH_PARAMETER(at, head) declare_parameter(module, ", ", at[2]);
    cm_emit(module, ")");
}

static void emit_function(cm_module *module, cm_instruction head) {
    emit_signature(module, head);
    cm_emit(module, " {\n");
    emit_body((body){.module = module, .head = head});
    cm_emit(module, "}\n");
}

// ---- The program ----

static void declare_global(cm_module *module, cm_instruction at) {
    uint32_t id = at[2], type = cm_type_of(module, id)[3];
    const char *built_in = module->ids[id].built_in;
    if (at[3] == SpvStorageClassWorkgroup)
        cm_emit(module, "local $t g$u __attribute__((aligned(16)));\n", type, id);
    else if (at[3] == SpvStorageClassPushConstant)
        cm_emit(module, "$t g$u = AS($t, arguments);\n", type, id, type);
    else if (!built_in)
        declare_variable(module, at);
    else if (cm_has_macro(module, "BuiltIn", built_in))
        cm_emit(module, "$t g$u = BuiltIn$s;\n", type, id, built_in);
    else
        cm_lacks(module, built_in);
    cm_emit(module, "$a $t *v$u = &g$u;\n", id, type, id, id);
}

#define EACH_GLOBAL(at, module) CM_EACH_INSTRUCTION(at, module) if (cm_is_global(at))

static void emit_program(cm_module *module) {
    cm_emit(module, "#define GLOBALS context");
    EACH_GLOBAL(at, module) cm_emit(module, ", v$u", at[2]);
    cm_emit(module, "\n#define DECLARE_GLOBALS Context context");
    EACH_GLOBAL(at, module) declare_parameter(module, ", ", at[2]);
    cm_emit(module, "\n");
    uint32_t entry = 0;
    CM_EACH_INSTRUCTION(at, module) {
        SpvOp opcode = cm_opcode(at);
        cm_emit_typedef(module, at);
        if (opcode == SpvOpEntryPoint) entry = at[2];
        if (opcode == SpvOpSpecConstantOp) cm_lacks(module, SpvOpToString(opcode));
        if (opcode != SpvOpFunction) continue;
        EACH_PARAMETER(parameter, at) choose_passing(module, parameter);
        if (is_written_out(module, at)) continue;
        emit_signature(module, at);
        cm_emit(module, ";\n");
    }
    CM_EACH_INSTRUCTION(at, module) {
        if (cm_opcode(at) == SpvOpFunction && !is_written_out(module, at))
            emit_function(module, at);
    }
    cm_emit(module, "KERNEL {\nBEGIN_KERNEL\nDEFINE_CONTEXT;\n");
    EACH_GLOBAL(at, module) declare_global(module, at);
    emit_body((body){.module = module, .head = cm_definition(module, entry)});
    cm_emit(module, "END_KERNEL\n}\n");
}

cm_status cm_translate(const cm_launch *launch, const char *prelude, const uint32_t *words,
                       size_t count, char **out_text) {
    cm_module module = {.prelude = prelude,
                        .subgroup_size = (uint32_t)launch->device->info.subgroup_size,
                        .is_users = launch->source != NULL};
    CM_TRY(cm_module_index(&module, words, count));
    cm_emit(&module, "#define IS_USERS $u\n$s", (uint32_t)module.is_users, prelude);
    emit_program(&module);
    cm_free(module.ids);
    // More would overflow the stack of a CPU driver, and no GPU has room for as much.
    if (module.out.status == CM_OK && module.is_users && module.private_bytes > MOST_PRIVATE_BYTES)
        module.out.status = cm_fail(CM_COMPILE_FAILED,
                                    "a thread's own variables take more than %d MiB: pass large "
                                    "arrays as arguments",
                                    MOST_PRIVATE_BYTES >> 20);
    if (module.out.status != CM_OK) cm_free(module.out.text);
    *out_text = module.out.text;
    return module.out.status;
}
