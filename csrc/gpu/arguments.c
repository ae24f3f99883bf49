// Compares the arguments that a launch was passed with those that its shader declares.
#include <spirv/unified1/spirv.h>

#include "gpu/internal.h"

enum { HEADER_WORDS = 5, ANY = -1 };

typedef struct {
    const cm_launch *launch;
    const uint32_t *start, *end;
    int count;       // of the arguments compared so far
    uint32_t offset; // where they end
} comparison;

// The first declaration with this opcode and these first three operands, or NULL.
static const uint32_t *find(const comparison *state, SpvOp opcode, int64_t a, int64_t b,
                            int64_t c) {
    for (const uint32_t *at = state->start; at < state->end; at += *at >> SpvWordCountShift) {
        SpvOp found = *at & SpvOpCodeMask;
        if (found == SpvOpFunction) break;
        if (found == opcode && (a == ANY || at[1] == a) && (b == ANY || at[2] == b) &&
            (c == ANY || at[3] == c))
            return at;
    }
    return NULL;
}

static uint32_t size_of(const comparison *state, uint32_t type) {
    const uint32_t *vector = find(state, SpvOpTypeVector, type, ANY, ANY);
    if (vector) type = vector[2];
    const uint32_t *scalar = find(state, SpvOpTypeInt, type, ANY, ANY);
    if (!scalar) scalar = find(state, SpvOpTypeFloat, type, ANY, ANY);
    return scalar ? scalar[2] / 8 * (vector ? vector[3] : 1) : UINT32_MAX;
}

// Visits the scalars and vectors of a type in order, and stops at the first that differs.
// NOLINTNEXTLINE(misc-no-recursion): types nest
static bool matches(comparison *state, uint32_t type, uint32_t offset) {
    const uint32_t *pointer = find(state, SpvOpTypePointer, type, ANY, ANY);
    // Spilled arguments lie as they would in the place of their address.
    if (pointer) return matches(state, pointer[3], offset);
    const uint32_t *structure = find(state, SpvOpTypeStruct, type, ANY, ANY);
    for (uint32_t i = 0; structure && i + 2 < *structure >> SpvWordCountShift; i++) {
        const uint32_t *place = find(state, SpvOpMemberDecorate, type, i, SpvDecorationOffset);
        if (!place || !matches(state, structure[2 + i], offset + place[4])) return false;
    }
    const uint32_t *array = find(state, SpvOpTypeArray, type, ANY, ANY);
    if (array) {
        const uint32_t *length = find(state, SpvOpConstant, ANY, array[3], ANY);
        const uint32_t *stride = find(state, SpvOpDecorate, type, SpvDecorationArrayStride, ANY);
        for (uint32_t i = 0; length && stride && i < length[3]; i++)
            if (!matches(state, array[2], offset + i * stride[3])) return false;
    }
    if (structure || array || offset < CM_ARGUMENTS_OFFSET) return true;

    if (state->count == state->launch->argument_count) return false;
    uint32_t size = state->launch->argument_sizes[state->count];
    if (size != size_of(state, type) || offset != CM_ROUND_UP(state->offset, size)) return false;
    state->offset = offset + size;
    state->count++;
    return true;
}

cm_status cm_check_arguments(const cm_launch *launch, const uint32_t *words, size_t count) {
    comparison state = {launch, words + HEADER_WORDS, words + count, 0, CM_ARGUMENTS_OFFSET};
    const uint32_t *push = find(&state, SpvOpVariable, ANY, ANY, SpvStorageClassPushConstant);
    if (!push || (matches(&state, push[1], 0) && state.count == launch->argument_count))
        return CM_OK;
    return cm_fail(
        CM_COMPILE_FAILED,
        "%s: its `Arguments` agree with only the first %d of the %d values passed, up to byte %u",
        launch->file, state.count, launch->argument_count, state.offset - CM_ARGUMENTS_OFFSET);
}
