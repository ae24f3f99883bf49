// Turns the bits of a KEY_T into an unsigned integer in NumPy's sorting order. Only integer
// arithmetic is used, so denormals stay apart on every device.
#define KEY_ID JOIN(id_, KEY_T)
const int KEY_SIZE = SIZE(KEY_T), KEY_WORDS = KEY_SIZE == 8 ? 2 : 1, TOP = KEY_WORDS - 1;
const uint SIGN = 1u << 8 * MIN(KEY_SIZE, 4) - 1;

uvec2 key_of(uvec2 bits) {
    if (KEY_ID == id_i8 || KEY_ID == id_i16 || KEY_ID == id_i32 || KEY_ID == id_i64)
        bits[TOP] ^= SIGN;
    if (KEY_ID < id_f16) return bits;

    const uint INFINITE = KEY_ID == id_f16 ? 0x7C00u : KEY_ID == id_bf16 ? 0x7F80u
                        : KEY_ID == id_f32 ? 0x7F800000u : 0x7FF00000u;
    bool negative = bits[TOP] >= SIGN;
    uint high = bits[TOP] & ~SIGN, rest = TOP == 1 ? min(bits.x, 1u) : 0u;
    bool nan = high + rest > INFINITE;
    // The sign bit plus or minus the magnitude, which makes both zeros one key.
    if (TOP == 1) bits.x = nan ? ~0u : negative ? -bits.x : bits.x;
    bits[TOP] = nan ? SIGN | SIGN - 1 : negative ? SIGN - high - rest : SIGN + high;
    return bits;
}

uvec2 load_key_bits(address base, index offset) {
    return load_bytes(advance(base, offset, KEY_SIZE), KEY_SIZE).xy;
}

bool key_less(uvec2 a, uvec2 b) {
    return TOP == 1 && a.y != b.y ? a.y < b.y : a.x < b.x;
}
