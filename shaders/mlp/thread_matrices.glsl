// The part of thread.glsl in which a whole subgroup runs its threads' rows on cooperative matrices,
// with float32 accumulators. Its entry is OWN(_in_turns). Computed padding is cleared after each
// layer: think of an infinite input times a zero weight.
//
// Defines, and undefines: THREAD_IN_REGISTERS (fragments have the layout of quads.comp);
// THREAD_FRAGMENTS (of rows, at a time); THREAD_STEPS (fragments across the widest layer);
// THREAD_PITCH (of `staged`); THREAD_MATRIX_COPY (in bytes, where the fragments' weights start).
#define OWN_ROW (int(gl_SubgroupInvocationID) * THREAD_PITCH)
// Written out, or in a large kernel NVIDIA's driver leaves the fragments in memory.
#define EACH_FRAGMENT(statement) REPEAT(THREAD_FRAGMENTS, i, statement)
#define FRAGMENT_AT(first_row, chunk) \
    staged, (first_row + i * MMA_M) * THREAD_PITCH + chunk, THREAD_PITCH, ROW_MAJOR

FRAGMENT_A(f16) OWN(_operands)[THREAD_FRAGMENTS][THREAD_STEPS];
FRAGMENT_C(f32) OWN(_acc)[THREAD_FRAGMENTS];

// From the operands to the accumulators, for MMA_N outputs.
void OWN(_multiply)(const int inputs, const bool has_bias, address weights, address biases,
                    int column) {
    FRAGMENT_C(f32) bias = FRAGMENT_C(f32)(0);
    if (has_bias) bias = load_biases(biases, column);
    EACH_FRAGMENT(OWN(_acc)[i] = bias)
    FRAGMENT_B(f16) w;
    REPEAT(THREAD_STEPS, k, if (k * MMA_K < inputs) {
        w = load_weights(weights, inputs, column, k * MMA_K);
        EACH_FRAGMENT(OWN(_acc)[i] = coopMatMulAdd(OWN(_operands)[i][k], w, OWN(_acc)[i]))
    })
}

// Eight inputs as float16.
uvec4 OWN(_chunk)(float x[THREAD_INPUTS], const int chunk) {
#define INPUT(k) (k < THREAD_INPUTS ? x[min(k, THREAD_INPUTS - 1)] : 0)
    uvec4 words;
    WRITE_OUT(4, n, words[n] = pack_pair(INPUT(8 * chunk + 2 * n), INPUT(8 * chunk + 2 * n + 1)))
    return words;
#undef INPUT
}

#if THREAD_IN_REGISTERS
// An accumulator becomes the next layer's operand where it lies. Only the network's inputs and
// outputs pass through shared memory, a block at a time.
uvec4 OWN(_hidden)[THREAD_FRAGMENTS][THREAD_STEPS];

void OWN(_take_block)(float x[THREAD_INPUTS], const int k) {
    WRITE_OUT(2, n, staged[OWN_ROW + n] = OWN(_chunk)(x, 2 * k + n))
    subgroup_barrier();
    EACH_FRAGMENT(coopMatLoad(OWN(_operands)[i][k], FRAGMENT_AT(0, 0)))
    subgroup_barrier();
}

// The matrix units give NaN a positive sign, so a maximum of the bits keeps it.
float OWN(_activate_acc)(const int layer, float x) {
#define LAYER(id, next, inputs, outputs, name, bias, w, b, vector_w, vector_b) \
    if (layer == id && IS(name, relu)) return intBitsToFloat(max(floatBitsToInt(x), 0));
    THREAD_LAYERS
#undef LAYER
    return OWN(_activate)(layer, x);
}

void OWN(_keep_block)(const int layer, const int outputs, const int j) {
    int kept = outputs - j * BLOCK - int(gl_SubgroupInvocationID % 4) * 2;
    EACH_FRAGMENT({
        WRITE_OUT(8, e, OWN(_acc)[i][e] = OWN(_activate_acc)(layer, OWN(_acc)[i][e]))
        OWN(_hidden)[i][j] = narrowed(OWN(_acc)[i]);
        if (outputs < (j + 1) * BLOCK)
            OWN(_hidden)[i][j] &= uvec2(keep_bytes(uvec4(~0u), 2 * kept).x,
                                        keep_bytes(uvec4(~0u), 2 * (kept - 8)).x).xyxy;
    })
}

void OWN(_give_block)(inout float y[THREAD_OUTPUTS], const int j) {
    EACH_FRAGMENT(coopMatStore(OWN(_acc)[i], FRAGMENT_AT(0, 0)))
    subgroup_barrier();
    WRITE_OUT(4, n, vec4 acc = uintBitsToFloat(staged[OWN_ROW + n]); WRITE_OUT(4, e,
        if (j * BLOCK + 4 * n + e < THREAD_OUTPUTS) y[j * BLOCK + 4 * n + e] = acc[e]))
    subgroup_barrier();
}

void OWN(_matrix_layer)(const int layer, const int inputs, const int outputs, const bool has_bias,
                        address weights, address biases, inout float y[THREAD_OUTPUTS]) {
    REPEAT(THREAD_STEPS, k, if (layer > 0 && k * BLOCK < inputs)
        EACH_FRAGMENT(FROM_WORDS(OWN(_operands)[i][k], OWN(_hidden)[i][k])))
    REPEAT(THREAD_STEPS, j, if (j * BLOCK < outputs) {
        OWN(_multiply)(inputs, has_bias, weights, biases, j * BLOCK);
        if (layer < THREAD_DEPTH - 1) OWN(_keep_block)(layer, outputs, j);
        else OWN(_give_block)(y, j);
    })
}
#else
// Without knowing who holds which element, a layer leaves its accumulators in shared memory, in the
// place of its inputs. Each thread then activates and narrows its own row.
void OWN(_matrix_layer)(const int layer, const int inputs, const int outputs, const bool has_bias,
                        address weights, address biases, inout float y[THREAD_OUTPUTS]) {
    int zero = unknown_zero(weights);
    subgroup_barrier();
    [[dont_unroll]] for (int row = 0; row < SUBGROUP_SIZE; row += THREAD_FRAGMENTS * MMA_M) {
        REPEAT(THREAD_STEPS, k, if (k * MMA_K < inputs)
            EACH_FRAGMENT(coopMatLoad(OWN(_operands)[i][k], FRAGMENT_AT(row, k * MMA_K / 8))))
        subgroup_barrier();
        [[dont_unroll]] for (int column = zero; column < outputs; column += MMA_N) {
            OWN(_multiply)(inputs, has_bias, weights, biases, column & -MMA_N);
            EACH_FRAGMENT(coopMatStore(OWN(_acc)[i], FRAGMENT_AT(row, column / 4)))
        }
    }
    subgroup_barrier();
    if (layer == THREAD_DEPTH - 1) {
        EACH_OUTPUT y[j] = uintBitsToFloat(staged[OWN_ROW + j / 4][j % 4]);
        subgroup_barrier();  // The next network's rows may have another pitch.
        return;
    }
    [[dont_unroll]] for (int chunk = zero; 8 * chunk < ROUND_UP(outputs, BLOCK); chunk++) {
        uvec4 words;
        WRITE_OUT(2, n, vec4 acc = uintBitsToFloat(staged[OWN_ROW + 2 * chunk + n]);
                  WRITE_OUT(4, e, acc[e] = OWN(_activate)(layer, acc[e]))
                  words[2 * n] = pack_pair(acc.x, acc.y);
                  words[2 * n + 1] = pack_pair(acc.z, acc.w))
        if (outputs % BLOCK != 0) words = keep_bytes(words, 2 * (outputs - 8 * chunk));
        staged[OWN_ROW + chunk] = words;
    }
}
#endif

void OWN(_on_matrices)(address memory, float x[THREAD_INPUTS], out float y[THREAD_OUTPUTS]) {
#if THREAD_IN_REGISTERS
    REPEAT(THREAD_STEPS, k, if (k * BLOCK < THREAD_INPUTS) OWN(_take_block)(x, k))
#else
    UNROLL_TILE for (int chunk = 0; 8 * chunk < ROUND_UP(THREAD_INPUTS, BLOCK); chunk++)
        staged[OWN_ROW + chunk] = OWN(_chunk)(x, chunk);
#endif
#define LAYER(id, next, inputs, outputs, name, bias, w, b, vector_w, vector_b)                     \
    OWN(_matrix_layer)(id, inputs, outputs, bias != 0, advance(memory, THREAD_MATRIX_COPY + w, 1), \
                       advance(memory, b, 1), y);
    THREAD_LAYERS
#undef LAYER
}

// Gives the last layer's pre-activations. Each member that is asked for runs all the rows, and a
// thread keeps what its own one gives.
void OWN(_in_turns)(address family, int member, float x[THREAD_INPUTS],
                    out float y[THREAD_OUTPUTS]) {
    uint waiting = ALL_LANES;
    do {
        int chosen = next_member(member, waiting);
        float z[THREAD_OUTPUTS];
        OWN(_on_matrices)(advance(family, chosen, THREAD_MEMBER_SIZE), x, z);
        EACH_OUTPUT y[j] = mix(y[j], z[j], THREAD_TURNS == 1 || member == chosen);
    } while (THREAD_TURNS > 1 && waiting != 0);
}

#undef OWN_ROW
#undef EACH_FRAGMENT
#undef FRAGMENT_AT
#undef THREAD_IN_REGISTERS
#undef THREAD_FRAGMENTS
#undef THREAD_STEPS
#undef THREAD_PITCH
#undef THREAD_MATRIX_COPY
