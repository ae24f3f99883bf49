// Activations of a cooperative vector, in place. A sum that is not finite stays so, whatever the
// function makes of it: it may have overflowed, and max may drop a NaN.
#ifndef VECTOR_ACTIVATIONS_INCLUDED
#define VECTOR_ACTIVATIONS_INCLUDED
// The others go element by element, which takes a vector out of the matrix units' layout.
#define WHOLE_none 1
#define WHOLE_relu 2
#define WHOLE_leaky_relu 3
#define WHOLE_gelu 0
#define WHOLE_gelu_tanh 0
#define WHOLE_silu 0
#define WHOLE_sigmoid 0
#define WHOLE_tanh 0
#define WHOLE_exp 0
#define WHOLE_sine 0
#define WHOLE_softplus 0
#define WHOLE_squareplus 0

#define ACTIVATE_VECTOR(name, v, length)                                      \
    {                                                                         \
        if (WHOLE_##name == WHOLE_relu) v = max(v, v * 0.0hf);                \
        if (WHOLE_##name == WHOLE_leaky_relu) v = max(v, v * 0.01hf);         \
        if (WHOLE_##name == 0)                                                \
            [[unroll]] for (int e = 0; e < length; e++)                       \
                v[e] = fma(v[e], 0.0hf, float16_t(ACTIVATE(name, float(v[e])))); \
    }
#endif
