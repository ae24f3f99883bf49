// Between fragments and plain registers. A quad of four adjacent threads shares a row, and each of
// them holds one pair of every eight columns. With IN_QUADS that is the fragments' own layout, and
// nothing moves. Any other layout is unknown, so elements pass through shared memory.
// Defines: IN_QUADS; a thread's share of a fragment, in rows (HELD_ROWS), in columns of an
// accumulator (HELD_ACC) and in columns of an operand (HELD_WEIGHTS).
#extension GL_KHR_shader_subgroup_shuffle : require

#define HELD_ROW(h) ((h) * SUBGROUP_SIZE / 4 + int(gl_SubgroupInvocationID / 4))
#define HELD_COLUMN(e) ((e) / 2 * 8 + int(gl_SubgroupInvocationID % 4) * 2 + (e) % 2)
#define EACH_HELD(columns, statement) REPEAT(HELD_ROWS, h, REPEAT(columns, e, statement))

#define OVER_QUAD(function, x)                 \
    x = function(x, subgroupShuffleXor(x, 1)); \
    x = function(x, subgroupShuffleXor(x, 2))

// This thread's elements of one fragment. `hold` fills it, and the other functions read it.
float held[HELD_ROWS][MAX(HELD_ACC, HELD_WEIGHTS)];

#ifdef IN_QUADS
void hold(FRAGMENT_C(f32) acc) {
    WRITE_OUT(8, e, held[e / 4][e % 4] = acc[e])
}

FRAGMENT_C(f32) as_accumulator() {
    FRAGMENT_C(f32) acc;
    WRITE_OUT(8, e, acc[e] = held[e / 4][e % 4])
    return acc;
}

FRAGMENT_A(f16) as_operand() {
    FRAGMENT_A(f16) operand;
    // Pairs are narrowed many times faster than single elements.
    uvec4 words;
    EACH_HELD(2, words[2 * h + e] = packHalf2x16(vec2(held[h][2 * e], held[h][2 * e + 1])))
    FROM_WORDS(operand, words)
    return operand;
}
#else
const int SCRATCH_PITCH = MAX(MMA_N, MMA_K / 2) + 4;
shared uint scratch[THREADS / SUBGROUP_SIZE * MMA_M * SCRATCH_PITCH];
#define OWN_SCRATCH (int(gl_SubgroupID) * MMA_M * SCRATCH_PITCH)
#define SCRATCH(word) scratch[OWN_SCRATCH + HELD_ROW(h) * SCRATCH_PITCH + (word)]
#define FROM_SCRATCH(fragment)                                              \
    subgroup_barrier();                                                     \
    coopMatLoad(fragment, scratch, OWN_SCRATCH, SCRATCH_PITCH, ROW_MAJOR);  \
    subgroup_barrier()

void hold(FRAGMENT_C(f32) acc) {
    coopMatStore(acc, scratch, OWN_SCRATCH, SCRATCH_PITCH, ROW_MAJOR);
    subgroup_barrier();
    EACH_HELD(HELD_ACC, held[h][e] = uintBitsToFloat(SCRATCH(HELD_COLUMN(e))))
    subgroup_barrier();
}

FRAGMENT_C(f32) as_accumulator() {
    FRAGMENT_C(f32) acc;
    EACH_HELD(HELD_ACC, SCRATCH(HELD_COLUMN(e)) = floatBitsToUint(held[h][e]))
    FROM_SCRATCH(acc);
    return acc;
}

FRAGMENT_A(IN_T) as_operand() {
    FRAGMENT_A(IN_T) operand;
    EACH_HELD(HELD_WEIGHTS, if (e % 2 == 0) SCRATCH(HELD_COLUMN(e) / 2) =
              ENCODE(IN_T, held[h][e]).x | ENCODE(IN_T, held[h][e | 1]).x << 16)
    FROM_SCRATCH(operand);
    return operand;
}
#endif
