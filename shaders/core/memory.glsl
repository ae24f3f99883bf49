// Raw loads and stores of 1 to 16 bytes, aligned to their size, and the elements packed in them.
// Sizes and lanes are constants once these are inlined, so each call becomes one instruction.
// Loads go through a read-only twin of each pointer type, which drivers cache better.
#define POINTER(name, type, size) \
    layout(buffer_reference, std430, buffer_reference_align = size) buffer name { type value; }; \
    layout(buffer_reference, std430, buffer_reference_align = size) \
        restrict readonly buffer Const##name { type value; }
POINTER(Bytes4, uint, 4);
POINTER(Bytes8, uvec2, 8);
POINTER(Bytes16, uvec4, 16);
#if HAS_STORAGE8
POINTER(Bytes1, uint8_t, 1);
#endif
#if HAS_STORAGE16
POINTER(Bytes2, uint16_t, 2);
#endif

#define WORD_AT(at) Bytes4(address(at.x & ~3u, at.y)).value
#define BIT_IN_WORD(at) (8 * int(at.x & 3u))

uvec4 load_bytes(address at, const int size) {
    if (size == 16) return ConstBytes16(at).value;
    if (size == 8) return uvec4(ConstBytes8(at).value, 0, 0);
    if (size == 4) return uvec4(ConstBytes4(at).value, 0, 0, 0);
#if HAS_STORAGE16
    if (size == 2) return uvec4(uint(ConstBytes2(at).value), 0, 0, 0);
#endif
#if HAS_STORAGE8
    if (size == 1) return uvec4(uint(ConstBytes1(at).value), 0, 0, 0);
#endif
    return uvec4(bitfieldExtract(WORD_AT(at), BIT_IN_WORD(at), 8 * size), 0, 0, 0);
}

void store_bytes(address at, const int size, uvec4 bytes) {
    if (size == 16) Bytes16(at).value = bytes;
    else if (size == 8) Bytes8(at).value = bytes.xy;
    else if (size == 4) Bytes4(at).value = bytes.x;
#if HAS_STORAGE16
    else if (size == 2) Bytes2(at).value = uint16_t(bytes.x);
#endif
#if HAS_STORAGE8
    else if (size == 1) Bytes1(at).value = uint8_t(bytes.x);
#endif
#if !HAS_STORAGE8 || !HAS_STORAGE16
    else {  // other threads own the rest of the word
        atomicAnd(WORD_AT(at), bitfieldInsert(~0u, 0u, BIT_IN_WORD(at), 8 * size));
        atomicOr(WORD_AT(at), bitfieldInsert(0u, bytes.x, BIT_IN_WORD(at), 8 * size));
    }
#endif
}

uvec2 get_lane(uvec4 bytes, const int size, const int lane) {
    if (size == 8) return lane == 0 ? bytes.xy : bytes.zw;
    uint word = bytes[lane * size / 4 % 4];
    return uvec2(size == 4 ? word : word >> (8 * (lane * size % 4)) & ~(~0u << 8 * size), 0);
}

// The lane must still be zero, and `bits` must fit it.
void set_lane(inout uvec4 bytes, const int size, const int lane, uvec2 bits) {
    if (size == 8) bytes = lane == 0 ? uvec4(bits, bytes.zw) : uvec4(bytes.xy, bits);
    else bytes[lane * size / 4 % 4] |= bits.x << (8 * (lane * size % 4));
}

// Packs the first `count` of `lanes` elements that lie `stride` apart. The others are zero.
uvec4 gather(address at, const int size, const int lanes, index stride, int count) {
    uvec4 bytes = uvec4(0);
    UNROLL_TILE for (int lane = 0; lane < (IS_CPU != 0 ? lanes : 16); lane++)
        if (lane < lanes && lane < count)
            set_lane(bytes, size, lane, load_bytes(advance(at, lane * stride, size), size).xy);
    return bytes;
}

// Clears all but the first `count` bytes.
uvec4 keep_bytes(uvec4 bytes, int count) {
    ivec4 kept = clamp(count - ivec4(0, 4, 8, 12), 0, 4);
    return mix(bytes & ~(uvec4(~0u) << (8 * kept & 31)), bytes, equal(kept, ivec4(4)));
}
