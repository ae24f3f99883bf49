// What running and training a network share: reading its input.
// `args` must have x, row_stride and column_stride.
// Defines: X_T (the input's dtype), NET_T, NET_SIZE; INPUTS (the first layer's); X_ALIGNED; GROUPED
// (the kernel takes places in `args.order`, which lists the rows network by network).
#include "core/checks.glsl"
#include "mlp/blocks.glsl"

// Places from `end` on repeat the last row.
index row_at(index place, index end) {
#if GROUPED
    return LOAD(i32, args.order, min(place, end - 1));
#else
    return min(place, end - 1);
#endif
}

// Rows move in chunks: 16 bytes of the network's dtype.
const int CHUNK = 16 / SIZE(NET_T);

// Whether this thread has loaded a finite input that float16 cannot hold.
bool input_overflows = false;

#if !ENCODED
// Loads a chunk or half of one, zero past the last input. It has no branch, so loads overlap.
uvec4 load_run(index row, int column, const int length) {
    index offset = row * args.row_stride;
    uvec4 bytes = uvec4(0);
#if X_ALIGNED
    int start = INPUTS % BLOCK == 0 ? column : min(column, (INPUTS - 1) / length * length);
    bytes = load_bytes(advance(args.x, offset + start, SIZE(X_T)), length * SIZE(X_T));
#else
    [[unroll]] for (int e = 0; e < MIN(CHUNK, INPUTS); e++) {
        index at = offset + min(column + e, INPUTS - 1) * args.column_stride;
        if (e >= length) continue;
        VALUE(X_T) value = LOAD(X_T, args.x, at);
        set_lane(bytes, SIZE(NET_T), e, ENCODE(NET_T, value));
        if (NET_SIZE == 2 && abs(float(value)) >= 65520 && !is_inf_or_nan(float(value)))
            input_overflows = true;
    }
#endif
    return INPUTS % BLOCK == 0 ? bytes : keep_bytes(bytes, (INPUTS - column) * SIZE(NET_T));
}
#endif

// Shares `count` items out among the TEAM threads of which this is `member`, as `id`.
// With few registers, the items' loads and addresses must not all be live at once.
#if REGISTERS <= 128
#define UNROLL_ITEMS [[dont_unroll]]
#else
#define UNROLL_ITEMS UNROLL_TILE
#endif
#define FOR_EACH_OF(count)                                             \
    UNROLL_ITEMS for (uint first = 0; first < (count); first += TEAM)  \
        if (id = first + member, (count) % TEAM == 0 || id < (count))
