#version 460
#extension GL_GOOGLE_include_directive : require
// Writes out quantised rows as IN_T, padded to whole runs. A thread takes one run.
// Defines: IN_T, and those of formats.glsl.
#include "core/prelude.glsl"

struct Arguments {
    address words, values;
    index row_words;
    int rows, inputs;
};
#include "core/arguments.glsl"
#define UNKNOWN_ZERO (args.inputs >> 30)
#include "matmul/codes.glsl"

void main() {
    const int VECTOR = 16 / SIZE(IN_T);
    index id = index(group_index()) * THREADS + int(gl_LocalInvocationIndex);
    int runs = CEIL_DIV(args.inputs, CODES);
    index row = id / runs;
    if (row >= args.rows) return;
    uvec2 k = uvec2(int(id - row * runs) * CODES, 0);
    address words = advance(args.words, row * args.row_words, 4);
    Codes codes = decode(load_codes(words, args.inputs, k), k);
    [[unroll]] for (int n = 0; n < CODES; n += VECTOR)
        store_bytes(advance(args.values, id * CODES + n, SIZE(IN_T)), 16,
                    unpack_codes(codes, n, VECTOR));
}
