#version 460
#extension GL_GOOGLE_include_directive : require
// Pools, and convolutions whose groups are too narrow for a tile, straight from memory. A thread
// owns TILE_N adjacent channels of TILE_M pixels of C. B has adjacent outputs' weights together:
// its rows are a window's pixels, and its columns a group's k inputs.
// Defines: KIND (a cm_window_kind); CHANNELWISE (each output reads its own channel, and those are
// adjacent); ONE_GROUP (holds all of a thread's outputs); COUNTS_PADDING; WINDOW_WIDTH and
// WINDOW_HEIGHT, to unroll those loops.
#define BAND 1
#include "matmul/product.glsl"
#include "matmul/epilogue.glsl"
#include "expression/identities.glsl"
#include "expression/operations.glsl"
#include "window/places.glsl"

// The maximum of a window that lies wholly in the padding.
#define lowest_b8 0
#define lowest_u8 0
#define lowest_u16 0
#define lowest_i8 -128
#define lowest_i16 -32768
#define lowest_f16 lowest_f32
#define lowest_bf16 lowest_f32

#define PRODUCT 1
#define MAXIMUM 2
#define MEAN 3

const int PER_LOAD = MIN(TILE_N, 16 / SIZE(IN_T)), LOAD_BYTES = PER_LOAD * SIZE(IN_T);
#define FOR_EACH_LANE [[unroll]] for (int lane = 0; lane < TILE_N; lane++)
#define FOR_EACH_ROW [[unroll]] for (int row = 0; row < TILE_M; row++)
#ifdef WINDOW_WIDTH
#define FOR_EACH_X [[unroll]] for (int x = 0; x < WINDOW_WIDTH; x++)
#else
#define FOR_EACH_X for (int x = 0; x < args.windows.size.x; x++)
#endif
#ifdef WINDOW_HEIGHT
#define FOR_EACH_Y [[unroll]] for (int y = 0; y < WINDOW_HEIGHT; y++)
#else
#define FOR_EACH_Y for (int y = 0; y < args.windows.size.y; y++)
#endif

Place corners[TILE_M];
acc_t acc[TILE_M][TILE_N], values[TILE_N], weights[TILE_N];
int counts[TILE_M];

#define UNPACK(lanes, load) \
    uvec4 bytes = load;     \
    [[unroll]] for (int e = 0; e < PER_LOAD; e++) lanes[first + e] = acc_t(LANE(IN_T, bytes, e));

void read_values(Tile tile, Place corner, ivec2 pixel, int k) {
#if CHANNELWISE
    [[unroll]] for (int first = 0; first < TILE_N; first += PER_LOAD) {
        Place element = place_at(pixel, tile.column + first);
        UNPACK(values, load_from_window(tile, corner, element, LOAD_BYTES))
    }
#else
    FOR_EACH_LANE {
        if (ONE_GROUP != 0 && lane > 0) {
            values[lane] = values[0];
            continue;
        }
        int group = divide(min(tile.column + lane, args.n - 1), args.windows.group_size).x;
        Place element = place_at(pixel, (index(group) * args.k + k) * args.a.column_stride);
        values[lane] = acc_t(DECODE(IN_T, load_from_window(tile, corner, element, SIZE(IN_T)).xy));
    }
#endif
}

void read_weights(Tile tile, int pixel, int k) {
    index offset = pixel * args.b.row_stride + k * args.b.column_stride + tile.column;
    [[unroll]] for (int first = 0; first < TILE_N; first += PER_LOAD) {
        UNPACK(weights, load_bytes(advance(tile.b, offset + first, SIZE(IN_T)), LOAD_BYTES))
    }
}

void add_pixel(Tile tile, const int row, ivec2 pixel, int k) {
    read_values(tile, corners[row], pixel, k);
    pixel += corners[row].pixel;
#if KIND == PRODUCT
    FOR_EACH_LANE acc[row][lane] += values[lane] * weights[lane];
#elif KIND == MAXIMUM
    if (is_inside(pixel)) FOR_EACH_LANE acc[row][lane] = op_maximum(acc[row][lane], values[lane]);
#else
    FOR_EACH_LANE acc[row][lane] += values[lane];
    ivec2 end = args.windows.image + args.windows.after;
    counts[row] += int(COUNTS_PADDING != 0 ? all(lessThan(pixel, end)) : is_inside(pixel));
#endif
}

void main() {
    int id = group_index() * THREADS + int(gl_LocalInvocationIndex);
    if (id >= args.tiles) return;
    Tile tile = locate_tile(id);
    FOR_EACH_ROW {
        corners[row] = corner_of(min(tile.row + row, args.m - 1));
        counts[row] = 0;
        FOR_EACH_LANE acc[row][lane] = KIND == MAXIMUM ? acc_t(JOIN(lowest_, IN_T)) : acc_t(0);
    }
    FOR_EACH_Y for (int k = 0; k < (CHANNELWISE != 0 ? 1 : args.k); k++) FOR_EACH_X {
        if (KIND == PRODUCT) read_weights(tile, y * args.windows.size.x + x, k);
        FOR_EACH_ROW add_pixel(tile, row, ivec2(x, y) * args.windows.dilation, k);
    }
    FOR_EACH_ROW [[unroll]] for (int first = 0; first < TILE_N; first += RUN) {
        Run run;
        [[unroll]] for (int e = 0; e < RUN; e++) {
            run.at[e] = acc[row][first + e];
#if KIND == MEAN
            run.at[e] = op_divide(run.at[e], acc_t(counts[row]));
#endif
        }
        store_run(tile, tile.row + row, tile.column + first, run);
    }
}
