#version 460
#extension GL_GOOGLE_include_directive : require
// A whole network in plain arithmetic. A workgroup keeps ROWS rows of activations in shared memory,
// and for each layer a thread computes PART_ROWS rows x 8 outputs. Adjacent threads take adjacent
// rows, so they read the same weights.
#define TEAM THREADS
#define TEAM_BARRIER barrier
#include "mlp/staged.glsl"

const int PART_COLUMNS = 8, ROW_THREADS = THREADS / (WIDTH / PART_COLUMNS);
const int PART_ROWS = ROWS / ROW_THREADS;

shared vec4 activations[WIDTH / 4][ROWS];

vec4 four_of(uvec4 bytes, const int first) {
    return vec4(LANE(NET_T, bytes, first), LANE(NET_T, bytes, first + 1),
                LANE(NET_T, bytes, first + 2), LANE(NET_T, bytes, first + 3));
}

void put_chunk(int row, int chunk, uvec4 bytes) {
    [[unroll]] for (int e = 0; e < CHUNK; e += 4)
        activations[(chunk * CHUNK + e) / 4][row] = four_of(bytes, e);
}

uvec4 get_chunk(int row, int chunk) {
    uvec4 bytes = uvec4(0);
    [[unroll]] for (int e = 0; e < CHUNK; e++) {
        vec4 four = activations[chunk * CHUNK / 4 + e / 4][row];
        set_lane(bytes, SIZE(NET_T), e, ENCODE(NET_T, four[e % 4]));
    }
    return bytes;
}

float get_logit(int row, int column) {
    return activations[column / 4][row][column % 4];
}

void run_layer(const int layer, const int inputs, const int outputs, const bool has_bias,
               address weights, address biases) {
    int first_row = int(gl_LocalInvocationIndex % ROW_THREADS);
    int first_column = int(gl_LocalInvocationIndex / ROW_THREADS) * PART_COLUMNS;
    bool busy = first_column < outputs;

    float acc[PART_ROWS][PART_COLUMNS];
    [[unroll]] for (int j = 0; j < PART_COLUMNS; j++) {
        float bias = has_bias && busy ? LOAD(f32, biases, first_column + j) : 0;
        [[unroll]] for (int i = 0; i < PART_ROWS; i++) acc[i][j] = bias;
    }
    [[dont_unroll]] for (int k = 0; busy && k < inputs; k += 4) {
        vec4 x[PART_ROWS];
        [[unroll]] for (int i = 0; i < PART_ROWS; i++)
            x[i] = activations[k / 4][first_row + i * ROW_THREADS];
        address block = advance(weights, weight_offset(inputs, first_column, k), SIZE(NET_T));
        [[unroll]] for (int j = 0; j < PART_COLUMNS; j++) {
            uvec4 bytes = load_bytes(advance(block, j * BLOCK, SIZE(NET_T)), 4 * SIZE(NET_T));
            vec4 w = four_of(bytes, 0);
            [[unroll]] for (int i = 0; i < PART_ROWS; i++)
                [[unroll]] for (int e = 0; e < 4; e++) acc[i][j] += x[i][e] * w[e];
        }
    }
    barrier();
    if (!busy) return;

    [[unroll]] for (int i = 0; i < PART_ROWS; i++)
        [[unroll]] for (int j = 0; j < PART_COLUMNS; j += 4)
            activations[(first_column + j) / 4][first_row + i * ROW_THREADS] =
                vec4(acc[i][j], acc[i][j + 1], acc[i][j + 2], acc[i][j + 3]);

    // From shared memory, so that the loop can stay rolled and the activation is compiled once.
    [[dont_unroll]] for (int part = 0; part < PART_ROWS * PART_COLUMNS / 4; part++) {
        int row = first_row + part % PART_ROWS * ROW_THREADS;
        int column = first_column + part / PART_ROWS * 4;
        vec4 y = activations[column / 4][row];
        [[unroll]] for (int e = 0; e < 4; e++) {
            y[e] = activate(layer, y[e]);
            if (layer != SOFTMAX_LAYER) y[e] = CONVERT(NET_T, y[e]);
            // An infinite input would have made the padding NaN.
            if (outputs % PART_COLUMNS != 0 && column + e >= outputs) y[e] = 0;
        }
        activations[column / 4][row] = y;
    }
}

void main() {
    run_network(0, gl_LocalInvocationIndex);
}
