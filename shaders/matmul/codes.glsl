// Reads quantised weights in runs of 16, and unpacks them in registers. Loading and decoding are
// apart, so that a kernel need not wait for a load. Defines: those of formats.glsl; UNKNOWN_ZERO.
#include "matmul/formats.glsl"

const int CODES = 16;
const uint HEAD_BYTES = BLOCK_BYTES % 16, BODY_BYTES = BLOCK_BYTES - HEAD_BYTES;
const uint EACH_BYTE = 0x01010101u;
#if defined(HIGH)
const uint CODE_BITS = LOW.bits + HIGH.bits;
#elif defined(HEAD_BITS)
const uint CODE_BITS = LOW.bits + 1;
#else
const uint CODE_BITS = LOW.bits;
#endif

struct Stored {
    uvec4 low, high, head;
};

// Each byte has one code, from bit `place` up. Its other bits may hold anything.
struct Codes {
    uvec4 bytes;
    uint place;
    Scaling scaling;
};

// The place within its block, and the block's number.
uvec3 split_by_block(uvec2 k) {
    uint moved = BLOCK % 64 == 0 ? 0 : k.y & 32u;
    return uvec3((k.x + moved) % BLOCK, k.y - moved, (k.x + moved) / BLOCK);
}

uvec4 load_plane(address body, const Plane plane, uvec2 k) {
    uint codes_a_line = plane.line * 8 / plane.bits;
    uvec2 parts = k / codes_a_line * plane.line + k % plane.line;
    return load_bytes(advance(advance(body, int(parts.x), 1), int(plane.start + parts.y), 1), 16);
}

uint shift_in(const Plane plane, uvec2 k) {
    return DIGIT(k, plane.line, 8 / plane.bits) * plane.bits;
}

Stored load_codes(address row, int inputs, uvec2 k) {
    uvec3 at = split_by_block(k);
    address body = advance(row, int(at.z), int(BODY_BYTES));
    Stored stored = Stored(load_plane(body, LOW, at.xy), uvec4(0), uvec4(0));
#ifdef HIGH
    stored.high = load_plane(body, HIGH, at.xy);
#endif
#ifdef LEADING_HEAD
    stored.head = load_bytes(body, 16);
#else
    uint bodies = CEIL_DIV(uint(inputs), BLOCK) * BODY_BYTES;
    address head = advance(row, int(bodies + at.z * HEAD_BYTES), 1);
    if ((HEAD_BYTES & HEAD_BYTES - 1) == 0) stored.head = load_bytes(head, int(HEAD_BYTES));
    else [[unroll]] for (int i = 0; i < HEAD_BYTES / 2; i++)
        set_lane(stored.head, 2, i, load_bytes(advance(head, i, 2), 2).xy);
#endif
#ifdef SCALE_BYTES
    stored.head.w = LOAD(u32, body, int(SCALE_BYTES / 4 + at.x / 64));
#endif
    return stored;
}

Codes decode(Stored stored, uvec2 k) {
    k = split_by_block(k).xy;
    Codes codes = Codes(stored.low, shift_in(LOW, k), scaling(stored.head, k));
#ifdef FLIP
    codes.bytes ^= FLIP;
#endif
    if (CODE_BITS == LOW.bits) return codes;
    uvec4 low = stored.low >> codes.place & ((1u << LOW.bits) - 1u) * EACH_BYTE;
    codes.place = 0;
#if defined(HIGH)
    uvec4 high = stored.high >> shift_in(HIGH, k) & ((1u << HIGH.bits) - 1u) * EACH_BYTE;
    codes.bytes = low | high << LOW.bits;
#elif defined(HEAD_BITS)
    uvec4 nibbles = uvec4(HEAD_BITS(stored.head) >> k.x + k.y) >> uvec4(0, 4, 8, 12) & 15u;
    codes.bytes = low | nibbles * 0x02040810u & 0x10101010u;  // a bit goes to each byte
#endif
    return codes;
}

// The n-th code less its zero point. Conversions are slow, so the code stays where it lies in the
// mantissa, under an exponent that makes its last bit count 1.
float centred_code(Codes codes, const int n) {
    uint at = codes.place + n % 2 * 8;
    uint exponent = 127 + 23 - at << 23, mask = (1u << CODE_BITS) - 1u << at;
    // With two constants, the masking would take NVIDIA's driver two instructions.
    uint code = codes.bytes[n / 4] >> n / 2 % 2 * 16 & mask | exponent + UNKNOWN_ZERO;
    uint zero = codes.scaling.zero << at | exponent;
    precise float centred = uintBitsToFloat(code) - uintBitsToFloat(zero);
#if HAS_LEVELS
    return level(centred);
#else
    return centred;
#endif
}

// `count` weights from the n-th on, as a vector of IN_T.
uvec4 unpack_codes(Codes codes, const int first, const int count) {
    uvec4 bytes = uvec4(0);
    [[unroll]] for (int n = 0; n < count; n += 2) {
        vec2 pair = vec2(centred_code(codes, first + n), centred_code(codes, first + n + 1));
#if HAS_OFFSET
        pair = fma(pair, vec2(codes.scaling.scale), vec2(codes.scaling.offset));
#else
        pair *= codes.scaling.scale;
#endif
        if (JOIN(id_, IN_T) == id_f16 && HAS_FLOAT16_ROUNDING != 0) {
            bytes[n / 2] = packHalf2x16(pair);
        } else {
            set_lane(bytes, SIZE(IN_T), n, ENCODE(IN_T, pair.x));
            set_lane(bytes, SIZE(IN_T), n + 1, ENCODE(IN_T, pair.y));
        }
    }
    return bytes;
}
