#version 460
#extension GL_GOOGLE_include_directive : require
// A training step on square subgroup-scope matrices. Each subgroup takes TEAM_ROWS rows forward
// and back by itself. For a layer's weight gradient they trade places through shared memory: a
// subgroup then takes all ROWS rows, for one block of inputs and some blocks of outputs.
// Defines: DOWN, ALL_DOWN, ACROSS (the fragments in TEAM_ROWS, ROWS and WIDTH); TILES (in shared
// memory; with one, inputs and gradients take turns); CONVERTS (accumulators become operands
// without passing through shared memory); ROLLED (a layer's results pass through it, so that its
// loop need not be written out); RELOADS (the input is read again on the way back, to free its
// registers); ONLY_RELU and PAIRWISE (no activation but ReLU, or but that and hardswish); and those
// of weight_gradient.glsl.
#if ATOMIC
#extension GL_EXT_shader_atomic_float : require
#endif
#define TEAM SUBGROUP_SIZE
#define TEAM_BARRIER subgroup_barrier
void subgroup_barrier();
#include "train/step.glsl"
#include "mlp/fragments.glsl"

const int SIDE = MMA_M;
// An odd pitch puts the rows of a fragment in different banks.
const int PITCH = WIDTH / 8 | 1;

shared uvec4 tiles[TILES * ROWS * PITCH];
Narrow kept[DEPTH + 1][DOWN][ACROSS], results[DOWN][ACROSS];
FRAGMENT_A(f16) operands[DOWN][ACROSS];

int blocks_of(int layer) {
    return CEIL_DIV(width_of(layer), SIDE);
}
#define FOR_EACH_BLOCK(j, layer, statement) \
    REPEAT(ACROSS, j, if (j < blocks_of(layer)) { statement; })
#define FOR_EACH_OWN(layer, statement) FOR_EACH_BLOCK(j, layer, REPEAT(DOWN, i, statement))

int slot(int tile, int row, int column) {
    return (tile * ROWS + row) * PITCH + column / 8;
}

int own_slot(int tile, int row, int column) {
    return slot(tile, int(gl_SubgroupID) * TEAM_ROWS + row, column);
}

FRAGMENT_C(f32) zeros() {
    return FRAGMENT_C(f32)(0);
}

#include "train/weight_gradient.glsl"

void put_chunk(int row, int chunk, uvec4 bytes) {
    tiles[own_slot(0, row, 0) + chunk] = bytes;
}

uvec4 get_chunk(int row, int chunk) {
    return tiles[own_slot(0, row, 0) + chunk];
}

void put_own(int tile, int i, int j, Narrow values) {
    coopMatStore(as_matrix(values), tiles, own_slot(tile, i * SIDE, j * SIDE), PITCH, ROW_MAJOR);
}

Narrow get_own(int i, int j) {
    FRAGMENT_C(f16) matrix;
    coopMatLoad(matrix, tiles, own_slot(0, i * SIDE, j * SIDE), PITCH, ROW_MAJOR);
    return from_matrix(matrix);
}

void put_kept(int layer) { FOR_EACH_OWN(layer, put_own(0, i, j, kept[layer][i][j])) }
void get_kept(int layer) { FOR_EACH_OWN(layer, kept[layer][i][j] = get_own(i, j)) }

#if CONVERTS
void set_operand(int i, int j, Narrow values) {
    operands[i][j] = FRAGMENT_A(f16)(as_matrix(values));
}
#endif

void load_operands(int tile, int layer) {
    subgroup_barrier();
    FOR_EACH_OWN(layer,
        coopMatLoad(operands[i][j], tiles, own_slot(tile, i * SIDE, j * SIDE), PITCH, ROW_MAJOR))
    subgroup_barrier();
}

FRAGMENT_C(f32) acc[DOWN];
FRAGMENT_B(f16) w[ACROSS];

// One block of columns, with its weights already loaded. It loads those of the next block.
void multiply_block(int from, int to, address weights, int j) {
    FRAGMENT_C(f32) bias = zeros();
    if (to > from && has_bias(from)) bias = load_biases(biases_of(from), j * SIDE);
    REPEAT(DOWN, i, acc[i] = bias)
    int next = min(j + 1, blocks_of(to) - 1) * SIDE, inputs = width_of(from);
    FOR_EACH_BLOCK(k, from,
        REPEAT(DOWN, i, acc[i] = coopMatMulAdd(operands[i][k], w[k], acc[i]));
        w[k] = load_weights(weights, inputs, next, k * SIDE))
}

// Takes the operands through the weights between two neighbouring layers' inputs, into `results`.
void multiply(int from, int to) {
    address weights = weights_of(min(from, to), to > from ? FRAGMENTS : TRANSPOSED_FRAGMENTS);
    int inputs = width_of(from);
    FOR_EACH_BLOCK(k, from, w[k] = load_weights(weights, inputs, 0, k * SIDE))
#if ROLLED
    [[dont_unroll]] for (int j = 0; j < blocks_of(to); j++) {
        multiply_block(from, to, weights, j);
        REPEAT(DOWN, i, put_own(0, i, j, narrowed(acc[i])))
    }
    subgroup_barrier();
    FOR_EACH_OWN(to, results[i][j] = get_own(i, j))
    subgroup_barrier();
#else
    FOR_EACH_BLOCK(j, to, multiply_block(from, to, weights, j);
                   REPEAT(DOWN, i, results[i][j] = narrowed(acc[i])))
#endif
}

bool is_hardswish(int layer) { return activation_of(layer) == KIND_hardswish; }

bool by_element(int layer) {
    return activation_of(layer) != KIND_none &&
        (SAME_LAYOUTS == 0 || !is_relu(layer) && !is_hardswish(layer));
}

#if SAME_LAYOUTS
// ReLU and its derivative work on pairs. The product keeps NaN, which max may drop. It also makes
// NaN of -infinity, and so skips the step, but selecting instead costs a fifth of the speed.
uint relu_pair(uint word) {
    f16vec2 pair = unpackFloat2x16(word);
    return packFloat2x16(fma(pair, f16vec2(0), max(pair, f16vec2(0))));
}

// Two factors take the least positive number to 1.
uint relu_backward(uint gradients, uint outputs) {
    precise f16vec2 large = unpackFloat2x16(outputs) * 4096.0hf * 4096.0hf;
    return packFloat2x16(unpackFloat2x16(gradients) * clamp(large, 0.0hf, 1.0hf));
}

f16vec2 hardsigmoid(f16vec2 pair) {
    return clamp(fma(pair, f16vec2(1.0 / 6), f16vec2(0.5)), 0.0hf, 1.0hf);
}

uint hardswish_pair(uint word) {
    return packFloat2x16(unpackFloat2x16(word) * hardsigmoid(unpackFloat2x16(word)));
}

// Where the hardsigmoid rises, the derivative is 2 * hardsigmoid - 1/2.
uint hardswish_backward(uint gradients, uint pre_activations) {
    f16vec2 factor = hardsigmoid(unpackFloat2x16(pre_activations));
    precise f16vec2 large = (1.0hf - factor) * 4096.0hf * (factor * 4096.0hf);
    f16vec2 derivatives = fma(factor - 0.5hf, clamp(large, 0.0hf, 1.0hf), factor);
    return packFloat2x16(unpackFloat2x16(gradients) * derivatives);
}
#endif

Narrow activated(int layer, Narrow values) {
#if SAME_LAYOUTS
    if (is_relu(layer)) WRITE_OUT(4, k, values[k] = relu_pair(values[k]))
#endif
#if SAME_LAYOUTS && !ONLY_RELU
    if (is_hardswish(layer)) WRITE_OUT(4, k, values[k] = hardswish_pair(values[k]))
#endif
#if !SAME_LAYOUTS || !PAIRWISE
    if (by_element(layer)) MAP(values, values, activate(layer, x))
#endif
    return values;
}

// The gradient before an activation, from the one after it.
Narrow activation_backward(int layer, Narrow gradient, Narrow kept) {
#if SAME_LAYOUTS
    if (is_relu(layer)) WRITE_OUT(4, k, gradient[k] = relu_backward(gradient[k], kept[k]))
#endif
#if SAME_LAYOUTS && !ONLY_RELU
    if (is_hardswish(layer))
        WRITE_OUT(4, k, gradient[k] = hardswish_backward(gradient[k], kept[k]))
#endif
#if !SAME_LAYOUTS || !PAIRWISE
    if (by_element(layer)) MAP(gradient, kept, x * derivative(layer, y))
#endif
    return gradient;
}

void pass_on(int layer, int i, int j) {
    Narrow result = activated(layer, results[i][j]);
    kept[layer + 1][i][j] = keeps_output(layer) ? result : results[i][j];
#if CONVERTS
    set_operand(i, j, result);
#else
    if (layer + 1 < DEPTH) put_own(0, i, j, result);
#endif
}

void forward(int layer) {
    if (CONVERTS == 0 || layer == 0) load_operands(0, layer);
    multiply(layer, layer + 1);
    FOR_EACH_OWN(layer + 1, pass_on(layer, i, j))
}

Narrow input_from(int layer, Narrow kept) {
#if ONLY_RELU
    return kept;
#else
    return keeps_output(layer - 1) ? kept : activated(layer - 1, kept);
#endif
}

void backward(int layer) {
    if (layer == DEPTH - 1) begin_tile_acc();
    REPEAT(TURNS, turn, prefetch_acc(layer, turn))
    if (RELOADS != 0 && layer == 0) put_inputs();
    else { FOR_EACH_OWN(layer, put_own(0, i, j, input_from(layer, kept[layer][i][j]))) }
#if TILES == 1
    barrier();
    load_columns(layer);
    barrier();
#endif
    FOR_EACH_OWN(layer + 1, put_own(TILES - 1, i, j, kept[layer + 1][i][j]))
    barrier();
#if TILES == 2
    load_columns(layer);
#endif
    REPEAT(TURNS, turn, add_weight_gradient(layer, turn))
    bool goes_on = layer > 0 || INPUT_GRADIENT != 0;
    if (goes_on) load_operands(TILES - 1, layer + 1);
    barrier();
    if (!goes_on) return;
    multiply(layer + 1, layer);
    FOR_EACH_OWN(layer, kept[layer][i][j] =
                            activation_backward(layer - 1, results[i][j], kept[layer][i][j]))
}

void main() {
    clear_acc();
    train(int(gl_SubgroupID), gl_SubgroupInvocationID);
}
