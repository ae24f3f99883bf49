#version 460
#extension GL_GOOGLE_include_directive : require
// A binary search of a sorted vector for each element of operand 0, one a thread. Defines: KEY_T.
#define OWN_ARGUMENTS                                     \
    index count, haystack_length, haystack_stride, right; \
    address haystack;
#include "expression/loop.glsl"
#include "array/keys.glsl"

void main() {
    index number = index(group_index()) * THREADS + int(gl_LocalInvocationIndex);
    if (number >= args.count) return;
    Place place = locate(origin(), number, 0, RANK - 1);
    uvec2 needle = key_of(load_key_bits(args.operands[0], place.offsets[0]));
    index low = 0, high = args.haystack_length;
    while (low < high) {
        index middle = low + (high - low >> 1);
        uvec2 key = key_of(load_key_bits(args.haystack, middle * args.haystack_stride));
        if (args.right != 0 ? key_less(needle, key) : !key_less(key, needle)) high = middle;
        else low = middle + 1;
    }
    STORE(OUT_T, args.operands[OUT], place.offsets[OUT], low);
}
