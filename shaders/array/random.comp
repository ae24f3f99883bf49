#version 460
#extension GL_GOOGLE_include_directive : require
// Random numbers from Philox4x32-10 (Salmon et al., 2011). The state holds the key and the number
// of the draw, and a thread's own number completes the counter, so a result does not depend on the
// device. A thread makes LANES values. Defines: TASK; OUT_T.
#include "core/prelude.glsl"

#define UNIFORM 0
#define NORMAL 1
#define INTEGERS 2
#define ADVANCE 3  // counts the draw, once all of it has read the state

struct Arguments {
    address state, result;
    uvec2 low, span;
    index count;
};
#include "core/arguments.glsl"

uvec4 philox(uvec4 counter, uvec2 key) {
    [[unroll]] for (int round = 0; round < 10; round++) {
        uvec2 high, low;
        umulExtended(counter.xz, uvec2(0xD2511F53u, 0xCD9E8D57u), high, low);
        counter = uvec4(high.y ^ counter.y ^ key.x, low.y, high.x ^ counter.w ^ key.y, low.x);
        key += uvec2(0x9E3779B9u, 0xBB67AE85u);
    }
    return counter;
}

uvec2 add_wide(uvec2 a, uvec2 b) {
    uint carry, low = uaddCarry(a.x, b.x, carry);
    return uvec2(low, a.y + b.y + carry);
}

#if TASK == INTEGERS
// Takes as many bits as the span has until they are within it, which is exactly uniform.
uvec4 make(uvec4 counter, uvec2 key) {
    uvec2 span = args.span, bits;
    uvec2 mask = span.y != 0u ? uvec2(~0u, ~0u >> 31 - findMSB(span.y))
                              : uvec2(span.x != 0u ? ~0u >> 31 - findMSB(span.x) : 0u, 0);
    do {
        bits = philox(counter, key).xy & mask;
        counter.y += 1u << 16;
    } while (bits.y != span.y ? bits.y > span.y : bits.x > span.x);
    return uvec4(add_wide(args.low, bits) & ~0u >> 32 - 8 * MIN(SIZE(OUT_T), 4), 0, 0);
}
#elif TASK != ADVANCE
#include "expression/operations.glsl"
#define value_t VALUE(OUT_T)
#define OUT_ID JOIN(id_, OUT_T)

// In [0, 1), with no more digits than the result holds, so that it cannot round up to 1.
value_t fraction(uvec4 words, int lane) {
#if LANES == 2
    double whole = double(words[2 * lane] >> 11) * 4294967296.0LF + words[2 * lane + 1];
    return whole * power_of_two(-53, whole);
#else
    const int digits = TASK == NORMAL || OUT_ID == id_f32 ? 24 : OUT_ID == id_f16 ? 11 : 8;
    return float(words[lane] >> 32 - digits) * (1.0 / (1 << digits));
#endif
}

uvec4 make(uvec4 counter, uvec2 key) {
    uvec4 words = philox(counter, key), bytes = uvec4(0);
    [[unroll]] for (int lane = 0; lane < LANES; lane++) {
        value_t value = fraction(words, lane);
#if TASK == NORMAL
        // The Box-Muller transform of each pair.
        value_t radius = op_sqrt(-2 * op_log(1 - fraction(words, lane & ~1)));
        value_t angle = value_t(6.283185307179586477LF) * fraction(words, lane | 1);
        value = radius * (lane % 2 == 0 ? op_cos(angle) : op_sin(angle));
#endif
        set_lane(bytes, SIZE(OUT_T), lane, ENCODE(OUT_T, value));
    }
    return bytes;
}
#endif

void main() {
    index number = index(group_index()) * THREADS + int(gl_LocalInvocationIndex);
    if (number * LANES >= args.count) return;
    uvec4 state = load_bytes(args.state, 16);
#if TASK == ADVANCE
    uvec4 bytes = uvec4(state.xy, add_wide(state.zw, uvec2(1, 0)));
#else
    uvec4 bytes = make(uvec4(number, number >> 16 >> 16, state.zw), state.xy);
#endif
    // A buffer has room for the last vector.
    store_bytes(advance(args.result, number * LANES, SIZE(OUT_T)), LANES * SIZE(OUT_T), bytes);
}
