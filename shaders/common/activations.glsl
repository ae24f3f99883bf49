// The activations of csrc/ops/activation.h, for the type `real`. Each keeps NaN.
real activate_relu(real x) { return x < 0 ? real(0) : x; }
real activate_leaky_relu(real x) { return x < 0 ? real(0.01LF) * x : x; }
real activate_sigmoid(real x) { return 1 / (1 + math_exp(-x)); }
real activate_silu(real x) { return x * activate_sigmoid(x); }
real activate_tanh(real x) { return math_tanh(x); }
real activate_exp(real x) { return math_exp(x); }
real activate_sine(real x) { return math_sin(x); }
real activate_gelu(real x) { return x * (math_erfc(-x * SQRT_HALF) / 2); }

// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel.
real activate_gelu_tanh(real x) {
    return x * activate_sigmoid(real(1.5957691216057307118LF) * x * (1 + real(0.044715LF) * x * x));
}

real activate_softplus(real x) {
    return isnan(x) ? x : activate_relu(x) + math_log1p(math_exp(-abs(x)));
}

// The values at x and -x multiply to 1.
real activate_squareplus(real x) {
    real rising = abs(x) > 1e9 ? abs(x) : (abs(x) + sqrt(x * x + 4)) / 2;
    return isnan(x) ? x : x < 0 ? 1 / rising : rising;
}

#define activate_none(x) (x)
#define ACTIVATE(name, x) JOIN(activate_, name)(x)
