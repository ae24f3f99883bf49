// What the fused network kernels share: their arguments, their layers and their tiles of rows.
// Defines: those of rows.glsl; OUTPUTS; WIDTH (room for the widest layer); ROWS (in a tile);
// IN_BANK; CHECKS_OVERFLOW; ENCODED (x has a grid's coordinates); and the list LAYERS of
// LAYER(id, repeats, inputs, outputs, activation, bias).
#if ENCODED
#include "encoding/encodings.glsl"
#else
#include "core/math.glsl"
#endif

struct Arguments {
#if ENCODED
    Encoding encoding;
    address rounded;
#endif
#if GROUPED
    address order, tiles, first_tiles;  // the last from this family's first network on
#elif IN_BANK
    OWN_ARGUMENTS
#endif
#if IN_BANK
    int first_slot, members, member_size;
#endif
    address record, x, y, weights, biases;
    index rows, row_stride, column_stride;
    int tiles_a_group;
};
#include "core/arguments.glsl"
#include "mlp/rows.glsl"
#if ENCODED
#include "mlp/grid_rows.glsl"
#else
#include "mlp/overflow.glsl"
#endif

// Whether this thread has met an infinity or a NaN in its tile: in an output, or in a sum whose
// activation would hide it.
bool suspect = false;

// An exponential leaves float16's range from small pre-activations, so there infinity is an
// ordinary output.
bool ends_in_exp() {
    bool found;
#define LAYER(id, repeats, inputs, outputs, name, bias) found = IS(name, exp);
    LAYERS
#undef LAYER
    return found;
}

float activate(const int layer, float x) {
#define LAYER(id, repeats, inputs, outputs, name, bias)                                  \
    if (layer == id) {                                                                   \
        if (IS(name, sigmoid) || IS(name, tanh) || IS(name, exp))                        \
            suspect = suspect || is_inf_or_nan(x);                                       \
        return ACTIVATE(name, x);                                                        \
    }
    LAYERS
#undef LAYER
    return x;
}

bool is_relu(const int layer) {
#define LAYER(id, repeats, inputs, outputs, name, bias) if (layer == id) return IS(name, relu);
    LAYERS
#undef LAYER
    return false;
}

// Places from `start`, of which those before `end` count, and the network that they take.
struct Tile {
    index start, end;
    address weights, biases;
};

void next_layer(inout Tile tile, const int inputs, const int outputs) {
    int padded = ROUND_UP(outputs, BLOCK);
    tile.weights = advance(tile.weights, ROUND_UP(inputs, BLOCK) * padded, SIZE(NET_T));
    tile.biases = advance(tile.biases, padded, 4);
}

#if GROUPED
index tile_count() {
    return LOAD(i32, args.first_tiles, args.members) - LOAD(i32, args.first_tiles, 0);
}

// Reads the tile that mlp/group_rows.comp has described.
Tile find_tile(index number) {
    uvec4 words = load_bytes(advance(args.tiles, LOAD(i32, args.first_tiles, 0) + number, 8), 8);
    int member = int(words.y & 0xFFFF) - args.first_slot;
    return Tile(int(words.x), int(words.x + (words.y >> 16)),
                advance(args.weights, member, args.member_size),
                advance(args.biases, member, args.member_size));
}
#else
index tile_count() { return (args.rows - 1) / ROWS + 1; }
Tile find_tile(index number) { return Tile(number * ROWS, args.rows, args.weights, args.biases); }
#endif

// Stores a chunk of the output, or half of one.
void store_run(index row, int column, const int length, uvec4 bytes) {
    const int size = SIZE(NET_T);
    address at = advance(args.y, row * OUTPUTS + column, size);
    if (OUTPUTS % BLOCK != 0 && column >= OUTPUTS) return;
    if (OUTPUTS % length == 0) store_bytes(at, length * size, bytes);
    else [[unroll]] for (int e = 0; e < MIN(CHUNK, OUTPUTS); e++)
        if (e < length && column + e < OUTPUTS)
            store_bytes(advance(at, e, size), size, uvec4(get_lane(bytes, size, e), 0, 0));
}

void store_chunk(Tile tile, int row, int chunk, uvec4 bytes) {
    index place = tile.start + row, target = row_at(place, tile.end);
    if (place < tile.end) store_run(target, chunk * CHUNK, CHUNK, bytes);
}

// A float16 network has overflowed if finite inputs gave something that is not.
void end_tile(Tile tile) {
    if (CHECKS_OVERFLOW == 0 || !(suspect || input_overflows) || tile.start >= tile.end) return;
    bool finite = true;
    [[dont_unroll]] for (index place = tile.start; place < min(tile.start + ROWS, tile.end); place++)
        finite = finite && is_finite_row(row_at(place, tile.end));
    if (finite || input_overflows) report(args.record, FLOAT16_OVERFLOW);
    suspect = false;
}
