// The walk along K of the kernels that keep slices of A and B in shared memory. While one slice is
// multiplied, the next is on its way from memory to registers.
// Defines: TILE_K; STAGES (1, or 2 to write the next slice while this one is still being read).

// A slice is stored in lines that run the way its vectors do.
#define EXTENT(operand) (operand == A ? TILE_M : TILE_N)
#define LINES(operand) (ALONG_K(operand) ? EXTENT(operand) : TILE_K)
#define LINE_VECTORS(operand) ((ALONG_K(operand) ? TILE_K : EXTENT(operand)) / VECTOR)
#define SLICE_VECTORS(operand) (EXTENT(operand) * TILE_K / VECTOR)
#define LOADS(operand) CEIL_DIV(SLICE_VECTORS(operand), THREADS)

// The kernel defines these.
void stash(const int operand, int stage, int line, int vector, uvec4 bytes);
void multiply(int stage);

uvec4 prefetched[2][MAX(LOADS(A), LOADS(B))];

// Finds this thread's `load`-th vector of a slice. False if it has none.
bool find_vector(const int operand, const int load, out int line, out int vector) {
    const uint width = LINE_VECTORS(operand);
    uint id = gl_LocalInvocationIndex + load * THREADS;
    line = int(id / width);
    vector = int(id % width);
    // Eight threads write at once. With short padded lines, those four apart share no bank.
    if (width == 4 && LINES(operand) % 8 == 0) line = line & ~7 | (line & 1) << 2 | (line & 7) >> 1;
    return load < LOADS(operand) &&
           ((load + 1) * THREADS <= SLICE_VECTORS(operand) || id < SLICE_VECTORS(operand));
}

#define FOR_EACH_VECTOR                                                       \
    [[unroll]] for (int operand = A; operand <= B; operand++)                 \
        [[unroll]] for (int load = 0; load < prefetched[0].length(); load++)  \
            if (find_vector(operand, load, line, vector))

void prefetch(Tile tile, int k, const bool ragged) {
    int line, vector;
    FOR_EACH_VECTOR {
        ivec2 at = ALONG_K(operand) ? ivec2(line, vector * VECTOR) : ivec2(vector * VECTOR, line);
        int first_row = operand == A ? tile.row : tile.column;
        prefetched[operand][load] = fetch(operand, tile, first_row + at.x, k + at.y, ragged);
    }
}

void stash_prefetched(int stage) {
    int line, vector;
    FOR_EACH_VECTOR stash(operand, stage, line, vector, prefetched[operand][load]);
}

// Shared memory is free again when this returns.
void walk(Tile tile) {
    // The last slice may be ragged. It goes first, which leaves the loop without edges.
    int last = tile.k_start + max(tile.k_end - tile.k_start - 1, 0) / TILE_K * TILE_K;
    prefetch(tile, last, true);
    stash_prefetched(0);
    barrier();
    int stage = 0;
    [[dont_unroll]] for (int k = tile.k_start; k < last; k += TILE_K) {
        prefetch(tile, k, false);
        multiply(stage);
        if (STAGES == 1) barrier();
        else stage ^= 1;
        stash_prefetched(stage);
        barrier();
    }
    multiply(stage);
    barrier();
}
