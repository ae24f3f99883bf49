#version 460
#extension GL_GOOGLE_include_directive : require
// The coopvec tier's self-test: C = A * B.T, with a row of A for each thread. Defines: M, N, K.
#include "core/prelude.glsl"
#include "core/vectors.glsl"

struct Arguments {
    address a, b, c;
};
#include "core/arguments.glsl"

void main() {
    int row = group_index() * THREADS + int(gl_LocalInvocationIndex);
    if (row >= M) return;
    VECTOR(K) x;
    VECTOR(N) y;
    [[unroll]] for (int k = 0; k < K; k++) x[k] = float16_t(LOAD(f16, args.a, row * K + k));
    VECTOR_PRODUCT(y, x, args.b, 0, N, K);
    [[unroll]] for (int j = 0; j < N; j++) STORE(f32, args.c, row * N + j, float(y[j]));
}
