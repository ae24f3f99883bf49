// The sums of the subgroup-scope kernels. A workgroup owns a TILE_M x TILE_N tile of C, and each
// subgroup a PART_M x PART_N block of it. Where a fragment keeps its elements is unknown, so the
// sums pass through shared memory on their way to the epilogue.
// The kernel sets STORAGE_SIZE to the vectors of shared memory that it needs before then.
#include "matmul/epilogue.glsl"

const int FRAGMENTS_M = PART_M / MMA_M, FRAGMENTS_N = PART_N / MMA_N;
#define FOR_EACH_SUM                                       \
    UNROLL_TILE for (int i = 0; i < FRAGMENTS_M; i++)      \
        UNROLL_TILE for (int j = 0; j < FRAGMENTS_N; j++)

// Each subgroup passes on MMA_M x STRIP sums at a time.
const int STRIP = PART_N % 32 == 0 ? MAX(32, MMA_N) : MMA_N;
const int STRIP_PITCH = (STRIP + RUN) / VECTOR_WORDS, STRIP_SIZE = MMA_M * STRIP_PITCH;

shared vector_t storage[MAX(STORAGE_SIZE, THREADS / SUBGROUP_SIZE * STRIP_SIZE)];
FRAGMENT_C(SUM_T) sums[FRAGMENTS_M][FRAGMENTS_N];

int own_row() { return int(gl_SubgroupID % (TILE_M / PART_M)) * PART_M; }
int own_column() { return int(gl_SubgroupID / (TILE_M / PART_M)) * PART_N; }

// `at` is where the strip starts in shared memory, and `corner` where in C.
void store_strip(Tile tile, int at, ivec2 corner) {
#if C_ALIGNED
    const uint ACROSS = STRIP / RUN, RUNS = MMA_M * ACROSS;
    UNROLL_TILE for (uint first = 0; first < RUNS; first += SUBGROUP_SIZE) {
        uint id = first + gl_SubgroupInvocationID;
        if (RUNS % SUBGROUP_SIZE != 0 && id >= RUNS) break;
        int row = int(id / ACROSS), column = int(id % ACROSS) * RUN;
        Run run;
        [[unroll]] for (int e = 0; e < RUN; e++) {
            vector_t words =
                storage[at + row * STRIP_PITCH + column / VECTOR_WORDS + e / VECTOR_WORDS];
            run.at[e] = DECODE(SUM_T, uvec2(words[e % VECTOR_WORDS], 0));
        }
        store_run(tile, corner.x + row, corner.y + column, run);
    }
#else
    // Without wide stores, it is adjacent threads that must write adjacent columns.
    UNROLL_TILE for (uint first = 0; first < MMA_M * STRIP; first += SUBGROUP_SIZE) {
        uint id = first + gl_SubgroupInvocationID;
        int row = int(id / STRIP), column = int(id % STRIP);
        uint word = storage[at + row * STRIP_PITCH + column / VECTOR_WORDS][column % VECTOR_WORDS];
        store_one(tile, corner.x + row, corner.y + column, DECODE(SUM_T, uvec2(word, 0)));
    }
#endif
}

// The loop stays rolled and picks its fragments by comparison, so that the epilogue is compiled
// once while the sums stay in registers.
void store_sums(Tile tile) {
    const int STRIPS_N = PART_N / STRIP, PER_STRIP = STRIP / MMA_N;
    int at = int(gl_SubgroupID) * STRIP_SIZE;
    ivec2 corner = ivec2(tile.row + own_row(), tile.column + own_column());
    [[dont_unroll]] for (int strip = 0; strip < FRAGMENTS_M * STRIPS_N; strip++) {
        FOR_EACH_SUM if (strip == i * STRIPS_N + j / PER_STRIP)
            coopMatStore(sums[i][j], storage, at + j % PER_STRIP * MMA_N / VECTOR_WORDS,
                         STRIP_PITCH, ROW_MAJOR);
        subgroup_barrier();
        store_strip(tile, at, corner + ivec2(strip / STRIPS_N * MMA_M, strip % STRIPS_N * STRIP));
        subgroup_barrier();
    }
}
