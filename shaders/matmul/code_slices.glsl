// A quantised B for pipeline.glsl. Codes are fetched as they are stored, and unpacked only on their
// way to shared memory. A thread takes a piece of adjacent runs, which share loads and scales.
const int PIECE = TILE_K % 64 == 0 && TILE_N * TILE_K >= 64 * THREADS   ? 64
                  : TILE_K % 32 == 0 && TILE_N * TILE_K >= 32 * THREADS ? 32
                                                                        : CODES;
const uint LINE_PIECES = TILE_K / PIECE, PIECES = TILE_N * LINE_PIECES;
Stored stored[CEIL_DIV(PIECES, THREADS)][PIECE / CODES];

#define PIECE_ID (piece * THREADS + gl_LocalInvocationIndex)
#define FOR_EACH_RUN                                                                   \
    UNROLL_TILE for (int piece = 0; piece * THREADS < PIECES; piece++)                  \
        if ((piece + 1) * THREADS <= PIECES || PIECE_ID < PIECES)                      \
            UNROLL_TILE for (int run = 0; run < PIECE / CODES; run++)
#define PIECE_LINE int(PIECE_ID / LINE_PIECES)
#define PIECE_START int(PIECE_ID % LINE_PIECES * PIECE)
#define RUN_PLACE uvec2(slice_k + PIECE_START & -PIECE, run * CODES)

void prefetch_codes(Tile tile, const bool ragged) {
    FOR_EACH_RUN
        stored[piece][run] = fetch_codes(tile, tile.column + PIECE_LINE, RUN_PLACE, ragged);
}

void stash_codes(int stage) {
    FOR_EACH_RUN {
        Codes codes = decode(stored[piece][run], RUN_PLACE);
        UNROLL_TILE for (int n = 0; n < CODES; n += VECTOR)
            stash(B, stage, PIECE_LINE, (PIECE_START + run * CODES + n) / VECTOR,
                  unpack_codes(codes, n, VECTOR));
    }
}
