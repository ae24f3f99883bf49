// The derivatives of activations.glsl, for float. At a kink they are those of PyTorch.
float derivative_none(float x) { return 1; }
float derivative_relu(float x) { return x > 0 ? 1 : 0; }
float derivative_leaky_relu(float x) { return x > 0 ? 1 : 0.01; }
float derivative_hardswish(float x) { return x <= -3 ? 0 : x >= 3 ? 1 : x * (1.0 / 3) + 0.5; }
float derivative_exp(float x) { return activate_exp(x); }
float derivative_softplus(float x) { return activate_sigmoid(x); }

float derivative_sigmoid(float x) {
    float small = activate_exp(-abs(x));
    return small / ((1 + small) * (1 + small));
}

float derivative_tanh(float x) { return 4 * derivative_sigmoid(2 * x); }

// Keeps NaN. The curve has flattened out by `limit`, and further on a factor x would meet a zero.
float clamp_magnitude(float x, float limit) { return abs(x) > limit ? with_sign_of(limit, x) : x; }

float derivative_silu(float x) {
    return activate_sigmoid(x) + clamp_magnitude(x, 200) * derivative_sigmoid(x);
}

float derivative_gelu(float x) {
    x = clamp_magnitude(x, 20);
    float bell = activate_exp(-0.5 * x * x);
    float tail = bell * (0.5 * scaled_erfc(abs(x) * 0.70710678) - abs(x) * 0.39894228);
    return x < 0 ? tail : 1 - tail;
}

float derivative_gelu_tanh(float x) {
    x = clamp_magnitude(x, 20);
    float u = 1.59576912 * x * (1 + 0.044715 * x * x);
    return activate_sigmoid(u) +
        x * derivative_sigmoid(u) * 1.59576912 * (1 + 3 * 0.044715 * x * x);
}

float derivative_squareplus(float x) {
    x = clamp_magnitude(x, 1e9);
    return activate_squareplus(x) / sqrt(x * x + 4);
}

float derivative_sine(float x) {
    float half_sine = activate_sine(x / 2);
    return 1 - 2 * half_sine * half_sine;
}

#define DERIVATIVE(name, x) JOIN(derivative_, name)(x)
