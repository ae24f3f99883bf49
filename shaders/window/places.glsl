// Where a window's elements are. The place of one is the sum of two: that of the window's corner,
// which may lie in the padding, and that of the element within any window.
struct Place {
    ivec2 pixel;
    index offset;
};

Place place_at(ivec2 pixel, index offset) {
    return Place(pixel, offset + pixel.y * args.windows.line_stride + pixel.x * args.a.row_stride);
}

// Rows run along the result's lines, and on through its images.
Place corner_of(int row) {
    ivec2 line_and_x = divide(row, args.windows.positions_x);
    ivec2 image_and_y = divide(line_and_x.x, args.windows.positions_y);
    return place_at(ivec2(line_and_x.y, image_and_y.y) * args.windows.stride - args.windows.before,
                    image_and_y.x * args.windows.image_stride);
}

bool is_inside(ivec2 pixel) {
    return all(lessThan(uvec2(pixel), uvec2(args.windows.image)));
}

// Gives zeros in the padding.
uvec4 load_from_window(Tile tile, Place corner, Place element, const int bytes) {
    uvec4 loaded = uvec4(0);
    if (is_inside(corner.pixel + element.pixel))
        loaded = load_bytes(advance(tile.a, corner.offset + element.offset, SIZE(IN_T)), bytes);
    return loaded;
}
