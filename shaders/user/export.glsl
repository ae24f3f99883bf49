// The pieces that coopml/nn/_conversion/_glsl.py makes a network's source from, for a user's own
// renderer.
// Each starts at a line "//// name". They may use nothing but GLSL's built-in functions.
//// start
// A network from coopml: $widths, with $dtype weights.
//
//   void $name(float x[$inputs], out float y[$outputs])
//   void $name(uint offset, float x[$inputs], out float y[$outputs])
//
// The weights take $size bytes of a storage buffer. `offset` is where they start, in bytes, and is
// a multiple of 64. To use a buffer of your own, define ${name}_WEIGHTS as its array of uint.
//// cooperative start
//
// It needs the features cooperativeVector, shaderFloat16 and vulkanMemoryModel, SPIR-V 1.6, and a
// maxCooperativeVectorComponents of $widest. The buffer must start at a multiple of 64 bytes.
//
// The matrices are row-major float16. For more speed, convert each to the inferencing-optimal
// layout, put the results in the same buffer at multiples of 64 bytes, and define
// ${name}_OPTIMAL_OFFSETS as their distances from `offset`, with commas between them.
$table
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_NV_cooperative_vector : require
#pragma use_vulkan_memory_model

#ifdef ${name}_OPTIMAL_OFFSETS
#define ${name}_LAYOUT gl_CooperativeVectorMatrixLayoutInferencingOptimalNV
#define ${name}_OFFSETS ${name}_OPTIMAL_OFFSETS
#else
#define ${name}_LAYOUT gl_CooperativeVectorMatrixLayoutRowMajorNV
#define ${name}_OFFSETS $offsets
#endif
//// buffer

#ifndef ${name}_WEIGHTS
layout(set = $set, binding = $binding, std430) restrict readonly buffer ${name}_Buffer {
    uint ${name}_words[];
};
#define ${name}_WEIGHTS ${name}_words
#endif
//// float16 weights

float ${name}_weight(uint row, uint column) {
    return unpackHalf2x16(${name}_WEIGHTS[row + column / 2u])[column % 2u];
}
//// float32 weights

float ${name}_weight(uint row, uint column) {
    return uintBitsToFloat(${name}_WEIGHTS[row + column]);
}
//// open

void $name(uint offset, float x[$inputs], out float y[$outputs]) {
//// plain input
    uint start = offset / 4u;
    float h0[$inputs] = x;
//// plain layer

    float $result[$rows];
    for (uint j = 0u; j < ${rows}u; j++) {
        uint row = start + ${first_word}u + ${row_words}u * j;
        float sum = $bias;
        for (uint k = 0u; k < ${columns}u; k++) sum += ${name}_weight(row, k) * $operand[k];
        $result[j] = $activated;
    }
//// cooperative input
    uint matrices[$depth] = uint[](${name}_OFFSETS);
    coopvecNV<float16_t, $inputs> h0;
    for (int k = 0; k < $inputs; k++) h0[k] = float16_t(x[k]);
//// cooperative layer with bias

    coopvecNV<float16_t, $rows> $result;
    coopVecMatMulAddNV($result, $operand, gl_ComponentTypeFloat16NV,
                       ${name}_WEIGHTS, offset + matrices[$number], gl_ComponentTypeFloat16NV,
                       ${name}_WEIGHTS, offset + ${bias}u, gl_ComponentTypeFloat16NV,
                       $rows, $columns, ${name}_LAYOUT, false, ${stride}u);
//// cooperative layer

    coopvecNV<float16_t, $rows> $result;
    coopVecMatMulNV($result, $operand, gl_ComponentTypeFloat16NV,
                    ${name}_WEIGHTS, offset + matrices[$number], gl_ComponentTypeFloat16NV,
                    $rows, $columns, ${name}_LAYOUT, false, ${stride}u);
//// cooperative relu
    // A constant vector would need VK_EXT_shader_replicated_composites.
    $result = max($result, $result * 0.0hf);
//// cooperative leaky_relu
    $result = max($result, $result * 0.01hf);
//// cooperative activation
    for (int j = 0; j < $rows; j++) $result[j] = float16_t(${name}_$activation(float($result[j])));
//// output

    for (int j = 0; j < $outputs; j++) y[j] = $activated;
//// softmax output
    float largest = y[0], total = 0.0;
    for (int j = 1; j < $outputs; j++) largest = max(largest, y[j]);
    for (int j = 0; j < $outputs; j++) total += y[j] = exp(y[j] - largest);
    for (int j = 0; j < $outputs; j++) y[j] /= total;
//// close
}

void $name(float x[$inputs], out float y[$outputs]) { $name(0u, x, y); }
//// relu

float ${name}_relu(float x) { return x < 0.0 ? 0.0 : x; }
//// leaky_relu

float ${name}_leaky_relu(float x) { return x < 0.0 ? 0.01 * x : x; }
//// gelu

// The normal distribution's tail is formula 7.1.26 of Abramowitz and Stegun.
float ${name}_gelu(float x) {
    float t = 1.0 / (1.0 + 0.23164189 * abs(x));
    float p = 1.421413741 + t * (-1.453152027 + t * 1.061405429);
    float tail = 0.5 * t * (0.254829592 + t * (-0.284496736 + t * p)) * exp(-0.5 * x * x);
    return x * (x < 0.0 ? tail : 1.0 - tail);
}
//// gelu_tanh

float ${name}_gelu_tanh(float x) {
    return x / (1.0 + exp(-1.5957691 * x * (1.0 + 0.044715 * x * x)));
}
//// silu

float ${name}_silu(float x) { return x / (1.0 + exp(-x)); }
//// sigmoid

float ${name}_sigmoid(float x) { return 1.0 / (1.0 + exp(-x)); }
//// tanh

// Some drivers' tanh overflows.
float ${name}_tanh(float x) { return abs(x) > 10.0 ? sign(x) : tanh(x); }
//// exp

float ${name}_exp(float x) { return exp(x); }
//// softplus

float ${name}_softplus(float x) {
    float e = exp(-abs(x));
    return max(x, 0.0) + (e < 0.02 ? e * (1.0 - e * (0.5 - e / 3.0)) : log(1.0 + e));
}
//// hardswish

float ${name}_hardswish(float x) {
    return x * clamp(x / 6.0 + 0.5, 0.0, 1.0);
}
//// squareplus

float ${name}_squareplus(float x) {
    float rising = abs(x) > 1e9 ? abs(x) : 0.5 * (abs(x) + sqrt(x * x + 4.0));
    return x < 0.0 ? 1.0 / rising : rising;
}
//// sine

// Vulkan bounds the error of sin only from -pi to pi.
float ${name}_sine(float x) { return sin(x - 6.28318531 * roundEven(x * 0.159154943)); }
