// What the fused network kernels share: their arguments, their layers and their tiles of rows.
// Defines: those of rows.glsl; OUTPUTS; WIDTH (room for the widest layer); ROWS (in a tile); and the
// list LAYERS of LAYER(id, repeats, inputs, outputs, activation, bias).
#include "common/prelude.glsl"
#include "common/math.glsl"
#include "mlp/vector_activations.glsl"

struct Arguments {
#if GROUPED
    address order, tiles, first_tiles;  // the last from this family's first network on
    int first_slot, members, member_size;
#endif
    address x, y, weights, biases;
    index rows, row_stride, column_stride;
    int tiles_a_group;
};
#include "common/arguments.glsl"
#include "mlp/rows.glsl"
#include "mlp/results.glsl"

float activate(const int layer, float x) {
#define LAYER(id, repeats, inputs, outputs, name, bias) if (layer == id) return ACTIVATE(name, x);
    LAYERS
#undef LAYER
    return x;
}

bool is_relu(const int layer) {
#define LAYER(id, repeats, inputs, outputs, name, bias) \
    if (layer == id) return WHOLE_##name == WHOLE_relu;
    LAYERS
#undef LAYER
    return false;
}

#define NEXT_LAYER(weights, biases, inputs, outputs)                                             \
    weights = advance(weights, ROUND_UP(inputs, BLOCK) * ROUND_UP(outputs, BLOCK), SIZE(NET_T)); \
    biases = advance(biases, ROUND_UP(outputs, BLOCK), 4);

// Places from `start`, of which those before `end` count, and the network that they take.
struct Tile {
    index start, end;
    address weights, biases;
};

#if GROUPED
index tile_count() {
    return LOAD(i32, args.first_tiles, args.members) - LOAD(i32, args.first_tiles, 0);
}

// As group/rows.comp describes it.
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
