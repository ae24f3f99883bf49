// Looking up a module's ids, and writing its types, constants and pointers.
#include "gpu/opencl/module.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { ID_BOUND = 3, HEADER_WORDS = 5 };

// The header has only inline definitions.
extern inline void SpvHasResultAndType(SpvOp opcode, bool *hasResult, bool *hasResultType);
extern inline const char *SpvOpToString(SpvOp value);
extern inline const char *SpvBuiltInToString(SpvBuiltIn value);

static void decorate(cm_id *id, SpvDecoration decoration, const uint32_t *operands) {
    id->is_precise |= decoration == SpvDecorationNoContraction;
    id->is_read_only |= decoration == SpvDecorationNonWritable;
    if (decoration == SpvDecorationBuiltIn) id->built_in = SpvBuiltInToString(*operands);
}

cm_status cm_module_index(cm_module *module, const uint32_t *words, size_t count) {
    module->start = words + HEADER_WORDS;
    module->end = words + count;
    cm_id *ids = module->ids = cm_calloc(words[ID_BOUND], sizeof *ids);
    if (!ids) return cm_no_host_memory();
    CM_EACH_INSTRUCTION(at, module) {
        SpvOp opcode = cm_opcode(at);
        bool has_result, has_type;
        SpvHasResultAndType(opcode, &has_result, &has_type);
        if (has_result) ids[at[1 + has_type]].definition = at;
        if (has_type) ids[at[2]].type = at[1];
        if (opcode == SpvOpName) ids[at[1]].name = (const char *)&at[2];
        if (opcode == SpvOpFunctionCall) ids[at[3]].calls++;
        if (opcode == SpvOpDecorate) decorate(&ids[at[1]], at[2], &at[3]);
        if (opcode == SpvOpMemberDecorate) decorate(&ids[at[1]], at[3], &at[4]);
    }
    return CM_OK;
}

void cm_text_append(cm_text *out, const char *text, size_t size) {
    if (out->status != CM_OK) return;
    if (out->size + size >= out->capacity) {
        out->capacity = 2 * (out->size + size) + 1;
        char *grown = cm_realloc(out->text, out->capacity);
        if (!grown) {
            out->status = cm_no_host_memory();
            return;
        }
        out->text = grown;
    }
    memcpy(out->text + out->size, text, size);
    out->text[out->size += size] = '\0';
}

bool cm_has_macro(const cm_module *module, const char *prefix, const char *name) {
    char text[128];
    snprintf(text, sizeof text, "#define %s%s", prefix, name);
    size_t length = strlen(text);
    const char *found = strstr(module->prelude, text);
    while (found && found[length] != '(' && found[length] != ' ') found = strstr(found + 1, text);
    return found;
}

void cm_lacks(cm_module *module, const char *name) {
    if (module->out.status == CM_OK)
        module->out.status = cm_fail(CM_COMPILE_FAILED, "%s has no translation to OpenCL", name);
}

bool cm_is_place(const cm_module *module, uint32_t value) {
    cm_instruction type = cm_type_of(module, value);
    return cm_opcode(cm_definition(module, value)) == SpvOpAccessChain ||
           (cm_opcode(type) == SpvOpTypePointer && type[2] != SpvStorageClassPhysicalStorageBuffer);
}

// ---- Types ----

uint32_t cm_item_count(const cm_module *module, cm_instruction type) {
    switch (cm_opcode(type)) {
    case SpvOpTypeVector:
    case SpvOpTypeMatrix: return type[3];
    case SpvOpTypeArray: return cm_constant(module, type[3]);
    case SpvOpTypeRuntimeArray: return 1;
    case SpvOpTypeStruct: return cm_word_count(type) - 2;
    case SpvOpTypeCooperativeMatrixKHR:
        return cm_constant(module, type[4]) * cm_constant(module, type[5]) / module->subgroup_size;
    default: return 0;
    }
}

cm_instruction cm_item_type(const cm_module *module, cm_instruction type, uint32_t index) {
    return cm_definition(module, type[cm_opcode(type) == SpvOpTypeStruct ? 2 + index : 2]);
}

cm_instruction cm_scalar_type(const cm_module *module, cm_instruction type) {
    while (cm_item_count(module, type) > 0) type = cm_item_type(module, type, 0);
    return type;
}

const char *cm_scalar_name(cm_instruction type) {
    static const char *const integers[] = {"u8", "u16", "u32", "u64"};
    static const char *const floats[] = {"f8", "f16", "f32", "f64"};
    switch (cm_opcode(type)) {
    case SpvOpTypeBool: return "bool";
    case SpvOpTypeInt: return integers[__builtin_ctz(type[2] / 8)];
    case SpvOpTypeFloat:
        return cm_word_count(type) > 3 ? "bf16" : floats[__builtin_ctz(type[2] / 8)];
    case SpvOpTypePointer: return "u64";
    default: return "void";
    }
}

// NOLINTBEGIN(misc-no-recursion): no deeper than types and access chains nest

double cm_size_of(const cm_module *module, cm_instruction type) {
    SpvOp opcode = cm_opcode(type);
    uint32_t count = cm_item_count(module, type);
    if (count == 0) return opcode == SpvOpTypeInt || opcode == SpvOpTypeFloat ? type[2] / 8.0 : 4;
    if (opcode != SpvOpTypeStruct) return count * cm_size_of(module, cm_item_type(module, type, 0));
    double size = 0;
    for (uint32_t i = 0; i < count; i++) size += cm_size_of(module, cm_item_type(module, type, i));
    return size;
}

void cm_emit_typedef(cm_module *module, cm_instruction type) {
    SpvOp opcode = cm_opcode(type);
    uint32_t count = cm_item_count(module, type);
    if (opcode == SpvOpTypeStruct) {
        cm_emit(module, "typedef struct {");
        for (uint32_t i = 0; i < count; i++) cm_emit(module, " $t m$u;", type[2 + i], i);
        cm_emit(module, " } t$u;\n", type[1]);
    } else if (count > 0) {
        const char *kind = opcode == SpvOpTypeCooperativeMatrixKHR   ? "FRAGMENT"
                           : opcode == SpvOpTypeVector && count != 3 ? "VECTOR"
                                                                     : "ARRAY";
        cm_emit(module, "typedef $s($t, $u) t$u;\n", kind, type[2], count, type[1]);
    }
}

cm_instruction cm_emit_item(cm_module *module, cm_instruction type, uint32_t index) {
    cm_emit(module, cm_opcode(type) == SpvOpTypeStruct ? ".m$u" : ".e[$u]", index);
    return cm_item_type(module, type, index);
}

// ---- Values ----

// Exactly, and whatever the locale's decimal point is.
static void emit_float(cm_module *module, double value, const char *suffix) {
    char text[48];
    int exponent = 0;
    uint64_t digits = isfinite(value) ? (uint64_t)ldexp(frexp(fabs(value), &exponent), 53) : 0;
    snprintf(text, sizeof text, "0x%" PRIx64 "p%d%s", digits, exponent - 53, suffix);
    const char *magnitude = isnan(value) ? "NAN" : isinf(value) ? "INFINITY" : text;
    cm_emit(module, signbit(value) ? "-$s" : "$s", magnitude);
}

static void emit_number(cm_module *module, cm_instruction type, const uint32_t *words) {
    union {
        uint64_t bits;
        float single;
        double twice;
    } number = {words[0] | (type[2] == 64 ? (uint64_t)words[1] << 32 : 0)};
    bool is_float = cm_opcode(type) == SpvOpTypeFloat;
    if (is_float && type[2] >= 32) {
        emit_float(module, type[2] == 32 ? number.single : number.twice, type[2] == 32 ? "f" : "");
        return;
    }
    char text[32];
    snprintf(text, sizeof text, "%" PRIu64 "u", number.bits & UINT64_MAX >> (64 - type[2]));
    cm_emit(module, "$s", text);
}

// What goes between the braces of a constant's initialiser.
static void emit_constant(cm_module *module, uint32_t id) {
    cm_instruction value = cm_definition(module, id), type = cm_type_of(module, id);
    if (cm_opcode(value) == SpvOpConstant) {
        emit_number(module, type, &value[3]);
    } else if (cm_opcode(value) == SpvOpConstantComposite) {
        bool is_struct = cm_opcode(type) == SpvOpTypeStruct;
        cm_emit(module, is_struct ? "" : "{");
        for (uint32_t i = 0; i < cm_item_count(module, type); i++) {
            // A cooperative matrix has one value for all its elements.
            uint32_t item = value[CM_MIN(3 + i, cm_word_count(value) - 1)];
            bool nests = cm_item_count(module, cm_type_of(module, item)) > 0;
            cm_emit(module, nests ? "{" : "");
            emit_constant(module, item);
            cm_emit(module, nests ? "}," : ",");
        }
        cm_emit(module, is_struct ? "" : "}");
    } else {
        cm_emit(module, "$u", cm_opcode(value) == SpvOpConstantTrue);
    }
}

static const char *address_space(const cm_module *module, uint32_t pointer) {
    SpvStorageClass storage = cm_type_of(module, pointer)[2];
    return storage == SpvStorageClassPhysicalStorageBuffer ? "global"
           : storage == SpvStorageClassWorkgroup           ? "local"
                                                           : "private";
}

static void emit_access_chain(cm_module *module, cm_instruction chain) {
    cm_emit(module, "$p", chain[3]);
    cm_instruction type = cm_definition(module, cm_type_of(module, chain[3])[3]);
    for (uint32_t i = 4; i < cm_word_count(chain); i++) {
        if (cm_opcode(type) == SpvOpTypeStruct) {
            type = cm_emit_item(module, type, cm_constant(module, chain[i]));
            continue;
        }
        if (module->is_users && cm_opcode(type) != SpvOpTypeRuntimeArray)
            cm_emit(module, ".e[min((u32)$v, $uu)]", chain[i], cm_item_count(module, type) - 1);
        else
            cm_emit(module, ".e[SIGNED($v)]", chain[i]);
        type = cm_item_type(module, type, 0);
    }
}

static void emit_place(cm_module *module, uint32_t pointer) {
    cm_instruction at = cm_definition(module, pointer), type = cm_type_of(module, pointer);
    if (cm_opcode(at) == SpvOpAccessChain)
        emit_access_chain(module, at);
    else if (type[2] == SpvStorageClassPhysicalStorageBuffer)
        cm_emit(module, "(*(global $t *)$v)", type[3], pointer);
    else if ((cm_opcode(at) == SpvOpVariable && !cm_is_global(at)) ||
             module->ids[pointer].is_by_value)
        cm_emit(module, "v$u", pointer);
    else
        cm_emit(module, "(*v$u)", pointer);
}

static void emit_value(cm_module *module, uint32_t id, bool as_lvalue) {
    cm_instruction type = cm_type_of(module, id);
    switch (cm_opcode(cm_definition(module, id))) {
    case SpvOpConstant:
    case SpvOpConstantTrue:
    case SpvOpConstantFalse:
    case SpvOpConstantComposite:
    case SpvOpConstantNull:
    case SpvOpUndef: {
        bool is_struct =
            cm_item_count(module, type) > 0 || (cm_opcode(type) == SpvOpTypeFloat && type[2] == 16);
        cm_emit(module, as_lvalue || is_struct ? "(($t){" : "(($t)", type[1]);
        emit_constant(module, id);
        cm_emit(module, as_lvalue || is_struct ? "})" : ")");
        break;
    }
    default: cm_emit(module, cm_is_place(module, id) ? "$p" : "v$u", id);
    }
}

static void emit_field(cm_module *module, char kind, uint32_t id) {
    if (kind == 'u') {
        char digits[12];
        cm_text_append(&module->out, digits,
                       (size_t)snprintf(digits, sizeof digits, "%" PRIu32, id));
    } else if (kind == 't' && cm_item_count(module, cm_definition(module, id)) > 0) {
        cm_emit(module, "t$u", id);
    } else if (kind == 't') {
        cm_emit(module, "$s", cm_scalar_name(cm_definition(module, id)));
    } else if (kind == 'a') {
        cm_emit(module, "$s", address_space(module, id));
    } else if (kind == 'p') {
        emit_place(module, id);
    } else {
        emit_value(module, id, kind == 'l');
    }
}

void cm_emit(cm_module *module, const char *format, ...) {
    if (module->out.status != CM_OK) return;
    va_list args;
    va_start(args, format);
    for (const char *field; (field = strchr(format, '$')); format = field + 2) {
        cm_text_append(&module->out, format, (size_t)(field - format));
        if (field[1] == 's') {
            const char *text = va_arg(args, const char *);
            cm_text_append(&module->out, text, strlen(text));
        } else {
            emit_field(module, field[1], va_arg(args, uint32_t));
        }
    }
    cm_text_append(&module->out, format, strlen(format));
    va_end(args);
}

// NOLINTEND(misc-no-recursion)
