// Evaluates an expression of strided operands, for the elementwise and reduction kernels.
// `args` must have operands[OPERANDS], shape[RANK] and strides[OPERANDS][RANK].
// Defines: LANES (elements a thread loads at once); RESULT_T and RESULT_NODE; and two lists:
//   INPUTS  INPUT(operand, dtype, access)
//   STEPS   READ(node, dtype, operand, access), UNARY(node, dtype, op, a), BINARY(..., a, b)
#include "array/operations.glsl"

#define CONSTANT 0    // the operand is the value's bits, not an address
#define REPEATED 1    // one element serves all lanes
#define CONTIGUOUS 2  // the lanes are adjacent and aligned

struct Offsets {
    index of[OPERANDS];
};

Offsets no_offsets() {
    Offsets offsets;
    [[unroll]] for (int i = 0; i < OPERANDS; i++) offsets.of[i] = 0;
    return offsets;
}

// Adds the offsets of a row-major position within the dimensions from `first` to `last`.
void locate(inout Offsets offsets, index position, const int first, const int last) {
    [[unroll]] for (int d = RANK - 1; d >= 0; d--) {
        if (d < first || d > last) continue;
        index outer = d == first ? 0 : position / args.shape[d];
        index coordinate = position - outer * args.shape[d];
        [[unroll]] for (int i = 0; i < OPERANDS; i++)
            offsets.of[i] += coordinate * args.strides[i][d];
        position = outer;
    }
}

uvec4 load_operand(const int operand, const int size, const int access, index offset) {
    if (access == CONSTANT) return uvec4(args.operands[operand], 0, 0);
    return load_bytes(advance(args.operands[operand], offset, size), size);
}

// `lanes` is LANES, or 1 at the ragged end of a row, where `skip` lanes are already done.
void evaluate(Offsets offsets, const int lanes, int skip, out VALUE(RESULT_T) results[LANES]) {
#define INPUT(i, T, access)                                                                  \
    uvec4 bytes##i = access == CONTIGUOUS                                                    \
        ? load_bytes(advance(args.operands[i], offsets.of[i] + skip, SIZE(T)), lanes * SIZE(T)) \
        : load_operand(i, SIZE(T), access, offsets.of[i]);
#define READ(n, T, i, access) VALUE(T) node##n = LANE(T, bytes##i, access == CONTIGUOUS ? lane : 0);
#define UNARY(n, T, op, a) STEP(n, T, op_##op(node##a))
#define BINARY(n, T, op, a, b) STEP(n, T, op_##op(node##a, node##b))
#define TERNARY(n, T, op, a, b, c) STEP(n, T, op_##op(node##a, node##b, node##c))
#define STEP(n, T, value) VALUE(T) node##n; { const int dtype = JOIN(id_, T); node##n = CONVERT(T, value); }
    INPUTS
    [[unroll]] for (int lane = 0; lane < LANES; lane++) {
        STEPS
        results[lane] = JOIN(node, RESULT_NODE);
    }
}
