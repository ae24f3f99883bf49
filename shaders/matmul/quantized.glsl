// Reads an operand B of quantised weights, and unpacks them in registers. Its layout is in
// csrc/ops/matmul/quantized.h.
// Defines: BITS, GROUP_SIZE.

struct Codes {
    uvec4 words;
    uint group;  // the scale, with the zero point in its low byte
};

// `count` codes from `k` on, which lie in one group.
Codes load_codes(Tile tile, int row, int k, const int count) {
    const uint BLOCK = 16, RUN_WORDS = 16, CODES_A_WORD = 32 / BITS;
    uint place = uint(min(row, args.n - 1)), own = place % BLOCK, word = uint(k) / CODES_A_WORD;
    uint code_words = ROUND_UP(ROUND_UP(uint(args.k), GROUP_SIZE) / CODES_A_WORD, RUN_WORDS);
    address block = advance(tile.b, int(place - own) * args.b.row_stride, SIZE(IN_T));
    uint at = (word / RUN_WORDS * BLOCK + own) * RUN_WORDS + word % RUN_WORDS;
    Codes codes;
    codes.words = load_bytes(advance(block, int(at), 4), MAX(count * BITS / 8, 4));
    if (count * BITS < 32) codes.words.x >>= uint(k) % CODES_A_WORD * BITS;
    codes.group = LOAD(u32, block, int((code_words + uint(k) / GROUP_SIZE) * BLOCK + own));
    return codes;
}

float scale_of(Codes codes) {
    return uintBitsToFloat(codes.group & ~0xFFu);
}

// The n-th code less its zero point. Conversions are slow, so the code stays where it lies in the
// mantissa, under an exponent that makes its last bit count 1.
float centred_code(Codes codes, const int n) {
    int place = n * BITS % 32, shift = place >= 16 ? 16 : 0, at = place - shift;
    uint exponent = uint(127 + 23 - at) << 23, mask = (1u << BITS) - 1u << at;
    // With two constants, the masking would take NVIDIA's driver two instructions.
    uint code = codes.words[n * BITS / 32] >> shift & mask | exponent + UNKNOWN_ZERO;
    precise float centred =
        uintBitsToFloat(code) - uintBitsToFloat((codes.group & 0xFFu) << at | exponent);
    return centred;
}

// For the kernels that work on tiles. A vector is fetched as it is stored, and unpacked only on its
// way to shared memory, so that nothing waits for the load.
uvec4 fetch_codes(Tile tile, int row, int k, const bool ragged) {
    if (ragged && k >= tile.k_end) return uvec4(0);
    Codes codes = load_codes(tile, row, k, VECTOR);
    return uvec4(codes.words.xy, codes.group, 0);
}

uvec4 unpack_codes(uvec4 fetched) {
    Codes codes = Codes(fetched, fetched.z);
    uvec4 bytes = uvec4(0);
    [[unroll]] for (int n = 0; n < VECTOR; n += 2) {
        vec2 pair = scale_of(codes) * vec2(centred_code(codes, n), centred_code(codes, n + 1));
        if (JOIN(id_, IN_T) == id_f16 && HAS_FLOAT16_ROUNDING != 0) {
            bytes[n / 2] = packHalf2x16(pair);
        } else {
            set_lane(bytes, SIZE(IN_T), n, ENCODE(IN_T, pair.x));
            set_lane(bytes, SIZE(IN_T), n + 1, ENCODE(IN_T, pair.y));
        }
    }
    return bytes;
}
