// Reading A and B, in vectors of VECTOR elements that lie along K or across it.
// Defines: VECTOR_BYTES; A_ALONG_K, B_ALONG_K; A_ALIGNED, B_ALIGNED (a vector is one load);
// FORMAT, if B is quantised.
//
// Past the end of M or N, a read repeats the edge or gives whatever shares its vector: that only
// reaches outputs that are never stored. Past the end of K it gives zeros, but only where `ragged`
// asks, so the main loops check nothing.

const int VECTOR = VECTOR_BYTES / SIZE(IN_T);
const int A = 0, B = 1;
#define ALONG_K(operand) ((operand == A ? A_ALONG_K : B_ALONG_K) != 0)
#define ALIGNED(operand) ((operand == A ? A_ALIGNED : B_ALIGNED) != 0)

#define CLAMPED(operand) ((operand == A ? A_CLAMPED : B_CLAMPED) != 0)

int first_row(const int operand, Tile tile) {
    return operand == A ? tile.row : tile.column;
}

// Moves by `distance`, in rows and along K, within an aligned operand.
address moved_by(const int operand, address start, ivec2 distance) {
    index row_stride = operand == A ? args.a.row_stride : args.b.row_stride;
    index k_stride = operand == A ? args.a.column_stride : args.b.column_stride;
    ivec2 moves = ALONG_K(operand) ? distance : distance.yx;  // lines, and elements within one
    start = advance(start, moves.x * (ALONG_K(operand) ? row_stride : k_stride), SIZE(IN_T));
    return advance(start, moves.y, SIZE(IN_T));
}

// `row` counts along M for A, and along N for B.
uvec4 fetch(const int operand, Tile tile, int row, int k, const bool ragged) {
    const int size = SIZE(IN_T);
    address start = operand == A ? tile.a : tile.b;
    index row_stride = operand == A ? args.a.row_stride : args.b.row_stride;
    index k_stride = operand == A ? args.a.column_stride : args.b.column_stride;
    int rows = operand == A ? args.m : args.n;
    if (ragged && k >= tile.k_end) return uvec4(0);

    if (ALONG_K(operand)) {
        index offset = min(row, rows - 1) * row_stride;
        if (!ALIGNED(operand))
            return gather(advance(start, offset + k * k_stride, size), size, VECTOR, k_stride,
                          ragged ? tile.k_end - k : VECTOR);
        uvec4 bytes = load_bytes(advance(start, offset + k, size), VECTOR_BYTES);
        return ragged ? keep_bytes(bytes, min(tile.k_end - k, VECTOR) * size) : bytes;
    }
    row = min(row, (rows - 1) / VECTOR * VECTOR);
    if (!ALIGNED(operand))
        return gather(advance(start, row * row_stride + k * k_stride, size), size, VECTOR,
                      row_stride, rows - row);
    return load_bytes(advance(start, row + k * k_stride, size), VECTOR_BYTES);
}

#ifdef FORMAT
#include "matmul/codes.glsl"

Stored fetch_codes(Tile tile, int row, uvec2 k, const bool ragged) {
    if (ragged && int(k.x + k.y) >= tile.k_end) return Stored(uvec4(0), uvec4(0), uvec4(0));
    index offset = min(row, args.n - 1) * args.b.row_stride;
    return load_codes(advance(tile.b, offset, SIZE(IN_T)), args.k, k);
}
#endif
