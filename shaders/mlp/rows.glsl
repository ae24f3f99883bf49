// What running and training a network share: reading its input.
// `args` must have x, rows, row_stride and column_stride.
// Defines: X_T (the input's dtype), NET_T, NET_SIZE; INPUTS (the first layer's); X_ALIGNED; GROUPED (the kernel
// takes places in `args.order`, which lists rows network by network, and sets END_PLACE).
#include "mlp/blocks.glsl"

// Places past the end repeat the last row.
#if GROUPED
index END_PLACE;
index row_at(index place) { return LOAD(i32, args.order, min(place, END_PLACE - 1)); }
#else
#define END_PLACE args.rows
index row_at(index place) { return min(place, END_PLACE - 1); }
#endif

// Rows move in chunks: 16 bytes of the network's dtype.
const int CHUNK = 16 / SIZE(NET_T);

// Zero past the last input.
uvec4 load_chunk(index place, int column) {
    if (column >= INPUTS) return uvec4(0);
    index offset = row_at(place) * args.row_stride;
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
