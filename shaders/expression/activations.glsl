// The activations of csrc/ops/expression/activation.h, for the type `real`. Each keeps NaN.
// Defines: FAST_MATH (results are rounded to 16 bits, so the hardware's exp and log will do).
#if IS_FLOAT && FAST_MATH
// They choose with mix(), since ?: is a branch, and a tile has hundreds of copies to compile.
real activate_exp(real x) { return mix(exp2(x * LOG2_E), x, isnan(x)); }
real activate_sigmoid(real x) { return 1 / (1 + activate_exp(-x)); }

// log2 of the normal distribution's tail beyond x. That tail is within 2.4e-5 of its value up to 4,
// and within 7e-4 until it underflows.
const float TAIL_FIT[] = {4.111774e-8,   -2.4269818e-6, 6.1449384e-5, -8.856299e-4, 8.2050115e-3,
                          -5.3116556e-2, -0.45950904,   -1.150771,    -1.0000341};

real activate_gelu(real x) {
    real magnitude = min(abs(x), 14.5);
    HORNER(exponent, TAIL_FIT, magnitude);
    real tail = exp2(exponent);
    return x * mix(1 - tail, tail, x < 0);
}

real activate_tanh(real x) {
    real magnitude = min(abs(x), real(20));
    real result = mix(1 - 2 / (exp2(2 * LOG2_E * magnitude) + 1),
                      magnitude - magnitude * magnitude * magnitude / 3, magnitude < 0.04);
    return mix(with_sign_of(result, x), x, isnan(x));
}

real softplus_tail(real x) { return x < 0.02 ? x * (1 - x * (0.5 - x / 3)) : log(1 + x); }
#else
real activate_exp(real x) { return math_exp(x); }
real activate_sigmoid(real x) { return math_sigmoid(x); }
real activate_gelu(real x) { return math_gelu(x); }
real activate_tanh(real x) { return math_tanh(x); }
real softplus_tail(real x) { return math_log1p(x); }
#endif

real activate_relu(real x) { return x < 0 ? real(0) : x; }
real activate_leaky_relu(real x) { return x < 0 ? real(0.01LF) * x : x; }
real activate_hardswish(real x) { return x * clamp(x * (real(1) / 6) + 0.5, real(0), real(1)); }
real activate_silu(real x) { return x * activate_sigmoid(x); }

// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel.
real activate_gelu_tanh(real x) {
    return x * activate_sigmoid(real(1.5957691216057307118LF) * x * (1 + real(0.044715LF) * x * x));
}

real activate_softplus(real x) {
    return isnan(x) ? x : activate_relu(x) + softplus_tail(activate_exp(-abs(x)));
}

// The values at x and -x multiply to 1.
real activate_squareplus(real x) {
    real rising = abs(x) > 1e9 ? abs(x) : (abs(x) + sqrt(x * x + 4)) / 2;
    return isnan(x) ? x : x < 0 ? 1 / rising : rising;
}

// Unlike math_sin it has no loop, which a tile would copy for each of its registers.
// Past |x| = 25,000, the error grows to that of rounding x.
real activate_sine(real x) {
    real turns = roundEven(x * real(0.31830988618379067154LF));
    precise real r = x - turns * real(3.140625LF) - turns * real(9.67502593994140625e-4LF) -
                     turns * real(1.5099579909783764322e-7LF);
    r = clamp(r, real(-1.6), real(1.6));
    real series = 1;
    [[unroll]] for (int k = BY_TYPE(6, 11); k > 0; k--)
        series = 1 - series * r * r * (1 / real(2 * k * (2 * k + 1)));
    if (isnan(x) || isinf(x)) return real(NAN);
    return fract(turns / 2) == 0 ? r * series : -r * series;
}

#define activate_none(x) (x)
#define ACTIVATE(name, x) JOIN(activate_, name)(x)
