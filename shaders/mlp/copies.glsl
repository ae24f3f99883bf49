// The arguments of places.glsl. Its counts are those of one member.
struct Copies {
    address places, vector_places, weights, biases;
    int parameter_count, weight_count, member_size, members;
};
