// Writing a chunk of a network's output, or half of one, to `args.y`. Defines: OUTPUTS.
void store_run(index row, int column, const int length, uvec4 bytes) {
    const int size = SIZE(NET_T);
    address at = advance(args.y, row * OUTPUTS + column, size);
    if (OUTPUTS % (4 * length) != 0 && column >= OUTPUTS) return;
    if (OUTPUTS % length == 0) store_bytes(at, length * size, bytes);
    else [[unroll]] for (int e = 0; e < MIN(CHUNK, OUTPUTS); e++)
        if (e < length && column + e < OUTPUTS)
            store_bytes(advance(at, e, size), size, uvec4(get_lane(bytes, size, e), 0, 0));
}
