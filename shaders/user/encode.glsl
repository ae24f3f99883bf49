// An encoding as a function of one thread's coordinates. Defines, and undefines: FUNCTION, ARRAY
// (the first of its two), and the encoding's own defines.
void FUNCTION(float x[ENCODING_INPUTS], out float features[ENCODING_WIDTH]) {
    Encoding e = Encoding(args.arrays[ARRAY], args.arrays[ARRAY + 1]);
#define FOR_PART(part)                                                                  \
    UNROLL_TILE for (int column = 0; column < part.width; column++) {                   \
        vec4 point = vec4(0);                                                           \
        [[unroll]] for (int axis = 0; axis < point_size(part); axis++)                  \
            point[axis] = x[point_start(part, column) + axis];                          \
        features[part.first_column + column] = part_feature(e, part, point, column, 0).x; \
    }
    ENCODING_PARTS
#undef FOR_PART
}

#undef FUNCTION
#undef ARRAY
#undef ENCODING_INPUTS
#undef ENCODING_WIDTH
#undef ENCODING_PARTS
