// How a window slides over images, as cm_pass_windows passes it. Pairs are (x, y).
struct Divisor {
    ivec2 value_and_multiplier;
};

struct Windows {
    ivec2 image, size, stride, dilation, before, after;
    Divisor group_size, width, positions_x, positions_y;
    index line_stride, image_stride;  // a pixel's stride is the row stride of A
};

// The quotient and the remainder of a number that is not negative. GPUs have no division.
ivec2 divide(int number, Divisor divisor) {
    int value = divisor.value_and_multiplier.x;
    uint high, low;
    umulExtended(uint(number), uint(divisor.value_and_multiplier.y), high, low);
    int quotient = int(high + uint(number) >> findMSB(uint(value - 1)) + 1);
    return ivec2(quotient, number - quotient * value);
}
