// A module of glslang's SPIR-V, and the OpenCL C that is being written for it. No call needs the
// lock.
//
// Every id keeps its number: type 5 is `t5`, and value 6 is `v6`. Integers are unsigned. A struct
// has members `m0`, `m1`..., and every other composite is a struct of one array, `e`, so C's layout
// is that of std430. A pointer into a buffer is a number. Any other pointer is never stored:
// where it is used, the place that it points to is written out.
#pragma once

#define SPV_ENABLE_UTILITY_CODE
#include <spirv/unified1/spirv.h>

#include "gpu/internal.h"

typedef const uint32_t *cm_instruction;

static inline SpvOp cm_opcode(cm_instruction instruction) {
    return (SpvOp)(*instruction & SpvOpCodeMask);
}

static inline uint32_t cm_word_count(cm_instruction instruction) {
    return *instruction >> SpvWordCountShift;
}

typedef struct {
    cm_instruction definition;
    uint32_t type;
    const char *name, *built_in; // may be NULL
    bool is_precise, is_read_only;
    bool is_by_value; // a parameter that SPIR-V passes as a pointer, and OpenCL C as what it points
                      // to
    int calls;        // of a function
} cm_id;

// `status` stays once it is not CM_OK, so only the end need look at it.
typedef struct {
    char *text;
    size_t size, capacity;
    cm_status status;
} cm_text;

void cm_text_append(cm_text *out, const char *text, size_t size);

typedef struct {
    cm_instruction start, end;
    cm_id *ids;
    const char *prelude; // which has the operations' macros
    uint32_t subgroup_size;
    bool is_users;        // whose indices must not reach the rest of the stack
    double private_bytes; // of the variables declared so far
    cm_text out;
} cm_module;

// Fills in the first three members. The caller frees `ids`.
cm_status cm_module_index(cm_module *module, const uint32_t *words, size_t count);

#define CM_EACH_INSTRUCTION(at, module)                                                            \
    for (cm_instruction at = (module)->start; (at) < (module)->end; (at) += cm_word_count(at))

static inline cm_instruction cm_definition(const cm_module *module, uint32_t id) {
    return module->ids[id].definition;
}

static inline cm_instruction cm_type_of(const cm_module *module, uint32_t value) {
    return cm_definition(module, module->ids[value].type);
}

static inline uint32_t cm_constant(const cm_module *module, uint32_t id) {
    return cm_definition(module, id)[3];
}

static inline bool cm_is_global(cm_instruction instruction) {
    return cm_opcode(instruction) == SpvOpVariable && instruction[3] != SpvStorageClassFunction;
}

// Whether it is a pointer that is written out as a place.
bool cm_is_place(const cm_module *module, uint32_t value);

// ---- Types ----

// The items of a composite, as far as one thread holds them, or 0.
uint32_t cm_item_count(const cm_module *module, cm_instruction type);
cm_instruction cm_item_type(const cm_module *module, cm_instruction type, uint32_t index);
// The innermost item of anything but a struct.
cm_instruction cm_scalar_type(const cm_module *module, cm_instruction type);
// In bytes, without padding. Arrays of arrays could overflow an integer.
double cm_size_of(const cm_module *module, cm_instruction type);
// Such as "u32", as shaders/opencl/prelude.cl has them.
const char *cm_scalar_name(cm_instruction type);

// ---- Text ----

// As printf, with these, of which all but the first take a uint32_t:
//   $s a string        $u a number        $t a type
//   $v a value         $l the same, as an lvalue
//   $p the place that a pointer points to        $a that place's address space
void cm_emit(cm_module *module, const char *format, ...);
// The suffix that selects one item, whose type it returns.
cm_instruction cm_emit_item(cm_module *module, cm_instruction type, uint32_t index);
// Nothing, unless the instruction defines a composite type.
void cm_emit_typedef(cm_module *module, cm_instruction type);

// Whether the prelude has this macro, of any form.
bool cm_has_macro(const cm_module *module, const char *prefix, const char *name);
// Fails the translation, for want of this instruction.
void cm_lacks(cm_module *module, const char *name);

// ---- instructions.c ----

// One that is neither control flow nor a declaration.
void cm_emit_instruction(cm_module *module, cm_instruction instruction);
// A function whose name starts with "native_" gives way to the macro of that name, if there is one.
bool cm_emit_native_call(cm_module *module, cm_instruction call);

// ---- translate.c ----

// A program with one kernel, "run", for the caller to free. An instruction that it lacks is
// CM_COMPILE_FAILED.
cm_status cm_translate(const cm_launch *launch, const char *prelude, const uint32_t *words,
                       size_t count, char **out_text);
