// The dtypes. For each tag T, the compiler defines these from the table in csrc/gpu/dtype.h:
//   value_T, id_T, size_T   its register type, its cm_dtype, and its bytes in memory
// This file adds:
//   to_T(x)      any register type converted as NumPy casts, still in registers
//   decode_T, encode_T   between a value and its bits, in a uvec2
// Kernels name a tag through a define, and use the macros just below.
#define VALUE(T) JOIN(value_, T)
#define SIZE(T) JOIN(size_, T)
#define CONVERT(T, x) JOIN(to_, T)(x)
#define DECODE(T, bits) JOIN(decode_, T)(bits)
#define ENCODE(T, x) JOIN(encode_, T)(x)
#define LANE(T, bytes, lane) DECODE(T, get_lane(bytes, SIZE(T), lane))
#define LOAD(T, base, offset) DECODE(T, load_bytes(advance(base, offset, SIZE(T)), SIZE(T)).xy)
#define STORE(T, base, offset, x) \
    store_bytes(advance(base, offset, SIZE(T)), SIZE(T), uvec4(ENCODE(T, x), 0, 0))

// To float, on the way to 16 bits. A double is rounded to odd, so that it is rounded only once.
float narrow(float x) { return x; }
float narrow(int x) { return float(x); }
float narrow(uint x) { return float(x); }
#if HAS_INT64
float narrow(int64_t x) { return float(x); }
float narrow(uint64_t x) { return float(x); }
#endif
#if HAS_FLOAT64
float narrow(double x) {
    // Done on the bits, because compilers take a conversion there and back for the identity.
    uvec2 bits = unpackDouble2x32(x);
    bits.x = bits.x & 0xE0000000u | uint((bits.x & 0x1FFFFFFFu) != 0u) << 29;
    return float(packDouble2x32(bits));
}
#endif

// Drops the low bits, rounding to the nearest even.
uint shift_rounding(uint bits, const int count) {
    return bits + (1u << count - 1) - 1u + (bits >> count & 1u) >> count;
}

// Done by hand, because drivers take a conversion to float16 and back for the identity.
float round_to_float16(float x) {
    uint bits = floatBitsToUint(x), magnitude = bits & 0x7FFFFFFFu;
    if (magnitude < 0x38800000u) return roundEven(x * 16777216.0) * (1.0 / 16777216.0);
    if (magnitude < 0x477FF000u) return uintBitsToFloat(shift_rounding(bits, 13) << 13);
    return magnitude > 0x7F800000u ? x : uintBitsToFloat(bits & 0x80000000u | 0x7F800000u);
}

uint float16_bits(float x) {
#if HAS_FLOAT16_ROUNDING
    return packFloat2x16(f16vec2(x, 0));
#else
    return packHalf2x16(vec2(round_to_float16(x), 0));
#endif
}

uint bfloat16_bits(float x) {
    return isnan(x) ? floatBitsToUint(x) >> 16 | 0x40u : shift_rounding(floatBitsToUint(x), 16);
}

// In `encode_T`, x may be any register type: it is converted first.
#define to_b8(x) uint(bool(x))
#define decode_b8(bits) uint((bits).x != 0u)
#define encode_b8(x) uvec2(to_b8(x), 0)

#define to_i8(x) bitfieldExtract(int(x), 0, 8)
#define decode_i8(bits) to_i8((bits).x)
#define encode_i8(x) encode_u8(x)

#define to_u8(x) (uint(int(x)) & 0xFFu)
#define decode_u8(bits) (bits).x
#define encode_u8(x) uvec2(to_u8(x), 0)

#define to_i16(x) bitfieldExtract(int(x), 0, 16)
#define decode_i16(bits) to_i16((bits).x)
#define encode_i16(x) encode_u16(x)

#define to_u16(x) (uint(int(x)) & 0xFFFFu)
#define decode_u16(bits) (bits).x
#define encode_u16(x) uvec2(to_u16(x), 0)

#define to_i32(x) int(x)
#define decode_i32(bits) int((bits).x)
#define encode_i32(x) uvec2(int(x), 0)

#define to_u32(x) uint(x)
#define decode_u32(bits) (bits).x
#define encode_u32(x) uvec2(uint(x), 0)

#define to_i64(x) int64_t(x)
#define decode_i64(bits) int64_t(packUint2x32(bits))
#define encode_i64(x) encode_u64(int64_t(x))

#define to_u64(x) uint64_t(x)
#define decode_u64(bits) packUint2x32(bits)
#define encode_u64(x) unpackUint2x32(uint64_t(x))

#define to_f16(x) round_to_float16(narrow(x))
#if HAS_FLOAT16
#define decode_f16(bits) float(unpackFloat2x16((bits).x).x)
#else
#define decode_f16(bits) unpackHalf2x16((bits).x).x
#endif
#define encode_f16(x) uvec2(float16_bits(narrow(x)), 0)

#define to_bf16(x) decode_bf16(encode_bf16(x))
#define decode_bf16(bits) uintBitsToFloat((bits).x << 16)
#define encode_bf16(x) uvec2(bfloat16_bits(narrow(x)), 0)

#define to_f32(x) float(x)
#define decode_f32(bits) uintBitsToFloat((bits).x)
#define encode_f32(x) uvec2(floatBitsToUint(float(x)), 0)

#define to_f64(x) double(x)
#define decode_f64(bits) packDouble2x32(bits)
#define encode_f64(x) unpackDouble2x32(double(x))
