// What running and training a network share: the layout of its weights, and reading its input.
// `args` must have x, rows, row_stride and column_stride.
// Defines: X_T (the input's dtype), NET_T; INPUTS (the first layer's); X_ALIGNED.
//
// A layer's weights are padded with zeros to blocks of 16 outputs x 16 inputs, stored one after
// another, inputs fastest. Its float32 biases are padded alike.

const int BLOCK = 16;

int weight_offset(int inputs, int output_index, int input_index) {
    int block = output_index / BLOCK * CEIL_DIV(inputs, BLOCK) + input_index / BLOCK;
    return (block * BLOCK + output_index % BLOCK) * BLOCK + input_index % BLOCK;
}

// Rows move in chunks: 16 bytes of the network's dtype.
const int CHUNK = 16 / SIZE(NET_T);

// Zero past the last input. Rows past the last repeat it.
uvec4 load_chunk(index row, int column) {
    if (column >= INPUTS) return uvec4(0);
    index offset = min(row, args.rows - 1) * args.row_stride;
    uvec4 bytes = uvec4(0);
#if X_ALIGNED
    bytes = load_bytes(advance(args.x, offset + column, SIZE(X_T)), 16);
    if (INPUTS % CHUNK != 0) bytes = keep_bytes(bytes, (INPUTS - column) * SIZE(X_T));
#else
    [[unroll]] for (int e = 0; e < MIN(CHUNK, INPUTS); e++)
        if (column + e < INPUTS)
            set_lane(bytes, SIZE(NET_T), e,
                     ENCODE(NET_T, LOAD(X_T, args.x, offset + (column + e) * args.column_stride)));
#endif
    return bytes;
}

// Shares `count` items out among the TEAM threads of which this is `member`, as `id`.
#define FOR_EACH_OF(count)                                             \
    UNROLL_TILE for (uint first = 0; first < (count); first += TEAM)   \
        if (id = first + member, (count) % TEAM == 0 || id < (count))
