// Cooperative vectors of float16.
#ifndef VECTORS_INCLUDED
#define VECTORS_INCLUDED
#define VECTOR(length) coopvecNV<float16_t, length>
#define ALL(length, value) VECTOR(length)(float16_t(value))
#define VECTOR_LAYOUT gl_CooperativeVectorMatrixLayoutInferencingOptimalNV

layout(buffer_reference, std430, buffer_reference_align = 64)
    restrict readonly buffer VectorWeights { float16_t values[]; };

// Offsets are in bytes from `base`.
#define VECTOR_PRODUCT(y, x, base, matrix, outputs, inputs)                                        \
    coopVecMatMulNV(y, x, gl_ComponentTypeFloat16NV, VectorWeights(base).values, matrix,           \
                    gl_ComponentTypeFloat16NV, outputs, inputs, VECTOR_LAYOUT, false, 0)
#define VECTOR_LAYER(y, x, base, matrix, has_bias, bias, outputs, inputs)                          \
    if (has_bias != 0)                                                                             \
        coopVecMatMulAddNV(y, x, gl_ComponentTypeFloat16NV, VectorWeights(base).values, matrix,    \
                           gl_ComponentTypeFloat16NV, VectorWeights(base).values, bias,            \
                           gl_ComponentTypeFloat16NV, outputs, inputs, VECTOR_LAYOUT, false, 0);   \
    else                                                                                           \
        VECTOR_PRODUCT(y, x, base, matrix, outputs, inputs)

// In place. A sum that is not finite stays so, whatever the function makes of it, since it may have
// overflowed. Going element by element takes a vector out of the matrix units' layout, and is slow.
#define ACTIVATE_VECTOR(name, v, length)                                                           \
    if (IS(name, relu)) v = max(v, v * 0.0hf);                                                     \
    else if (IS(name, leaky_relu)) v = max(v, v * 0.01hf);                                         \
    else if (IS(name, hardswish))                                                                  \
        v = v * min(max(fma(v, ALL(length, 1.0 / 6), ALL(length, 0.5)), ALL(length, 0)),           \
                    ALL(length, 1));                                                               \
    else if (!IS(name, none)) [[unroll]] for (int e = 0; e < length; e++)                          \
        v[e] = fma(v[e], 0.0hf, float16_t(ACTIVATE(name, float(v[e]))))
#endif
