// A network as a function of one thread, under any control flow:
//   void NETWORK(address family, int member, float x[THREAD_INPUTS], out float y[THREAD_OUTPUTS])
// On cooperative vectors, accumulators are float16. A thread whose results are not all finite
// starts again in plain arithmetic, so that NaN and infinity come out only where float32
// accumulators give them. Cooperative matrices take only the calls that a whole subgroup makes.
//
// It may be included once for each of several networks, and undefines all of these.
// Defines: NETWORK; THREAD_T (its dtype); THREAD_INPUTS, THREAD_OUTPUTS, THREAD_WIDTH (the widest),
// THREAD_DEPTH; THREAD_IN_BLOCKS (else weights are row-major); THREAD_SOFTMAX; THREAD_MEMBER_SIZE;
// THREAD_VECTORS; THREAD_MATRICES (after user/subgroup.glsl), and then THREAD_TURNS (how many
// members a subgroup may ask for); the list THREAD_LAYERS of LAYER(id, id + 1, inputs, outputs,
// activation, bias, and in bytes: weights, biases, the vectors' weights, their biases).
#include "mlp/blocks.glsl"
#define OWN(name) JOIN(NETWORK, name)
#define ROUNDED(x) CONVERT(THREAD_T, x)

// Written out, the values stay in registers. That pays only where this may be the usual path.
#if THREAD_VECTORS || THREAD_WIDTH > 64 || IS_CPU
#define EACH_INPUT(k, zero, stride) \
    [[dont_unroll]] for (int k = zero; k < THREAD_WIDTH; k += stride)
#else
#define EACH_INPUT(k, zero, stride) [[unroll]] for (int k = 0; k < THREAD_WIDTH; k += stride)
#endif

// By this prefix, the translator to OpenCL does not clear them in threads that never use them.
#define SCRATCH(name) JOIN(scratch_, OWN(name))
float SCRATCH(_values)[THREAD_WIDTH], SCRATCH(_results)[THREAD_WIDTH];

float OWN(_activate)(const int layer, float x) {
#define LAYER(id, next, inputs, outputs, name, bias, w, b, vector_w, vector_b) \
    if (layer == id) x = ACTIVATE(name, x);
    THREAD_LAYERS
#undef LAYER
    return x;
}

// Runs one layer, from the values to the results, without the activation of the last layer.
void OWN(_layer)(const int layer, const int inputs, const int outputs, const bool has_bias,
                 address weights, address biases) {
    const int PER_LOAD = 16 / SIZE(THREAD_T), AT_ONCE = 4;
    int zero = unknown_zero(weights);
    [[dont_unroll]] for (int first = zero; first < outputs; first += AT_ONCE) {
        vec4 acc = has_bias ? uintBitsToFloat(load_bytes(advance(biases, first, 4), 16)) : vec4(0);
        EACH_INPUT(k, zero, PER_LOAD) {
            if (k >= inputs) break;
            [[unroll]] for (int j = 0; j < AT_ONCE; j++) {
                int at = THREAD_IN_BLOCKS != 0
                    ? weight_offset(inputs, first, 0) + weight_offset(inputs, j, k)
                    : (first + j) * ROUND_UP(inputs, BLOCK) + k;
                uvec4 w = load_bytes(advance(weights, at, SIZE(THREAD_T)), 16);
                [[unroll]] for (int e = 0; e < PER_LOAD; e++) {
                    float value = SCRATCH(_values)[min(k + e, THREAD_WIDTH - 1)];
                    if (k + e < inputs) acc[j] += value * LANE(THREAD_T, w, e);
                }
            }
        }
        UNROLL_TILE for (int j = 0; j < AT_ONCE; j++)
            if (first + j < outputs)
                SCRATCH(_results)[first + j] = layer == THREAD_DEPTH - 1
                    ? acc[j] : ROUNDED(OWN(_activate)(layer, acc[j]));
    }
    if (layer == THREAD_DEPTH - 1) return;
    EACH_INPUT(k, zero, 1) if (k < outputs) SCRATCH(_values)[k] = SCRATCH(_results)[k];
}

void OWN(_plainly)(address memory) {
#define LAYER(id, next, inputs, outputs, name, bias, w, b, vector_w, vector_b) \
    OWN(_layer)(id, inputs, outputs, bias != 0, advance(memory, w, 1), advance(memory, b, 1));
    THREAD_LAYERS
#undef LAYER
}

#if THREAD_OUTPUTS > 128
#define EACH_OUTPUT [[dont_unroll]] for (int j = 0; j < THREAD_OUTPUTS; j++)
#else
#define EACH_OUTPUT UNROLL_TILE for (int j = 0; j < THREAD_OUTPUTS; j++)
#endif

#if THREAD_VECTORS
#include "core/vectors.glsl"

// Unless it `finishes`, it leaves out the last layer's activation.
VECTOR(THREAD_OUTPUTS) OWN(_on_vectors)(address memory, VECTOR(THREAD_INPUTS) v0,
                                        const bool finishes) {
#define LAYER(id, next, inputs, outputs, name, bias, w, b, vector_w, vector_b)                     \
    VECTOR(outputs) v##next;                                                                       \
    VECTOR_LAYER(v##next, v##id, memory, vector_w, bias, vector_b, outputs, inputs);               \
    if (next < THREAD_DEPTH || finishes) { ACTIVATE_VECTOR(name, v##next, outputs); }
    THREAD_LAYERS
#undef LAYER
    return JOIN(v, THREAD_DEPTH);
}

// Gives the last layer's pre-activations, and whether they are finite.
bool OWN(_try_vectors)(address memory, float x[THREAD_INPUTS], out float y[THREAD_OUTPUTS]) {
    VECTOR(THREAD_INPUTS) inputs;
    [[unroll]] for (int k = 0; k < THREAD_INPUTS; k++) inputs[k] = float16_t(x[k]);
    VECTOR(THREAD_OUTPUTS) acc = OWN(_on_vectors)(memory, inputs, false);
    f16vec2 zeros = f16vec2(0);
    [[unroll]] for (int j = 0; j < THREAD_OUTPUTS; j += 2)
        zeros = fma(f16vec2(acc[j], acc[min(j + 1, THREAD_OUTPUTS - 1)]), f16vec2(0), zeros);
    EACH_OUTPUT y[j] = float(acc[j]);
    return !isnan(zeros.x + zeros.y);
}
#elif THREAD_MATRICES
#include "mlp/thread_matrices.glsl"
#endif

// The last layer's activation.
void OWN(_finish)(inout float y[THREAD_OUTPUTS]) {
#if THREAD_SOFTMAX
    float largest = -INFINITY, total = 0;
    EACH_OUTPUT largest = max(largest, y[j]);
    EACH_OUTPUT total += y[j] = activate_exp(y[j] - largest);
    EACH_OUTPUT y[j] /= total;
#else
    EACH_OUTPUT y[j] = OWN(_activate)(THREAD_DEPTH - 1, y[j]);
#endif
}

void NETWORK(address family, int member, float x[THREAD_INPUTS], out float y[THREAD_OUTPUTS]) {
    address memory = advance(family, member, THREAD_MEMBER_SIZE);
#if THREAD_VECTORS
    if (!OWN(_try_vectors)(memory, x, y))
#elif THREAD_MATRICES
    if (whole_subgroup_calls(member, THREAD_TURNS)) OWN(_in_turns)(family, member, x, y);
    else
#endif
    {
        UNROLL_TILE for (int k = 0; k < THREAD_INPUTS; k++) SCRATCH(_values)[k] = ROUNDED(x[k]);
        OWN(_plainly)(memory);
        EACH_OUTPUT y[j] = SCRATCH(_results)[j];
    }
    OWN(_finish)(y);
}

#undef ROUNDED
#undef OWN
#undef SCRATCH
#undef EACH_INPUT
#undef EACH_OUTPUT
#undef NETWORK
#undef THREAD_T
#undef THREAD_INPUTS
#undef THREAD_OUTPUTS
#undef THREAD_WIDTH
#undef THREAD_DEPTH
#undef THREAD_IN_BLOCKS
#undef THREAD_SOFTMAX
#undef THREAD_MEMBER_SIZE
#undef THREAD_VECTORS
#undef THREAD_MATRICES
#undef THREAD_TURNS
#undef THREAD_LAYERS
