// Reads operand A for pipeline.glsl, when the product is a convolution (implicit GEMM). A row is a
// window, and K runs through the channels of each of its pixels in turn. Channels are adjacent, in
// whole vectors if A is aligned, and else in half vectors.
#include "window/places.glsl"

Place corners[LOADS(A)];  // of this thread's rows

void locate_windows(Tile tile) {
    [[unroll]] for (int load = 0; load < LOADS(A); load++)
        corners[load] =
            corner_of(min(tile.row + own_line(A) + load * LINES_A_LOAD(A), args.m - 1));
}

Place element_at(Tile tile, int k, const bool ragged) {
    ivec2 pixel_and_channel = divide(k, args.windows.group_size);
    ivec2 y_and_x = divide(pixel_and_channel.x, args.windows.width);
    Place element = place_at(y_and_x.yx * args.windows.dilation, pixel_and_channel.y);
    if (ragged && k >= tile.k_end) element.pixel.y = -(1 << 30);
    return element;
}

uvec4 fetch_window(Tile tile, const int load, int k, const bool ragged) {
    Place corner = corners[min(load, LOADS(A) - 1)];
    Place first = element_at(tile, k, ragged);
    if (ALIGNED(A)) return load_from_window(tile, corner, first, VECTOR_BYTES);
    return uvec4(load_from_window(tile, corner, first, 8).xy,
                 load_from_window(tile, corner, element_at(tile, k + VECTOR / 2, ragged), 8).xy);
}
