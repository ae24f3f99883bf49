// Writing a network's output to `args.y`, after rows.glsl. Defines: OUTPUTS.
void store_chunk(index place, int column, uvec4 bytes) {
    const int size = SIZE(NET_T);
    address at = advance(args.y, row_at(place) * OUTPUTS + column, size);
    if (place >= END_PLACE) return;
    if (OUTPUTS % CHUNK == 0) store_bytes(at, 16, bytes);
    else [[unroll]] for (int e = 0; e < MIN(CHUNK, OUTPUTS); e++)
        if (column + e < OUTPUTS)
            store_bytes(advance(at, e, size), size, uvec4(get_lane(bytes, size, e), 0, 0));
}
