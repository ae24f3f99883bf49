// What running and training a network on cooperative matrices share.
// Defines: NARROWS (there are float16 accumulators);
// BY_THREAD (each thread's elements of a fragment of weights lie side by side);
// SAME_LAYOUTS (float16 and float32 accumulators keep a thread's eight elements in the same
// places).
#include "core/matrices.glsl"
#include "core/repeat.glsl"

layout(buffer_reference, std430, buffer_reference_align = 16) restrict readonly buffer Vectors {
    uvec4 values[];
};

#if SAME_LAYOUTS
#define FOR_EACH_ELEMENT(matrix, statement) REPEAT(8, e, statement)
#else
#define FOR_EACH_ELEMENT(matrix, statement) \
    UNROLL_TILE for (int e = 0; e < matrix.length(); e++) { statement; }
#endif

FRAGMENT_B(f16) load_weights(address weights, int inputs, int first_output, int first_input) {
    FRAGMENT_B(f16) w;
#if BY_THREAD
    // One wide load, where NVIDIA's driver would read each element by itself.
    int part = first_output % BLOCK / MMA_N * (BLOCK / MMA_K) + first_input % BLOCK / MMA_K;
    int block = weight_offset(inputs, first_output - first_output % BLOCK,
                              first_input - first_input % BLOCK);
    address own = advance(weights, int(gl_SubgroupInvocationID), 16);
    uvec4 words = load_bytes(advance(own, block + part * MMA_N * MMA_K, 2), 16);
    FROM_WORDS(w, words);
#else
    coopMatLoad(w, Vectors(weights).values, weight_offset(inputs, first_output, first_input) / 8,
                BLOCK / 8, COLUMN_MAJOR);
#endif
    return w;
}

FRAGMENT_C(f32) load_biases(address biases, int first) {
    FRAGMENT_C(f32) b;
    coopMatLoad(b, Vectors(biases).values, first / 4, 0, ROW_MAJOR);
    return b;
}

// Accumulators narrowed to float16. NVIDIA's driver converts a matrix element by element, at a
// sixteenth of the rate of pairs, so there they are plain words.
#if SAME_LAYOUTS
#define Narrow uvec4

Narrow narrowed(FRAGMENT_C(f32) acc) {
    Narrow words;
    WRITE_OUT(4, k, words[k] = packHalf2x16(vec2(acc[2 * k], acc[2 * k + 1])))
    return words;
}

// Replaces each element x of `a` by `value`, which may also use the element y of `b`.
#define MAP(a, b, value)                                                            \
    WRITE_OUT(4, k, vec2 xs = unpackHalf2x16(a[k]); vec2 ys = unpackHalf2x16(b[k]); \
              WRITE_OUT(2, e, float x = xs[e]; float y = ys[e]; xs[e] = value)      \
              a[k] = packHalf2x16(xs))

FRAGMENT_C(f16) as_matrix(Narrow words) {
    FRAGMENT_C(f16) matrix;
    FROM_WORDS(matrix, words);
    return matrix;
}

Narrow from_matrix(FRAGMENT_C(f16) matrix) {
    Narrow words;
    WRITE_OUT(4, k, words[k] = packFloat2x16(f16vec2(matrix[2 * k], matrix[2 * k + 1])))
    return words;
}
#else
#define Narrow FRAGMENT_C(f16)
Narrow narrowed(FRAGMENT_C(f32) acc) { return Narrow(acc); }
#define MAP(a, b, value)                                                      \
    {                                                                         \
        FRAGMENT_C(f32) xs = FRAGMENT_C(f32)(a), ys = FRAGMENT_C(f32)(b);     \
        FOR_EACH_ELEMENT(xs, float x = xs[e]; float y = ys[e]; xs[e] = value) \
        a = narrowed(xs);                                                     \
    }
#define as_matrix(narrow) narrow
#define from_matrix(matrix) matrix
#endif
