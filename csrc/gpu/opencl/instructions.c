// Translating one instruction. Those that move data are written out here. All others become the
// macro of their own name, from shaders/opencl, which comes in these forms:
//   OpName(operands)                    an expression, for one component
//   Whole_OpName(T, result, operands)   a statement; T is the scalar type of the first operand
//   Pair_OpName(T, result, operands)    the same, if all are pairs of float16; it is optional
#include <spirv/unified1/GLSL.std.450.h>
#include <stdio.h>
#include <string.h>

#include "gpu/opencl/module.h"

// clang-format off
#define N(name) [GLSLstd450##name] = #name
static const char *const glsl_names[GLSLstd450Count] = {
    N(Round), N(RoundEven), N(Trunc), N(FAbs), N(SAbs), N(FSign), N(SSign), N(Floor), N(Ceil),
    N(Fract), N(Radians), N(Degrees), N(Sin), N(Cos), N(Tan), N(Asin), N(Acos), N(Atan), N(Sinh),
    N(Cosh), N(Tanh), N(Asinh), N(Acosh), N(Atanh), N(Atan2), N(Pow), N(Exp), N(Log), N(Exp2),
    N(Log2), N(Sqrt), N(InverseSqrt), N(Determinant), N(MatrixInverse), N(Modf), N(ModfStruct),
    N(FMin), N(UMin), N(SMin), N(FMax), N(UMax), N(SMax), N(FClamp), N(UClamp), N(SClamp), N(FMix),
    N(Step), N(SmoothStep), N(Fma), N(Frexp), N(FrexpStruct), N(Ldexp), N(PackSnorm4x8),
    N(PackUnorm4x8), N(PackSnorm2x16), N(PackUnorm2x16), N(PackHalf2x16), N(PackDouble2x32),
    N(UnpackSnorm2x16), N(UnpackUnorm2x16), N(UnpackHalf2x16), N(UnpackSnorm4x8),
    N(UnpackUnorm4x8), N(UnpackDouble2x32), N(Length), N(Distance), N(Cross), N(Normalize),
    N(FaceForward), N(Reflect), N(Refract), N(FindILsb), N(FindSMsb), N(FindUMsb),
};
// clang-format on

typedef struct {
    const char *name;
    uint32_t result; // 0 for none
    const uint32_t *operands;
    uint32_t count;
} operation;

static bool is_float16(cm_instruction scalar) {
    return strcmp(cm_scalar_name(scalar), "f16") == 0;
}

// ---- Operations ----

// One component of a value, or a scalar itself. A matrix's are counted column by column.
static void emit_component(cm_module *module, uint32_t value, uint32_t index) {
    cm_instruction type = cm_type_of(module, value);
    cm_emit(module, "$v", value);
    if (cm_opcode(type) == SpvOpTypeMatrix) {
        uint32_t rows = cm_item_count(module, cm_item_type(module, type, 0));
        cm_emit(module, ".e[$u].e[$u]", index / rows, index % rows);
    } else if (cm_item_count(module, type) > 0) {
        cm_emit(module, ".e[$u]", index);
    }
}

static uint32_t count_components(const cm_module *module, cm_instruction type) {
    uint32_t count = 1;
    for (; cm_item_count(module, type) > 0; type = cm_item_type(module, type, 0))
        count *= cm_item_count(module, type);
    return count;
}

// Unless it only `moves` them, float16 values are computed with as floats.
static void emit_by_component(cm_module *module, operation op, bool moves) {
    static const char *const integer_names[] = {"char", "short", "int", "long"};
    cm_instruction type = cm_type_of(module, op.result), scalar = cm_scalar_type(module, type);
    for (uint32_t i = 0; i < count_components(module, type); i++) {
        emit_component(module, op.result, i);
        if (strstr(op.name, "OpConvertFTo"))
            cm_emit(module, " = TRUNCATED($s$s, ", strchr(op.name, 'U') ? "u" : "",
                    integer_names[__builtin_ctz(scalar[2] / 8)]);
        else
            cm_emit(module, is_float16(scalar) && !moves ? " = narrow(" : " = (");
        cm_emit(module, "$s(", op.name);
        for (uint32_t k = 0; k < op.count; k++) {
            cm_instruction given = cm_scalar_type(module, cm_type_of(module, op.operands[k]));
            bool widens = is_float16(given) && !moves;
            cm_emit(module, "$s$s", k > 0 ? ", " : "", widens ? "widen(" : "");
            emit_component(module, op.operands[k], i);
            cm_emit(module, widens ? ")" : "");
        }
        cm_emit(module, "));\n");
    }
}

static void emit_whole(cm_module *module, const char *prefix, operation op) {
    cm_instruction first = op.count > 0 ? cm_type_of(module, op.operands[0]) : NULL;
    cm_emit(module, "$s$s($s", prefix, op.name,
            first ? cm_scalar_name(cm_scalar_type(module, first)) : "void");
    if (op.result) cm_emit(module, ", v$u", op.result);
    for (uint32_t k = 0; k < op.count; k++) cm_emit(module, ", $l", op.operands[k]);
    cm_emit(module, ");\n");
}

static bool takes_float16_pairs(const cm_module *module, operation op) {
    cm_instruction type = cm_type_of(module, op.result);
    bool same = cm_item_count(module, type) == 2 && is_float16(cm_item_type(module, type, 0));
    for (uint32_t k = 0; k < op.count; k++) same &= cm_type_of(module, op.operands[k]) == type;
    return same;
}

static void emit_operation(cm_module *module, operation op) {
    if (op.result && takes_float16_pairs(module, op) && cm_has_macro(module, "Pair_", op.name))
        emit_whole(module, "Pair_", op);
    else if (cm_has_macro(module, "", op.name))
        emit_by_component(module, op, false);
    else if (cm_has_macro(module, "Whole_", op.name))
        emit_whole(module, "Whole_", op);
    else
        cm_lacks(module, op.name);
}

// Compilers would fuse `precise` operations too, so they may fuse none, and it is done here.
static bool emit_fused_sum(cm_module *module, cm_instruction sum) {
    for (int side = 0; side < 2 && !module->ids[sum[2]].is_precise; side++) {
        cm_instruction term = cm_definition(module, sum[3 + side]);
        if ((cm_opcode(term) != SpvOpFMul && cm_opcode(term) != SpvOpVectorTimesScalar) ||
            module->ids[term[2]].is_precise)
            continue;
        const uint32_t operands[] = {term[3], term[4], sum[4 - side]};
        emit_operation(module, (operation){"MultiplyAdd", sum[2], operands, 3});
        return true;
    }
    return false;
}

bool cm_emit_native_call(cm_module *module, cm_instruction call) {
    const char *mangled = module->ids[call[3]].name ?: "";
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(mangled, "("), mangled);
    if (strstr(name, "native_") != name || !cm_has_macro(module, "Whole_", name)) return false;
    uint32_t result = cm_opcode(cm_definition(module, call[1])) == SpvOpTypeVoid ? 0 : call[2];
    emit_whole(module, "Whole_", (operation){name, result, &call[4], cm_word_count(call) - 4});
    return true;
}

// ---- Moving data ----

static bool is_read_only(const cm_module *module, uint32_t pointer) {
    while (cm_opcode(cm_definition(module, pointer)) == SpvOpAccessChain)
        pointer = cm_definition(module, pointer)[3];
    return module->ids[cm_type_of(module, pointer)[3]].is_read_only;
}

// The type that moves such a value in one instruction, where its own might not, or NULL.
static const char *unit_of(const cm_module *module, uint32_t pointer, uint32_t value) {
    cm_instruction type = cm_type_of(module, value), scalar = cm_scalar_type(module, type);
    SpvStorageClass storage = cm_type_of(module, pointer)[2];
    if ((storage != SpvStorageClassPhysicalStorageBuffer && storage != SpvStorageClassWorkgroup) ||
        cm_opcode(scalar) == SpvOpTypeBool)
        return NULL;
    if (cm_opcode(type) == SpvOpTypeInt && type[2] <= 32) return cm_scalar_name(type);
    if (cm_opcode(type) != SpvOpTypeVector || scalar[2] != 32) return NULL;
    return type[3] == 4 ? "uint4" : type[3] == 2 ? "uint2" : NULL;
}

static void emit_load(cm_module *module, uint32_t result, uint32_t pointer) {
    const char *unit = unit_of(module, pointer, result);
    if (unit)
        cm_emit(module, "*($s *)&v$u = $s(($a $s *)&$p);\n", unit, result,
                is_read_only(module, pointer) ? "load_constant" : "*", pointer, unit, pointer);
    else
        cm_emit(module, "v$u = $p;\n", result, pointer);
}

static void emit_store(cm_module *module, uint32_t pointer, uint32_t value) {
    const char *unit = unit_of(module, pointer, value);
    if (unit)
        cm_emit(module, "*($a $s *)&$p = *($s *)&$l;\n", pointer, unit, pointer, unit, value);
    else
        cm_emit(module, "$p = $v;\n", pointer, value);
}

// The part of a value that the instruction's words from `first` on select.
static void emit_part(cm_module *module, uint32_t value, cm_instruction at, uint32_t first) {
    cm_instruction type = cm_type_of(module, value);
    cm_emit(module, "$v", value);
    for (uint32_t i = first; i < cm_word_count(at); i++) type = cm_emit_item(module, type, at[i]);
}

static void emit_construct(cm_module *module, cm_instruction at) {
    cm_instruction type = cm_definition(module, at[1]);
    // A vector may be made of vectors, and a cooperative matrix is made of one scalar.
    for (uint32_t i = 0, word = 3, used = 0; i < cm_item_count(module, type); i++) {
        cm_emit(module, "v$u", at[2]);
        cm_emit_item(module, type, i);
        cm_emit(module, " = $v", at[word]);
        cm_instruction given = cm_type_of(module, at[word]);
        uint32_t parts = cm_opcode(type) == SpvOpTypeVector ? cm_item_count(module, given) : 0;
        if (parts > 0) cm_emit_item(module, given, used);
        cm_emit(module, ";\n");
        if (++used >= parts && word + 1 < cm_word_count(at)) word++, used = 0;
    }
}

static void emit_shuffle(cm_module *module, cm_instruction at) {
    uint32_t first = cm_item_count(module, cm_type_of(module, at[3]));
    for (uint32_t i = 5; i < cm_word_count(at); i++)
        cm_emit(module, "v$u.e[$u] = $v.e[$u];\n", at[2], i - 5, at[at[i] < first ? 3 : 4],
                at[i] < first ? at[i] : at[i] - first);
}

static void emit_fragment_move(cm_module *module, const char *name, uint32_t fragment,
                               uint32_t pointer, uint32_t layout, uint32_t stride) {
    cm_emit(module, "$s_$a($l, ($a u8 *)&$p, $v * sizeof($p), $u, $u);\n", name, pointer, fragment,
            pointer, pointer, stride, pointer, cm_constant(module, layout),
            cm_constant(module, cm_type_of(module, fragment)[6]));
}

static const char *extended_name(const cm_module *module, cm_instruction at) {
    const char *set = (const char *)&cm_definition(module, at[3])[2];
    bool is_glsl = strcmp(set, "GLSL.std.450") == 0 && at[4] < GLSLstd450Count;
    return (is_glsl ? glsl_names[at[4]] : NULL) ?: set;
}

static operation describe(const cm_module *module, cm_instruction at) {
    bool has_result, has_type;
    SpvHasResultAndType(cm_opcode(at), &has_result, &has_type);
    operation op = {SpvOpToString(cm_opcode(at)), has_type ? at[2] : 0, NULL, 0};
    uint32_t first = has_type ? 3 : 1, end = cm_word_count(at);
    if (cm_opcode(at) == SpvOpExtInst) {
        op.name = extended_name(module, at);
        first = 5;
    }
    // The word after its three matrices is no id, and only says that integers are signed.
    if (cm_opcode(at) == SpvOpCooperativeMatrixMulAddKHR) end = 6;
    op.operands = &at[first];
    op.count = end - first;
    return op;
}

void cm_emit_instruction(cm_module *module, cm_instruction at) {
    switch (cm_opcode(at)) {
    case SpvOpAccessChain:
    case SpvOpUndef: break;
    case SpvOpLoad: emit_load(module, at[2], at[3]); break;
    case SpvOpStore: emit_store(module, at[1], at[2]); break;
    case SpvOpCompositeConstruct: emit_construct(module, at); break;
    case SpvOpVectorShuffle: emit_shuffle(module, at); break;
    case SpvOpCompositeExtract:
        cm_emit(module, "v$u = ", at[2]);
        emit_part(module, at[3], at, 4);
        cm_emit(module, ";\n");
        break;
    case SpvOpCompositeInsert:
        cm_emit(module, "v$u = $v;\n", at[2], at[4]);
        emit_part(module, at[2], at, 5);
        cm_emit(module, " = $v;\n", at[3]);
        break;
    case SpvOpSelect:
        if (cm_item_count(module, cm_type_of(module, at[3])) > 0)
            emit_by_component(module, describe(module, at), true);
        else
            cm_emit(module, "v$u = $v ? $v : $v;\n", at[2], at[3], at[4], at[5]);
        break;
    case SpvOpCooperativeMatrixLengthKHR:
        cm_emit(module, "v$u = $u;\n", at[2], cm_item_count(module, cm_definition(module, at[3])));
        break;
    case SpvOpCooperativeMatrixLoadKHR:
        emit_fragment_move(module, "LOAD_FRAGMENT", at[2], at[3], at[4], at[5]);
        break;
    case SpvOpCooperativeMatrixStoreKHR:
        emit_fragment_move(module, "STORE_FRAGMENT", at[2], at[1], at[3], at[4]);
        break;
    default:
        if (cm_opcode(at) != SpvOpFAdd || !emit_fused_sum(module, at))
            emit_operation(module, describe(module, at));
    }
}
