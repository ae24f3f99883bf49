// A training step whose layers meet in two tiles of shared memory: a layer's inputs, and its
// outputs' gradients. A thread owns PART_ROWS rows x 8 columns of every layer, and adjacent threads
// take adjacent rows. The kernel lays the tiles out, as TILE(tile, chunk, row), and multiplies.
const int ROW_THREADS = THREADS / (WIDTH / 8), PART_ROWS = ROWS / ROW_THREADS;
#define FOR_EACH_ROW [[unroll]] for (int i = 0; i < PART_ROWS; i++)
#define FOR_EIGHT(e) [[unroll]] for (int e = 0; e < 8; e++)
#define OWN_CHUNK int(gl_LocalInvocationIndex / ROW_THREADS)
#define OWN_ROW (int(gl_LocalInvocationIndex % ROW_THREADS) + i * ROW_THREADS)
#define OWN(tile, chunk) TILE(tile, chunk, OWN_ROW)

Packed kept[DEPTH + 1][PART_ROWS];
float acc[PART_ROWS][8];

void put_chunk(int row, int chunk, Packed bytes) { TILE(0, chunk, row) = bytes; }
Packed get_chunk(int row, int chunk) { return TILE(0, chunk, row); }
void put_kept(int layer) { FOR_EACH_ROW OWN(0, OWN_CHUNK) = kept[layer][i]; }
void get_kept(int layer) { FOR_EACH_ROW kept[layer][i] = OWN(0, OWN_CHUNK); }

// Accumulates the thread's part of inputs * weights.T, or going back, of gradients * weights.
void multiply(int layer, const bool back);
// Adds gradients.T * inputs, over all ROWS rows, to the partial sums in memory.
void add_weight_gradient(int layer);

void forward(int layer) {
    bool biased = has_bias(layer) && 8 * OWN_CHUNK < width_of(layer + 1);
    FOR_EIGHT(e) {
        float bias = biased ? LOAD(f32, biases_of(layer), 8 * OWN_CHUNK + e) : 0;
        FOR_EACH_ROW acc[i][e] = bias;
    }
    multiply(layer, false);
    barrier();
    FOR_EACH_ROW {
        Packed result;
        PACK(result, activate(layer, acc[i][e]))
        OWN(0, OWN_CHUNK) = kept[layer + 1][i] = result;
        if (!keeps_output(layer)) PACK(kept[layer + 1][i], acc[i][e])
    }
    barrier();
}

void backward(int layer) {
    FOR_EACH_ROW {
        Packed x = kept[layer][i];
        if (!keeps_output(layer - 1)) PACK(x, activate(layer - 1, UNPACK(x, e)))
        OWN(0, OWN_CHUNK) = x;
        OWN(1, OWN_CHUNK) = kept[layer + 1][i];
    }
    barrier();
    if (layer > 0 || INPUT_GRADIENT != 0) {
        FOR_EACH_ROW FOR_EIGHT(e) acc[i][e] = 0;
        multiply(layer, true);
        FOR_EACH_ROW PACK(kept[layer][i],
                          acc[i][e] * derivative(layer - 1, UNPACK(kept[layer][i], e)))
    }
    add_weight_gradient(layer);
    barrier();
}

void main() {
    train(0, gl_LocalInvocationIndex);
}
