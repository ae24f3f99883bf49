#version 460
#extension GL_GOOGLE_include_directive : require
// Reports an integer that is not from `low` up to `end`. A thread takes ITEMS of them.
// Defines: VALUE_T, ITEMS.
#include "core/prelude.glsl"
#include "core/checks.glsl"

struct Arguments {
    address values, record, dependents[2];  // the last only for the runtime
    uvec2 low, end;
    uint kind, detail;
    index count, stride;
};
#include "core/arguments.glsl"

#define IS_SIGNED (CONVERT(VALUE_T, -1) < 0)

// Converts to a signed integer of 64 bits, which the device need not have.
uvec2 widened(VALUE(VALUE_T) value) {
    return SIZE(VALUE_T) == 8 ? ENCODE(VALUE_T, value) : uvec2(value, value < 0 ? ~0u : 0u);
}

bool is_less(uvec2 a, uvec2 b) {
    return a.y == b.y ? a.x < b.x : int(a.y) < int(b.y);
}

void main() {
    index first = index(group_index()) * (THREADS * ITEMS) + int(gl_LocalInvocationIndex);
    uvec2 bad;
    bool fails = false;
    [[unroll]] for (int item = ITEMS - 1; item >= 0; item--) {
        index at = min(first + item * THREADS, args.count - 1) * args.stride;
        uvec2 value = widened(LOAD(VALUE_T, args.values, at));
        if (is_less(value, IS_SIGNED ? args.low : uvec2(0)) || !is_less(value, args.end)) {
            bad = value;
            fails = true;
        }
    }
    if (fails) report(args.record, args.kind, args.detail << 1 | uint(IS_SIGNED), bad, args.end);
}
