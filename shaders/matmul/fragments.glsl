// The accumulators of the subgroup-scope kernels. A workgroup owns a TILE_M x TILE_N tile of C, and
// each subgroup a PART_M x PART_N block of it. Where a fragment keeps its elements is unknown, so
// the accumulators pass through shared memory on their way to the epilogue.
// The kernel sets STORAGE_SIZE to the vectors of shared memory that it needs before then.
#include "matmul/epilogue.glsl"

const int FRAGMENTS_M = PART_M / MMA_M, FRAGMENTS_N = PART_N / MMA_N;
#define FOR_EACH_ACC                                  \
    UNROLL_TILE for (int i = 0; i < FRAGMENTS_M; i++) \
        UNROLL_TILE for (int j = 0; j < FRAGMENTS_N; j++)

// A kernel may place its subgroups otherwise.
#ifndef OWN_CORNER
#define OWN_CORNER \
    ivec2(gl_SubgroupID % (TILE_M / PART_M) * PART_M, gl_SubgroupID / (TILE_M / PART_M) * PART_N)
#define SUMMING_SUBGROUPS (THREADS / SUBGROUP_SIZE)
#endif

// Each subgroup passes on MMA_M x STRIP accumulators at a time.
const int STRIP = PART_N % 32 == 0 ? MAX(32, MMA_N) : MMA_N;
const int STRIP_PITCH = (STRIP + RUN) / VECTOR_WORDS, STRIP_SIZE = MMA_M * STRIP_PITCH;

shared vector_t storage[MAX(STORAGE_SIZE, SUMMING_SUBGROUPS * STRIP_SIZE)];
FRAGMENT_C(ACC_T) acc[FRAGMENTS_M][FRAGMENTS_N];

int own_row() { return OWN_CORNER.x; }
int own_column() { return OWN_CORNER.y; }

const int STRIPS_N = PART_N / STRIP, STRIPS = FRAGMENTS_M * STRIPS_N;

// Where the strip starts in C.
ivec2 strip_corner(Tile tile, int strip) {
    return ivec2(tile.row + own_row() + strip / STRIPS_N * MMA_M,
                 tile.column + own_column() + strip % STRIPS_N * STRIP);
}

const uint ACROSS = STRIP / RUN, RUNS = MMA_M * ACROSS, OWN_RUNS = CEIL_DIV(RUNS, SUBGROUP_SIZE);
Extras extras[OWN_RUNS], next_extras[OWN_RUNS];

// Loads the epilogue's inputs a strip ahead of their use: loaded run by run, each would leave the
// subgroup waiting for memory.
void prefetch_extras(Tile tile, int strip) {
#if C_ALIGNED && OPERANDS > 3
    extras = next_extras;
    ivec2 corner = strip_corner(tile, min(strip, STRIPS - 1));
    UNROLL_TILE for (uint own = 0; own < OWN_RUNS; own++) {
        uint id = min(own * SUBGROUP_SIZE + gl_SubgroupInvocationID, RUNS - 1);
        next_extras[own] =
            load_extras(tile, corner.x + int(id / ACROSS), corner.y + int(id % ACROSS) * RUN);
    }
#endif
}

// `at` is where the strip starts in shared memory, and `corner` where in C.
void store_strip(Tile tile, int at, ivec2 corner) {
#if C_ALIGNED
    UNROLL_TILE for (uint own = 0; own < OWN_RUNS; own++) {
        uint id = own * SUBGROUP_SIZE + gl_SubgroupInvocationID;
        if (RUNS % SUBGROUP_SIZE != 0 && id >= RUNS) break;
        int row = int(id / ACROSS), column = int(id % ACROSS) * RUN;
        Run run;
        [[unroll]] for (int e = 0; e < RUN; e++) {
            vector_t words =
                storage[at + row * STRIP_PITCH + column / VECTOR_WORDS + e / VECTOR_WORDS];
            run.at[e] = DECODE(ACC_T, uvec2(words[e % VECTOR_WORDS], 0));
        }
        store_run(tile, corner.x + row, corner.y + column, run, extras[own]);
    }
#else
    // Without wide stores, it is adjacent threads that must write adjacent columns.
    UNROLL_TILE for (uint first = 0; first < MMA_M * STRIP; first += SUBGROUP_SIZE) {
        uint id = first + gl_SubgroupInvocationID;
        int row = int(id / STRIP), column = int(id % STRIP);
        uint word = storage[at + row * STRIP_PITCH + column / VECTOR_WORDS][column % VECTOR_WORDS];
        store_one(tile, corner.x + row, corner.y + column, DECODE(ACC_T, uvec2(word, 0)));
    }
#endif
}

// The loop stays rolled and picks its fragments by comparison, so that the epilogue is compiled
// once while the accumulators stay in registers.
void store_acc(Tile tile) {
    const int PER_STRIP = STRIP / MMA_N;
    int at = int(gl_SubgroupID) * STRIP_SIZE;
    prefetch_extras(tile, 0);
    [[dont_unroll]] for (int strip = 0; strip < STRIPS; strip++) {
        prefetch_extras(tile, strip + 1);
        FOR_EACH_ACC if (strip == i * STRIPS_N + j / PER_STRIP)
            coopMatStore(acc[i][j], storage, at + j % PER_STRIP * MMA_N / VECTOR_WORDS,
                         STRIP_PITCH, ROW_MAJOR);
        subgroup_barrier();
        store_strip(tile, at, strip_corner(tile, strip));
        subgroup_barrier();
    }
}
