// Between fragments and plain registers. A quad of four adjacent threads shares a row, and each of
// them holds one pair of every eight columns. With IN_QUADS that is the fragments' own layout, and
// nothing moves. Any other layout is unknown, so elements pass through shared memory.
#extension GL_KHR_shader_subgroup_shuffle : require

const int QUADS = SUBGROUP_SIZE / 4, HELD_ROWS = MMA_M / QUADS;  // of one fragment
#define OWN_QUAD int(gl_SubgroupInvocationID / 4)
#define HELD_ROW(h) ((h) * QUADS + OWN_QUAD)
#define HELD_COLUMN(e) ((e) / 2 * 8 + int(gl_SubgroupInvocationID % 4) * 2 + (e) % 2)

#define HeldSums float[HELD_ROWS][MMA_N / 4]
#define HeldOperand float[HELD_ROWS][MMA_K / 4]

#define OVER_QUAD(function, x)                     \
    x = function(x, subgroupShuffleXor(x, 1)); \
    x = function(x, subgroupShuffleXor(x, 2))

#ifdef IN_QUADS
HeldSums hold(FRAGMENT_C(f32) sums) {
    HeldSums held;
    WRITE_OUT(8, e, held[e / 4][e % 4] = sums[e])
    return held;
}

FRAGMENT_A(f16) as_operand(HeldOperand held) {
    FRAGMENT_A(f16) operand;
    // Pairs are narrowed many times faster than single elements.
    uvec4 words;
    WRITE_OUT(4, k, words[k] = packHalf2x16(vec2(held[k / 2][k % 2 * 2], held[k / 2][k % 2 * 2 + 1])))
    WRITE_OUT(8, e, operand[e] = unpackFloat2x16(words[e / 2])[e % 2])
    return operand;
}

FRAGMENT_C(f32) along_rows(float factors[HELD_ROWS]) {
    FRAGMENT_C(f32) spread;
    WRITE_OUT(8, e, spread[e] = factors[e / 4])
    return spread;
}
#else
const int SCRATCH_PITCH = MAX(MMA_N, MMA_K / 2) + 4;
shared uint scratch[THREADS / SUBGROUP_SIZE * MMA_M * SCRATCH_PITCH];
#define OWN_SCRATCH (int(gl_SubgroupID) * MMA_M * SCRATCH_PITCH)
#define SCRATCH(h, word) scratch[OWN_SCRATCH + HELD_ROW(h) * SCRATCH_PITCH + (word)]
#define EACH_HELD(e, count) \
    [[unroll]] for (int h = 0; h < HELD_ROWS; h++) [[unroll]] for (int e = 0; e < count; e++)

HeldSums hold(FRAGMENT_C(f32) sums) {
    HeldSums held;
    coopMatStore(sums, scratch, OWN_SCRATCH, SCRATCH_PITCH, ROW_MAJOR);
    subgroup_barrier();
    EACH_HELD(e, MMA_N / 4) held[h][e] = uintBitsToFloat(SCRATCH(h, HELD_COLUMN(e)));
    subgroup_barrier();
    return held;
}

FRAGMENT_A(IN_T) as_operand(HeldOperand held) {
    FRAGMENT_A(IN_T) operand;
    EACH_HELD(pair, MMA_K / 8) SCRATCH(h, HELD_COLUMN(2 * pair) / 2) =
        ENCODE(IN_T, held[h][2 * pair]).x | ENCODE(IN_T, held[h][2 * pair + 1]).x << 16;
    subgroup_barrier();
    coopMatLoad(operand, scratch, OWN_SCRATCH, SCRATCH_PITCH, ROW_MAJOR);
    subgroup_barrier();
    return operand;
}

FRAGMENT_C(f32) along_rows(float factors[HELD_ROWS]) {
    FRAGMENT_C(f32) spread;
    EACH_HELD(e, MMA_N / 4) SCRATCH(h, HELD_COLUMN(e)) = floatBitsToUint(factors[h]);
    subgroup_barrier();
    coopMatLoad(spread, scratch, OWN_SCRATCH, SCRATCH_PITCH, ROW_MAJOR);
    subgroup_barrier();
    return spread;
}
#endif
