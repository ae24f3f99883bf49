// Finding the elements of a user's arrays. Defines: DEBUG (report an index that is out of bounds).

// Where accesses go that are out of bounds, and with DEBUG the first of those.
layout(buffer_reference, std430, buffer_reference_align = 8) buffer Spare {
    uvec2 zero, dump;
    uvec2 position;
    uint site;  // 0 if there is none
    int thread;
    bool is_signed;
};
#define SPARE args.arrays[ARRAYS - 1]

// One place in the user's text. All members are constants once the functions are inlined.
struct cm_Access {
    int array, word, rank, size;
    bool writes;
    int site;
};

address cm_outside(const cm_Access access) { return SPARE | address(access.writes ? 8 : 0, 0); }

address cm_locate_bits(const cm_Access access, uvec2 position, const bool is_signed) {
    uint rest = position.x;
    int offset = 0;
    [[unroll]] for (int axis = access.rank - 1; axis > 0; axis--) {
        uint size = args.words[access.word + 1 + axis], outer = rest / size;
        offset += int((rest - outer * size) * args.words[access.word + 1 + access.rank + axis]);
        rest = outer;
    }
    offset += int(access.rank == 0 ? rest : rest * args.words[access.word + 1 + access.rank]);

    bool may_access = cm_runs || REPEATS_LAST != 0 && !access.writes;
    bool inside = may_access && position.y == 0 && position.x < args.words[access.word];
#if DEBUG
    if (cm_runs && !inside && atomicCompSwap(Spare(SPARE).site, 0, access.site) == 0) {
        Spare(SPARE).position = position;
        Spare(SPARE).thread = cm_thread;
        Spare(SPARE).is_signed = is_signed;
    }
#endif
    address element = advance(args.arrays[access.array], offset, access.size);
    return mix(cm_outside(access), element, bvec2(inside));
}

address cm_locate(const cm_Access access, int position) {
    // Only a report needs the sign: the low word of a negative int exceeds every length.
    return cm_locate_bits(access, uvec2(position, DEBUG != 0 ? position >> 31 : 0), true);
}

address cm_locate(const cm_Access access, uint position) {
    return cm_locate_bits(access, uvec2(position, 0), false);
}

#if HAS_INT64
address cm_locate(const cm_Access access, int64_t position) {
    return cm_locate_bits(access, unpackUint2x32(uint64_t(position)), true);
}

address cm_locate(const cm_Access access, uint64_t position) {
    return cm_locate_bits(access, unpackUint2x32(position), false);
}
#endif

// As load_bytes, for one or two bytes that the kernel may also write.
uvec2 cm_load_narrow(address at, const int size) {
#if HAS_STORAGE16
    if (size == 2) return uvec2(uint(Bytes2(at).value), 0);
#endif
#if HAS_STORAGE8
    if (size == 1) return uvec2(uint(Bytes1(at).value), 0);
#endif
    return uvec2(bitfieldExtract(WORD_AT(at), BIT_IN_WORD(at), 8 * size), 0);
}

// Atomics on float32. Each gives the value from before, and a NaN stays as in NumPy.
#define REPLACE_FLOAT(name, result)                                                         \
    float name(address at, float x) {                                                       \
        uint expected, found = Bytes4(at).value;                                            \
        do {                                                                                \
            float old = uintBitsToFloat(expected = found);                                  \
            found = atomicCompSwap(Bytes4(at).value, expected, floatBitsToUint(result));    \
        } while (found != expected);                                                        \
        return uintBitsToFloat(found);                                                      \
    }
REPLACE_FLOAT(cm_atomicMin, x < old || isnan(x) ? x : old)
REPLACE_FLOAT(cm_atomicMax, x > old || isnan(x) ? x : old)
#if HAS_FLOAT_ATOMICS
layout(buffer_reference, std430, buffer_reference_align = 4) buffer FloatSum { float value; };
float cm_atomicAdd(address at, float x) { return atomicAdd(FloatSum(at).value, x); }
#else
REPLACE_FLOAT(cm_atomicAdd, old + x)
#endif

float cm_atomicExchange(address at, float x) {
    return uintBitsToFloat(atomicExchange(Bytes4(at).value, floatBitsToUint(x)));
}

float cm_atomicCompSwap(address at, float expected, float x) {
    uint found = atomicCompSwap(Bytes4(at).value, floatBitsToUint(expected), floatBitsToUint(x));
    return uintBitsToFloat(found);
}

// GLSL's functions with `out` parameters. glslang stores their results without the alignment that
// an element needs, but copies those of any other function correctly.
float cm_modf(float x, out float whole) { return modf(x, whole); }
float cm_frexp(float x, out int exponent) { return frexp(x, exponent); }
#if HAS_FLOAT16
float16_t cm_frexp(float16_t x, out int exponent) { return frexp(x, exponent); }
#endif
#if HAS_FLOAT64
double cm_modf(double x, out double whole) { return modf(x, whole); }
double cm_frexp(double x, out int exponent) { return frexp(x, exponent); }
#endif
uint cm_uaddCarry(uint x, uint y, out uint carry) { return uaddCarry(x, y, carry); }
uint cm_usubBorrow(uint x, uint y, out uint borrow) { return usubBorrow(x, y, borrow); }
void cm_umulExtended(uint x, uint y, out uint high, out uint low) { umulExtended(x, y, high, low); }
void cm_imulExtended(int x, int y, out int high, out int low) { imulExtended(x, y, high, low); }
