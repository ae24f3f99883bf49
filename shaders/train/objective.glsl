// Declares the arguments of losses.glsl.
struct Objective {
    address target, weights;  // the weights, one a row, may be null
    index row_stride, column_stride, weight_stride;
    float share;  // of one term in the mean
    float huber_delta;
};
