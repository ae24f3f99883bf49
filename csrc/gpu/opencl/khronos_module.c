// Writing the kernel-model SPIR-V that shaders/opencl/khronos.cl calls. It has only the functions
// that one kernel needs, since a driver may lack some layouts.
#include <stdio.h>
#include <string.h>

#include "gpu/opencl/khronos.h"

enum { USE_A, USE_B, USE_ACCUMULATOR, USES };
enum { VERSION_1_3 = 0x10300, LONGEST = CM_LONGEST_SIDE * CM_LONGEST_SIDE / CM_SMALLEST_SUBGROUP };
// The ids that every module has. An array is a pointer to words. NUMBERS + i is the constant i.
enum { VOID_TYPE = 1, UINT_TYPE, USHORT_TYPE, HALF_TYPE, FLOAT_TYPE, ARRAY_TYPE, NUMBERS };

typedef struct {
    uint32_t type, pointer, element, element_pointer, zero;
    uint32_t length;   // the elements that a thread holds
    uint32_t variable; // in the current function
} matrix;

typedef struct {
    cm_text exports, types, code; // in the module's order
    uint32_t next_id;
    matrix matrices[USES];
    bool has_move[2][2][2][USES], has_multiply_add;
} writer;

// ---- Instructions ----

#define COUNT(...) (sizeof((uint32_t[]){__VA_ARGS__}) / 4)
#define WORDS(out, ...)                                                                            \
    cm_text_append(out, (char *)(uint32_t[]){__VA_ARGS__}, 4 * COUNT(__VA_ARGS__))
#define HEAD(name, operands) ((uint32_t)(1 + (operands)) << SpvWordCountShift | SpvOp##name)
#define PUT(out, name, ...) WORDS(out, HEAD(name, COUNT(__VA_ARGS__)), __VA_ARGS__)
// These two give the result's id.
#define TYPE(own, name, ...)                                                                       \
    (PUT(&(own)->types, name, (own)->next_id, __VA_ARGS__), (own)->next_id++)
#define VALUE(own, name, type, ...)                                                                \
    (PUT(&(own)->code, name, type, (own)->next_id, __VA_ARGS__), (own)->next_id++)

static void put_string(cm_text *out, const char *text) {
    cm_text_append(out, text, strlen(text));
    cm_text_append(out, "\0\0\0", 4 - strlen(text) % 4);
}

// ---- Functions ----

// Replaces the types of its three parameters with their ids.
static void begin_function(writer *own, const char *name, uint32_t parameters[3]) {
    uint32_t type = TYPE(own, TypeFunction, VOID_TYPE, parameters[0], parameters[1], parameters[2]);
    uint32_t function = VALUE(own, Function, VOID_TYPE, SpvFunctionControlInlineMask, type);
    WORDS(&own->exports, HEAD(Decorate, 4 + strlen(name) / 4), function,
          SpvDecorationLinkageAttributes);
    put_string(&own->exports, name);
    WORDS(&own->exports, SpvLinkageTypeExport);
    for (int i = 0; i < 3; i++) {
        PUT(&own->code, FunctionParameter, parameters[i], own->next_id);
        parameters[i] = own->next_id++;
    }
    PUT(&own->code, Label, own->next_id);
    own->next_id++;
    for (matrix *m = own->matrices; m < own->matrices + USES; m++)
        if (m->type) m->variable = VALUE(own, Variable, m->pointer, SpvStorageClassFunction);
}

// Through a variable, because Intel's compiler crashes on OpCompositeInsert or OpCompositeExtract.
static uint32_t element_at(writer *own, const matrix *m, uint32_t index) {
    return VALUE(own, AccessChain, m->element_pointer, m->variable, NUMBERS + index);
}

// Halves cross in pairs, packed by integer arithmetic, for which that compiler spills the least.
static uint32_t from_array(writer *own, const matrix *m, uint32_t array) {
    uint32_t zeros = VALUE(own, CompositeConstruct, m->type, m->zero);
    PUT(&own->code, Store, m->variable, zeros);
    uint32_t halves = m->element == HALF_TYPE;
    for (uint32_t i = 0; i < m->length; i++) {
        uint32_t word =
            VALUE(own, InBoundsPtrAccessChain, ARRAY_TYPE, array, NUMBERS + (i >> halves));
        uint32_t bits = VALUE(own, Load, UINT_TYPE, word);
        if (i & halves) bits = VALUE(own, ShiftRightLogical, UINT_TYPE, bits, NUMBERS + 16);
        if (halves) bits = VALUE(own, UConvert, USHORT_TYPE, bits);
        uint32_t place = element_at(own, m, i), element = VALUE(own, Bitcast, m->element, bits);
        PUT(&own->code, Store, place, element);
    }
    return VALUE(own, Load, m->type, m->variable);
}

static uint32_t bits_at(writer *own, const matrix *m, uint32_t index) {
    uint32_t place = element_at(own, m, index), element = VALUE(own, Load, m->element, place);
    if (m->element == FLOAT_TYPE) return VALUE(own, Bitcast, UINT_TYPE, element);
    uint32_t bits = VALUE(own, Bitcast, USHORT_TYPE, element);
    return VALUE(own, UConvert, UINT_TYPE, bits);
}

static void to_array(writer *own, const matrix *m, uint32_t array, uint32_t value) {
    PUT(&own->code, Store, m->variable, value);
    uint32_t halves = m->element == HALF_TYPE;
    for (uint32_t i = 0; i < m->length >> halves; i++) {
        uint32_t bits = bits_at(own, m, i << halves);
        if (halves) {
            uint32_t high = bits_at(own, m, 2 * i + 1);
            high = VALUE(own, ShiftLeftLogical, UINT_TYPE, high, NUMBERS + 16);
            bits = VALUE(own, BitwiseOr, UINT_TYPE, bits, high);
        }
        uint32_t word = VALUE(own, InBoundsPtrAccessChain, ARRAY_TYPE, array, NUMBERS + i);
        PUT(&own->code, Store, word, bits);
    }
}

// `at` is the kernel's load or store. The function takes the array, the address and the stride.
static void add_move(writer *own, const cm_module *kernel, cm_instruction at) {
    bool stores = cm_opcode(at) == SpvOpCooperativeMatrixStoreKHR;
    bool is_local = cm_type_of(kernel, at[stores ? 1 : 3])[2] == SpvStorageClassWorkgroup;
    uint32_t layout = cm_constant(kernel, at[stores ? 3 : 4]);
    uint32_t use = cm_constant(kernel, cm_type_of(kernel, at[2])[6]);
    if (own->has_move[stores][is_local][layout][use]) return;
    own->has_move[stores][is_local][layout][use] = true;

    const matrix *m = &own->matrices[use];
    char name[48];
    snprintf(name, sizeof name, "%s_%s_%u_%u", stores ? "store" : "load",
             is_local ? "local" : "global", layout, use);
    SpvStorageClass space = is_local ? SpvStorageClassWorkgroup : SpvStorageClassCrossWorkgroup;
    uint32_t given[] = {ARRAY_TYPE, TYPE(own, TypePointer, space, m->element), UINT_TYPE};
    begin_function(own, name, given);
    if (stores) {
        uint32_t value = from_array(own, m, given[0]);
        PUT(&own->code, CooperativeMatrixStoreKHR, given[1], value, NUMBERS + layout, given[2]);
    } else {
        to_array(
            own, m, given[0],
            VALUE(own, CooperativeMatrixLoadKHR, m->type, given[1], NUMBERS + layout, given[2]));
    }
    WORDS(&own->code, HEAD(Return, 0), HEAD(FunctionEnd, 0));
}

static void add_multiply_add(writer *own) {
    if (own->has_multiply_add) return;
    own->has_multiply_add = true;
    const matrix *all = own->matrices;
    uint32_t arrays[USES] = {ARRAY_TYPE, ARRAY_TYPE, ARRAY_TYPE}, values[USES];
    begin_function(own, "multiply_add", arrays);
    for (int i = 0; i < USES; i++) values[i] = from_array(own, &all[i], arrays[i]);
    to_array(own, &all[USE_ACCUMULATOR], arrays[USE_ACCUMULATOR],
             VALUE(own, CooperativeMatrixMulAddKHR, all[USE_ACCUMULATOR].type, values[USE_A],
                   values[USE_B], values[USE_ACCUMULATOR]));
    WORDS(&own->code, HEAD(Return, 0), HEAD(FunctionEnd, 0));
}

// ---- The module ----

static void add_matrix(writer *own, const cm_module *kernel, cm_instruction type) {
    uint32_t use = cm_constant(kernel, type[6]);
    uint32_t rows = cm_constant(kernel, type[4]), columns = cm_constant(kernel, type[5]);
    matrix *m = &own->matrices[use];
    m->length = cm_item_count(kernel, type);
    m->element = use == USE_ACCUMULATOR ? FLOAT_TYPE : HALF_TYPE;
    m->element_pointer = TYPE(own, TypePointer, SpvStorageClassFunction, m->element);
    m->type = TYPE(own, TypeCooperativeMatrixKHR, m->element, NUMBERS + SpvScopeSubgroup,
                   NUMBERS + rows, NUMBERS + columns, NUMBERS + use);
    m->pointer = TYPE(own, TypePointer, SpvStorageClassFunction, m->type);
    m->zero = own->next_id++;
    PUT(&own->types, Constant, m->element, m->zero, 0);
}

static void put_header(const writer *own, cm_text *out) {
    static const char extension[] = "SPV_KHR_cooperative_matrix";
    static const SpvCapability capabilities[] = {
        SpvCapabilityAddresses, SpvCapabilityKernel,  SpvCapabilityLinkage,
        SpvCapabilityInt16,     SpvCapabilityFloat16, SpvCapabilityCooperativeMatrixKHR};
    WORDS(out, SpvMagicNumber, VERSION_1_3, 0, own->next_id, 0);
    for (int i = 0; i < CM_COUNT(capabilities); i++) PUT(out, Capability, capabilities[i]);
    WORDS(out, HEAD(Extension, 1 + strlen(extension) / 4));
    put_string(out, extension);
    PUT(out, MemoryModel, SpvAddressingModelPhysical64, SpvMemoryModelOpenCL);
}

void cm_khronos_write(const cm_launch *launch, const uint32_t *words, size_t count,
                      cm_text *out_spirv) {
    cm_module kernel = {.subgroup_size = (uint32_t)launch->device->info.subgroup_size};
    out_spirv->status = cm_module_index(&kernel, words, count);
    if (out_spirv->status != CM_OK) return;
    writer own = {.next_id = NUMBERS + LONGEST + 1};
    PUT(&own.types, TypeVoid, VOID_TYPE);
    PUT(&own.types, TypeInt, UINT_TYPE, 32, 0);
    PUT(&own.types, TypeInt, USHORT_TYPE, 16, 0);
    PUT(&own.types, TypeFloat, HALF_TYPE, 16);
    PUT(&own.types, TypeFloat, FLOAT_TYPE, 32);
    PUT(&own.types, TypePointer, ARRAY_TYPE, SpvStorageClassFunction, UINT_TYPE);
    for (uint32_t i = 0; i <= LONGEST; i++) PUT(&own.types, Constant, UINT_TYPE, NUMBERS + i, i);
    CM_EACH_INSTRUCTION(at, &kernel) {
        switch (cm_opcode(at)) {
        case SpvOpTypeCooperativeMatrixKHR: add_matrix(&own, &kernel, at); break;
        case SpvOpCooperativeMatrixLoadKHR:
        case SpvOpCooperativeMatrixStoreKHR: add_move(&own, &kernel, at); break;
        case SpvOpCooperativeMatrixMulAddKHR: add_multiply_add(&own); break;
        default: break;
        }
    }
    cm_free(kernel.ids);

    put_header(&own, out_spirv);
    const cm_text sections[] = {own.exports, own.types, own.code};
    for (int i = 0; i < CM_COUNT(sections); i++) {
        if (sections[i].status != CM_OK) out_spirv->status = sections[i].status;
        if (sections[i].text) cm_text_append(out_spirv, sections[i].text, sections[i].size);
        cm_free(sections[i].text);
    }
}
