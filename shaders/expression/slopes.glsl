// The derivatives of activations.glsl, for float. At a kink they are those of PyTorch.
float slope_none(float x) { return 1; }
float slope_relu(float x) { return x > 0 ? 1 : 0; }
float slope_leaky_relu(float x) { return x > 0 ? 1 : 0.01; }
float slope_hardswish(float x) { return x <= -3 ? 0 : x >= 3 ? 1 : x * (1.0 / 3) + 0.5; }
float slope_exp(float x) { return activate_exp(x); }
float slope_softplus(float x) { return activate_sigmoid(x); }

float slope_sigmoid(float x) {
    float small = activate_exp(-abs(x));
    return small / ((1 + small) * (1 + small));
}

float slope_tanh(float x) { return 4 * slope_sigmoid(2 * x); }

// The curve has flattened out by `limit`, and further on a factor x would meet a zero.
float held(float x, float limit) { return abs(x) > limit ? with_sign_of(limit, x) : x; }

float slope_silu(float x) { return activate_sigmoid(x) + held(x, 200) * slope_sigmoid(x); }

float slope_gelu(float x) {
    x = held(x, 20);
    float bell = activate_exp(-0.5 * x * x);
    float tail = bell * (0.5 * scaled_erfc(abs(x) * 0.70710678) - abs(x) * 0.39894228);
    return x < 0 ? tail : 1 - tail;
}

float slope_gelu_tanh(float x) {
    x = held(x, 20);
    float u = 1.59576912 * x * (1 + 0.044715 * x * x);
    return activate_sigmoid(u) + x * slope_sigmoid(u) * 1.59576912 * (1 + 3 * 0.044715 * x * x);
}

float slope_squareplus(float x) {
    x = held(x, 1e9);
    return activate_squareplus(x) / sqrt(x * x + 4);
}

float slope_sine(float x) {
    float half_sine = activate_sine(x / 2);
    return 1 - 2 * half_sine * half_sine;
}

#define SLOPE(name, x) JOIN(slope_, name)(x)
