// The walk along K of the kernels that keep A and B in shared memory. Three things overlap: a slice
// of TILE_K is on its way from memory to registers, the one before it is in shared memory, and the
// operands of one iteration, ITERATION_K deep, are in registers.
// Defines: TILE_K; STAGES (2 has room to write the next slice while this one is read);
// FEW_REGISTERS (the plan's budget is 128 or less).

// A slice is stored in lines that run the way its vectors do.
#define EXTENT(operand) (operand == A ? TILE_M : TILE_N)
#define LINES(operand) (ALONG_K(operand) ? EXTENT(operand) : TILE_K)
#define LINE_VECTORS(operand) ((ALONG_K(operand) ? TILE_K : EXTENT(operand)) / VECTOR)
#define LINES_A_LOAD(operand) (THREADS / LINE_VECTORS(operand))
#ifdef FORMAT
#define LOADS(operand) (operand == A ? CEIL_DIV(LINES(A), LINES_A_LOAD(A)) : 0)
#else
#define LOADS(operand) CEIL_DIV(LINES(operand), LINES_A_LOAD(operand))
#endif
const int MOST_LOADS = MAX(LOADS(A), LOADS(B));

// The kernel defines these.
void stash(const int operand, int stage, int line, int vector, uvec4 bytes);
void read_operands(int stage, int k);  // from shared memory, into the next iteration's registers
void begin_iteration();                // makes those the current ones
void multiply_operands(const int half_index);

uvec4 prefetched[2][MOST_LOADS];
int slice_k;         // where the slice in flight starts
address cursors[2];  // this thread's first vector of it

int own_vector(const int operand) {
    return int(gl_LocalInvocationIndex % LINE_VECTORS(operand));
}

int own_line(const int operand) {
    return int(gl_LocalInvocationIndex / LINE_VECTORS(operand));
}

// The row and k of a vector, within its slice.
ivec2 place(const int operand, int line, int vector) {
    return ALONG_K(operand) ? ivec2(line, vector * VECTOR) : ivec2(vector * VECTOR, line);
}

#define FOR_EACH_OPERAND [[unroll]] for (int operand = A; operand <= B; operand++)
// Where the lines do not share out evenly, spare threads repeat a line or sit out.
#define IS_EVEN(operand) \
    (THREADS % LINE_VECTORS(operand) == 0 && LINES(operand) % LINES_A_LOAD(operand) == 0)
#define FOR_EACH_VECTOR                                                        \
    FOR_EACH_OPERAND [[unroll]] for (int load = 0; load < MOST_LOADS; load++)  \
        if (load < LOADS(operand) &&                                           \
            (IS_EVEN(operand) || own_line(operand) + LINE < LINES(operand)))
#define LINE (load * LINES_A_LOAD(operand))

#if WINDOWS
#include "window/operand.glsl"
#endif

#ifdef FORMAT
#include "matmul/code_slices.glsl"
#endif

void prefetch(Tile tile, const bool ragged) {
#ifdef FORMAT
    prefetch_codes(tile, ragged);
#endif
    FOR_EACH_VECTOR {
#if WINDOWS
        if (operand == A) {
            int k = slice_k + own_vector(A) * VECTOR;
            prefetched[A][load] = fetch_window(tile, load, k, ragged);
            continue;
        }
#endif
        ivec2 at = place(operand, LINE, 0);
        if (ragged || CLAMPED(operand) || !ALIGNED(operand)) {
            at += place(operand, own_line(operand), own_vector(operand));
            prefetched[operand][load] =
                fetch(operand, tile, first_row(operand, tile) + at.x, slice_k + at.y, ragged);
        } else {
            prefetched[operand][load] =
                load_bytes(moved_by(operand, cursors[operand], at), VECTOR_BYTES);
        }
    }
}

// After the last whole slice it fetches that one again: a branch here would keep the compiler from
// mixing loads with arithmetic.
void prefetch_next(Tile tile, int end) {
    int distance = slice_k + TILE_K < end ? TILE_K : 0;
    slice_k += distance;
    FOR_EACH_OPERAND cursors[operand] = moved_by(operand, cursors[operand], ivec2(0, distance));
    prefetch(tile, false);
}

void stash_prefetched(int stage) {
    FOR_EACH_VECTOR
        stash(operand, stage, own_line(operand) + LINE, own_vector(operand),
              prefetched[operand][load]);
#ifdef FORMAT
    stash_codes(stage);
#endif
}

// Leaves the last iteration in registers, for the caller to overlap with its barrier.
void multiply_all_but_last_iteration(int stage) {
    UNROLL_TILE for (int k = ITERATION_K; k < TILE_K; k += ITERATION_K) {
        begin_iteration();
        read_operands(stage, k);
        multiply_operands(0);
        multiply_operands(1);
    }
    begin_iteration();
}

// Shared memory is free again when this returns.
void walk(Tile tile) {
#if WINDOWS
    locate_windows(tile);
#endif
    // The last slice may be ragged. It goes first, which leaves the loop without edges.
    int last = tile.k_start + max(tile.k_end - tile.k_start - 1, 0) / TILE_K * TILE_K;
    slice_k = last;
    prefetch(tile, true);
    stash_prefetched(0);

    slice_k = tile.k_start - TILE_K;
    FOR_EACH_OPERAND {
        ivec2 at = place(operand, own_line(operand), own_vector(operand));
        cursors[operand] = moved_by(operand, operand == A ? tile.a : tile.b,
                                     at + ivec2(first_row(operand, tile), slice_k));
    }
    if (tile.k_start < last) prefetch_next(tile, last);
    barrier();
#if FEW_REGISTERS
    // Intel's compiler would hoist the reads of all iterations, and spill them.
    [[dont_unroll]] for (int k = tile.k_start;; k += TILE_K) {
        [[dont_unroll]] for (int at = 0; at < TILE_K; at += ITERATION_K) {
            read_operands(0, at);
            begin_iteration();
            multiply_operands(0);
            multiply_operands(1);
        }
        barrier();
        if (k >= last) return;
        stash_prefetched(0);
        prefetch_next(tile, last);
        barrier();
    }
#else
    read_operands(0, 0);

    int stage = 0;
    [[dont_unroll]] for (int k = tile.k_start; k < last; k += TILE_K) {
        if (STAGES == 1) {
            multiply_all_but_last_iteration(0);
            barrier();
        }
        stash_prefetched(STAGES == 1 ? 0 : stage ^ 1);
        prefetch_next(tile, last);
        if (STAGES == 2) {
            multiply_all_but_last_iteration(stage);
            stage ^= 1;
        }
        multiply_operands(0);
        barrier();
        read_operands(stage, 0);
        multiply_operands(1);
    }
    multiply_all_but_last_iteration(stage);
    multiply_operands(0);
    multiply_operands(1);
    barrier();
#endif
}
