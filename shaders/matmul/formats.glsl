// The formats of quantised weights: where a block keeps its codes, and how it gives their scales.
// A weight is scale * (code - zero) + offset. csrc/ops/matmul/quantized.h has the layout of a row.
// Defines: FORMAT; BLOCK (its weights); BLOCK_BYTES.
#define Q4_0 1
#define Q4_1 2
#define Q5_0 3
#define Q5_1 4
#define Q8_0 5
#define Q2_K 6
#define Q3_K 7
#define Q4_K 8
#define Q5_K 9
#define Q6_K 10
#define IQ4_NL 11
#define IQ4_XS 12
#define AFFINE4 13
#define AFFINE8 14
#define SCALED4 15
#define SCALED8 16

// A place along K is the sum of two parts that share no bit. The second is a constant below 64, so
// compilers can see which loads and scales a thread's codes have in common.
#define DIGIT(k, unit, base) ((k).x / (unit) % (base) + (k).y / (unit) % (base))

// Some bits of each code. From byte `start` of the body come lines of `line` bytes. As many codes
// take the lowest bits of those, the following codes the next bits, and so on.
struct Plane {
    uint start, bits, line;
};

struct Scaling {
    float scale, offset;
    uint zero;
};

float half_at(uint word, const int i) {
    return decode_f16(uvec2(word >> 16 * i, 0));
}

uint bits_at(uint word, uint place, const uint count) {
    return word >> place * count & (1u << count) - 1u;
}

// A format has a LOW plane and a scaling(), and may define these:
//   HIGH            a plane of further bits
//   HEAD_BITS       the head's word with a fifth bit for each code
//   LEADING_HEAD    the head is the body's first 16 bytes
//   SCALE_BYTES     where the body has a byte for each 16 codes; a thread's four become head.w
//   FLIP            is xor'ed onto the codes
//   HAS_LEVELS      level() turns a centred code into the integer that it stands for
//   HAS_OFFSET

#if FORMAT == Q4_0 || FORMAT == Q5_0
const Plane LOW = Plane(0, 4, 16);
#if FORMAT == Q5_0
#define HEAD_BITS(head) (head.x >> 16 | head.y << 16)
#endif
Scaling scaling(uvec4 head, uvec2 k) {
    return Scaling(half_at(head.x, 0), 0, FORMAT == Q5_0 ? 16 : 8);
}

#elif FORMAT == Q4_1 || FORMAT == Q5_1
const Plane LOW = Plane(0, 4, 16);
#if FORMAT == Q5_1
#define HEAD_BITS(head) head.y
#endif
#define HAS_OFFSET 1
Scaling scaling(uvec4 head, uvec2 k) {
    return Scaling(half_at(head.x, 0), half_at(head.x, 1), 0);
}

#elif FORMAT == Q8_0
const Plane LOW = Plane(0, 8, 32);
#define FLIP 0x80808080u
Scaling scaling(uvec4 head, uvec2 k) {
    return Scaling(half_at(head.x, 0), 0, 128);
}

#elif FORMAT == Q2_K
const Plane LOW = Plane(16, 2, 32);
#define SCALE_BYTES 0
#define HAS_OFFSET 1
Scaling scaling(uvec4 head, uvec2 k) {
    uint both = bits_at(head.w, DIGIT(k, 16, 4), 8);
    return Scaling(half_at(head.x, 0) * float(both & 15u),
                   -half_at(head.x, 1) * float(both >> 4), 0);
}

#elif FORMAT == Q3_K
const Plane LOW = Plane(32, 2, 32);
#define HIGH Plane(0, 1, 32)
Scaling scaling(uvec4 head, uvec2 k) {
    uint byte = DIGIT(k, 16, 4), quarter = k.x / 64;
    uint low = bits_at(quarter % 2 == 0 ? head.x : head.y, 2 * byte + quarter / 2, 4);
    uint high = bits_at(head.z, 4 * byte + quarter, 2);
    return Scaling(half_at(head.w, 0) * float(int(low | high << 4) - 32), 0, 4);
}

#elif FORMAT == Q4_K || FORMAT == Q5_K
const Plane LOW = Plane(FORMAT == Q5_K ? 48 : 16, 4, 32);
#if FORMAT == Q5_K
#define HIGH Plane(16, 1, 32)
#endif
#define LEADING_HEAD
#define HAS_OFFSET 1
// The first four groups have a byte each, whose two spare bits complete the last four's nibbles.
float six_bits(uint bytes, uint nibbles, uvec2 k) {
    uint four = k.x < 128 ? bytes & 0x3F3F3F3Fu : nibbles & 0x0F0F0F0Fu | bytes >> 2 & 0x30303030u;
    return float(bits_at(four, DIGIT(k, 32, 4), 8));
}
Scaling scaling(uvec4 head, uvec2 k) {
    return Scaling(half_at(head.x, 0) * six_bits(head.y, head.w, k),
                   -half_at(head.x, 1) * six_bits(head.z, head.w >> 4, k), 0);
}

#elif FORMAT == Q6_K
const Plane LOW = Plane(0, 4, 64);
#define HIGH Plane(128, 2, 32)
#define SCALE_BYTES 192
Scaling scaling(uvec4 head, uvec2 k) {
    int factor = bitfieldExtract(int(head.w), int(8 * DIGIT(k, 16, 4)), 8);
    return Scaling(half_at(head.x, 0) * float(factor), 0, 32);
}

#elif FORMAT == IQ4_NL || FORMAT == IQ4_XS
const Plane LOW = Plane(0, 4, 16);
#define HAS_LEVELS 1
// The format's 16 levels, from -127 to 113, all lie within 0.44 of this polynomial. It takes half
// the instructions of selecting them.
float level(float code) {
    float near = fma(fma(0.001586, code, 0.08184), code, -0.01681);
    near = fma(fma(near, code, 11.4398), code, 1.433);
    precise float whole = near + 12582912.0 - 12582912.0;
    return whole;
}
Scaling scaling(uvec4 head, uvec2 k) {
    uint group = DIGIT(k, 32, 8);
    int factor = int(bits_at(head.y, group, 4) | bits_at(head.x, 8 + group, 2) << 4) - 32;
    return Scaling(half_at(head.x, 0) * (FORMAT == IQ4_XS ? float(factor) : 1.0), 0, 8);
}

#elif FORMAT == AFFINE4 || FORMAT == AFFINE8
// The head is a float32 scale, with the zero point in place of its low byte.
const Plane LOW = Plane(0, FORMAT == AFFINE4 ? 4 : 8, 16);
Scaling scaling(uvec4 head, uvec2 k) {
    return Scaling(uintBitsToFloat(head.x & ~0xFFu), 0, head.x & 0xFFu);
}

#elif FORMAT == SCALED4 || FORMAT == SCALED8
// By its size, the head is a float16 or a float32 scale of codes whose zero is their middle, or a
// float32 scale and then a uint16 or a float32 zero point.
const Plane LOW = Plane(0, FORMAT == SCALED4 ? 4 : 8, 16);
#if BLOCK_BYTES % 16 == 8
#define HAS_OFFSET 1
#endif
Scaling scaling(uvec4 head, uvec2 k) {
    const int size = BLOCK_BYTES % 16;
    float scale = size == 2 ? half_at(head.x, 0) : uintBitsToFloat(head.x);
    if (size == 8) return Scaling(scale, -scale * uintBitsToFloat(head.y), 0);
    return Scaling(scale, 0, size == 6 ? head.y & 0xFFu : 1u << LOW.bits - 1);
}
#endif
