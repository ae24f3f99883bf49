// Floating-point rules, added to finished SPIR-V: glslang keeps only one width of each mode.
#include <spirv/unified1/spirv.h>
#include <string.h>

#include "gpu/vulkan/vulkan.h"

// An instruction starts with its length << 16 | its opcode.
enum { ID_BOUND = 3, HEADER_WORDS = 5 };
static const struct {
    uint32_t capability, mode;
} modes[CM_FLOAT_MODES] = {
    [CM_KEEP_NAN] = {.capability = SpvCapabilitySignedZeroInfNanPreserve,
                     .mode = SpvExecutionModeSignedZeroInfNanPreserve},
    [CM_KEEP_DENORMALS] = {.capability = SpvCapabilityDenormPreserve,
                           .mode = SpvExecutionModeDenormPreserve},
    [CM_ROUND_TO_EVEN] = {.capability = SpvCapabilityRoundingModeRTE,
                          .mode = SpvExecutionModeRoundingModeRTE},
};
enum { MOST_MODE_WORDS = CM_FLOAT_MODES * (2 + 3 * 4) };

static uint32_t length(const uint32_t *instruction) {
    return *instruction >> 16;
}

static uint32_t opcode(const uint32_t *instruction) {
    return *instruction & 0xFFFF;
}

static bool marks_precise(const uint32_t *instruction) {
    return opcode(instruction) == SpvOpDecorate && instruction[2] == SpvDecorationNoContraction;
}

static uint32_t *append(uint32_t *to, const uint32_t *instruction) {
    memcpy(to, instruction, length(instruction) * sizeof *to);
    return to + length(instruction);
}

static uint32_t *append_modes(uint32_t *to, const cm_vulkan *device, uint32_t function) {
    for (int i = 0; i < CM_FLOAT_MODES; i++)
        for (uint32_t width = 16; width <= 64; width *= 2)
            if (device->float_widths[i] & width)
                to = append(
                    to, (uint32_t[]){4 << 16 | SpvOpExecutionMode, function, modes[i].mode, width});
    return to;
}

// Whatever the modes say, Mesa takes x - x for 0 unless it is `precise`, as the array
// functions' are. Sums are left alone, so that they still fuse with products.
static uint32_t *append_precise(uint32_t *to, const uint32_t *from, const uint32_t *end,
                                uint32_t *is_precise) {
    for (; from < end; from += length(from)) {
        if (marks_precise(from)) is_precise[from[1]] = true;
        if ((opcode(from) == SpvOpFSub || opcode(from) == SpvOpFNegate) && !is_precise[from[2]])
            to = append(to,
                        (uint32_t[]){3 << 16 | SpvOpDecorate, from[2], SpvDecorationNoContraction});
    }
    return to;
}

// MoltenVK makes each `precise` operation a call that is never optimised. Without fast math, Metal
// only fuses a product with a sum in the same statement, which our own kernels allow for. So only
// the products in a user's kernel need to stay `precise`.
static void find_needless_precise(const cm_launch *launch, const uint32_t *from,
                                  const uint32_t *end, uint32_t *is_needless) {
    for (; from < end; from += length(from)) {
        if (marks_precise(from) && !launch->source) is_needless[from[1]] = true;
        if (opcode(from) == SpvOpFAdd || opcode(from) == SpvOpFSub) is_needless[from[2]] = true;
    }
}

cm_status cm_add_float_controls(const cm_launch *launch, const uint32_t *words, size_t count,
                                uint32_t **out_words, size_t *out_size) {
    size_t room = 2 * count + MOST_MODE_WORDS;
    uint32_t *to = *out_words = cm_calloc(room + words[ID_BOUND], sizeof *to);
    if (!to) return cm_no_host_memory();
    uint32_t *by_id = to + room;
    memcpy(to, words, HEADER_WORDS * sizeof *to);
    to += HEADER_WORDS;
    for (int i = 0; i < CM_FLOAT_MODES; i++)
        if (cm_vulkan_of(launch->device)->float_widths[i])
            to = append(to, (uint32_t[]){2 << 16 | SpvOpCapability, modes[i].capability});

    const uint32_t *end = words + count;
    bool on_metal = cm_vulkan_of(launch->device)->has_safe_metal;
    if (on_metal) find_needless_precise(launch, words + HEADER_WORDS, end, by_id);
    bool needs_precise = launch->source && !on_metal; // a user's kernel
    for (const uint32_t *from = words + HEADER_WORDS; from < end; from += length(from)) {
        if (on_metal && marks_precise(from) && by_id[from[1]]) continue;
        to = append(to, from);
        if (opcode(from) == SpvOpEntryPoint)
            to = append_modes(to, cm_vulkan_of(launch->device), from[2]);
        if (opcode(from) == SpvOpDecorate && needs_precise) {
            to = append_precise(to, from, end, by_id);
            needs_precise = false;
        }
    }
    *out_size = (size_t)(to - *out_words) * sizeof *to;
    return CM_OK;
}
