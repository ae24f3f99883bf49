// A fused network's weights are padded with zeros to blocks of 16 outputs x 16 inputs, stored one
// after another, inputs fastest. Its float32 biases are padded alike.
#ifndef BLOCKS_INCLUDED
#define BLOCKS_INCLUDED
const int BLOCK = 16;

int weight_offset(int inputs, int output_index, int input_index) {
    int block = output_index / BLOCK * CEIL_DIV(inputs, BLOCK) + input_index / BLOCK;
    return (block * BLOCK + output_index % BLOCK) * BLOCK + input_index % BLOCK;
}

// Loops that start from this stay loops. NVIDIA's driver writes out any whose bounds it knows.
int unknown_zero(address aligned) {
    return int(aligned.x & 1);
}
#endif
