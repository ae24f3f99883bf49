// Where each float32 parameter goes in the copies that a network runs on (csrc/ops/mlp/internal.h).
// `args` must have Copies `copies`. Defines: NET_T; IN_BLOCKS (else weights are row-major);
// FOR_MATRICES, FOR_QUADS and FOR_VECTORS (whether it has those copies).
#include "mlp/blocks.glsl"
#include "mlp/quads.glsl"

// Offsets in one member's partial sums, and in its weights or biases.
struct Place {
    bool is_bias;
    int partial, copy, transposed_copy, quad_copy;
};

// `places` starts with where the matrix units' copies have each weight of a block.
int reordered(int at) {
    return at - at % (BLOCK * BLOCK) + int(LOAD(u8, args.copies.places, at % (BLOCK * BLOCK)));
}

// A layer is its first parameter and the next layer's, its inputs and outputs, and its starts.
Place locate(int parameter) {
    address layer = advance(args.copies.places, BLOCK * BLOCK, 1);
    ivec4 sizes = ivec4(load_bytes(layer, 16));
    while (parameter >= sizes.y) sizes = ivec4(load_bytes(layer = advance(layer, 1, 32), 16));
    ivec4 starts = ivec4(load_bytes(advance(layer, 1, 16), 16));
    int own = parameter - sizes.x, inputs = sizes.z, pitch = ROUND_UP(inputs, BLOCK);
    bool is_bias = own >= inputs * sizes.w;
    int row = is_bias ? own - inputs * sizes.w : own / inputs,
        column = is_bias ? pitch : own - row * inputs;
    int copy = is_bias ? starts.y + row
        : starts.x + (IN_BLOCKS != 0 ? weight_offset(inputs, row, column) : row * pitch + column);
    int in_quads = weight_offset(inputs, quad_place(sizes.w, row), quad_place(inputs, column));
    return Place(is_bias, starts.z + weight_offset(pitch + BLOCK, row, column), copy,
                 starts.x + weight_offset(sizes.w, column, row), starts.x + in_quads);
}

void store_copies(int member, int parameter, Place place, float value) {
    address weights = advance(args.copies.weights, member, args.copies.member_size);
    address biases = advance(args.copies.biases, member, args.copies.member_size);
    if (place.is_bias) STORE(f32, biases, place.copy, value);
    else STORE(NET_T, weights, place.copy, value);
#if FOR_VECTORS
    STORE(f16, weights, LOAD(i32, args.copies.vector_places, parameter), value);
#endif
#if FOR_MATRICES
    if (place.is_bias) return;
    STORE(f16, weights, args.copies.weight_count + reordered(place.copy), value);
    STORE(f16, weights, 2 * args.copies.weight_count + reordered(place.transposed_copy), value);
#endif
#if FOR_QUADS
    STORE(f16, weights, 3 * args.copies.weight_count + reordered(place.quad_copy), value);
#endif
}
