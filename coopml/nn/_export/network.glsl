// The pieces that _network.py makes a network's source from. Each starts at a line "//// title".
// They may use nothing but GLSL's built-in functions, and the plain ones only what _hlsl.py knows.
//// float16 weights

float weight(uint row, uint column) {
    return unpackHalf2x16(WEIGHTS[row + column / 2u])[column % 2u];
}
//// float32 weights

float weight(uint row, uint column) {
    return uintBitsToFloat(WEIGHTS[row + column]);
}
//// open

void layers$family(uint offset, float x[$inputs], out float y[$outputs]) {
//// plain input
    uint start = offset / 4u;
    float h0[$inputs] = x;
//// plain layer

    float $result[$rows];
    for (uint j = 0u; j < ${rows}u; j++) {
        uint row = start + ${first_word}u + ${row_words}u * j;
        float sum = $bias;
        for (uint k = 0u; k < ${columns}u; k++) sum += weight(row, k) * $operand[k];
        $result[j] = activate_$activation(sum);
    }
//// cooperative input
    uint matrices[$depth] = uint[]($offsets);
    coopvecNV<float16_t, $inputs> h0;
    for (int k = 0; k < $inputs; k++) h0[k] = float16_t(x[k]);
//// cooperative layer with bias

    coopvecNV<float16_t, $rows> $result;
    coopVecMatMulAddNV($result, $operand, gl_ComponentTypeFloat16NV,
                       WEIGHTS, offset + matrices[$number], gl_ComponentTypeFloat16NV,
                       WEIGHTS, offset + ${bias}u, gl_ComponentTypeFloat16NV,
                       $rows, $columns, $layout, false, ${stride}u);
//// cooperative layer

    coopvecNV<float16_t, $rows> $result;
    coopVecMatMulNV($result, $operand, gl_ComponentTypeFloat16NV,
                    WEIGHTS, offset + matrices[$number], gl_ComponentTypeFloat16NV,
                    $rows, $columns, $layout, false, ${stride}u);
//// cooperative relu
    // A constant vector would need VK_EXT_shader_replicated_composites.
    $result = max($result, $result * 0.0hf);
//// cooperative leaky_relu
    $result = max($result, $result * 0.01hf);
//// cooperative activation
    for (int j = 0; j < $rows; j++) $result[j] = float16_t(activate_$activation(float($result[j])));
//// output

    for (int j = 0; j < $outputs; j++) y[j] = activate_$activation(float(h$depth[j]));
//// softmax output
    float largest = y[0], total = 0.0;
    for (int j = 1; j < $outputs; j++) largest = max(largest, y[j]);
    for (int j = 0; j < $outputs; j++) total += y[j] = exp(y[j] - largest);
    for (int j = 0; j < $outputs; j++) y[j] /= total;
//// plain features
    float features[$width] = x;
//// encoded features
    float features[$width];
    encode(x, features);
//// network

void entry(float x[$inputs], out float y[$outputs]) {
$features    layers0(BASE + ${start}u, features, y);
}
//// bank

// The directory has each network's shape and offset.
void entry(uint id, float x[$inputs], out float y[$outputs]) {
    for (int j = 0; j < $outputs; j++) y[j] = uintBitsToFloat(0x7FC00000u);
    if (id >= ${count}u) return;
    uint at = BASE / 4u + ${directory}u + 2u * id;
    uint shape = WEIGHTS[at], offset = BASE + WEIGHTS[at + 1u];
$features$cases}
//// bank's case
    if (shape == ${family}u) layers$family(offset, features, y);
//// activations

float activate_none(float x) { return x; }

float activate_relu(float x) { return x < 0.0 ? 0.0 : x; }

float activate_leaky_relu(float x) { return x < 0.0 ? 0.01 * x : x; }

// The normal distribution's tail is formula 7.1.26 of Abramowitz and Stegun.
float activate_gelu(float x) {
    float t = 1.0 / (1.0 + 0.23164189 * abs(x));
    float p = 1.421413741 + t * (-1.453152027 + t * 1.061405429);
    float tail = 0.5 * t * (0.254829592 + t * (-0.284496736 + t * p)) * exp(-0.5 * x * x);
    return x * (x < 0.0 ? tail : 1.0 - tail);
}

float activate_gelu_tanh(float x) {
    return x / (1.0 + exp(-1.5957691 * x * (1.0 + 0.044715 * x * x)));
}

float activate_silu(float x) { return x / (1.0 + exp(-x)); }

float activate_sigmoid(float x) { return 1.0 / (1.0 + exp(-x)); }

// Some drivers' tanh overflows.
float activate_tanh(float x) { return abs(x) > 10.0 ? sign(x) : tanh(x); }

float activate_exp(float x) { return exp(x); }

float activate_softplus(float x) {
    float e = exp(-abs(x));
    return max(x, 0.0) + (e < 0.02 ? e * (1.0 - e * (0.5 - e / 3.0)) : log(1.0 + e));
}

float activate_hardswish(float x) {
    return x * clamp(x / 6.0 + 0.5, 0.0, 1.0);
}

float activate_squareplus(float x) {
    float rising = abs(x) > 1e9 ? abs(x) : 0.5 * (abs(x) + sqrt(x * x + 4.0));
    return x < 0.0 ? 1.0 / rising : rising;
}

// Vulkan bounds the error of sin only from -pi to pi.
float activate_sine(float x) { return sin(x - 6.28318531 * roundEven(x * 0.159154943)); }
