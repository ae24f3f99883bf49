#version 460
#extension GL_GOOGLE_include_directive : require
// The product on Hopper's warpgroups of 128 threads. The native functions are in warpgroup.cl.
//
// A workgroup stays on its compute unit, and takes tile after tile. In its third warpgroup, one
// thread for each operand has slices of TILE_K copied into a ring of STAGES in shared memory. The
// other two multiply them. They share each tile, or with TURNS they take every other one, so that
// one's epilogue runs beside the other's products.
// Defines: UNITS (the device's compute units); PLANES (1 or 2 if the operands are packed, else 0);
// SHORT_EPILOGUE (it may be compiled once for each of a thread's accumulators).
#extension GL_KHR_shader_subgroup_shuffle : require
#if PLANES
#define PACKED_OPERANDS
#endif
#define FIRST_ARGUMENTS address maps;  // two for each workgroup
#define BAND 16
#include "matmul/product.glsl"
#include "core/matrices.glsl"

// A product has 64 rows, of which each subgroup of the warpgroup gets 16.
#define OWN_CORNER ivec2(gl_SubgroupID % (TURNS != 0 ? 4 : 8) * MMA_M, 0)
#define SUMMING_SUBGROUPS 8
#define STORAGE_SIZE 0
#include "matmul/fragments.glsl"

const int A = 0, B = 1, FEEDER = 2;

int native_begin() { return 0; }  // gives the warpgroup's number
void native_begin_feeding() {}
void native_begin_multiplying() {}
void native_describe(const int operand, const address map, const address start, const int rows,
                     const int depth, const int64_t pitch) {}
// `slices` counts those of the workgroup's earlier tiles, and `shift` is in units of 16 bytes.
void native_feed(const int operand, const address map, const int shift, const int row,
                 const int first, const int count, const int slices) {}
void native_multiply(inout FRAGMENT_C(ACC_T) acc[FRAGMENTS_N], const int group, const int turn,
                     const int count, const int slices) {}

int slices_of(Tile tile) {
    return CEIL_DIV(tile.k_end - tile.k_start, TILE_K);
}

#define FOR_EACH_TILE                                                                    \
    [[dont_unroll]] for (int id = group_index(), turn = 0, slices = 0,                   \
                             groups = CEIL_DIV(args.tiles, CEIL_DIV(args.tiles, UNITS)); \
                         id < args.tiles; id += groups, turn++, slices += slices_of(tile))

void feed(const int operand, Matrix matrix, int rows, const bool along_k) {
    address map = advance(args.maps, 2 * group_index() + operand, 128);
#if PLANES
    int depth = ROUND_UP(args.k, TILE_K) * PLANES;
    native_describe(operand, map, args.panels[operand], rows, depth, int64_t(depth) * 2);
#else
    int64_t pitch = along_k ? matrix.row_stride : matrix.column_stride;
    native_describe(operand, map, matrix.start, rows, args.k, pitch * SIZE(IN_T));
#endif
    if (gl_SubgroupInvocationID != 0) return;
    Tile tile;
    FOR_EACH_TILE {
        tile = locate_tile(id);
#if PLANES
        int shift = int(tile.matrices[operand]) * ROUND_UP(rows, PACKED_ROWS) * (depth / 8);
#else
        address own = operand == A ? tile.a : tile.b;
        int shift = int((packUint2x32(own) - packUint2x32(matrix.start)) / 16);
#endif
        native_feed(operand, map, shift, operand == A ? tile.row : tile.column,
                    tile.k_start / TILE_K, slices_of(tile), slices);
    }
}

#if SHORT_EPILOGUE && C_ALIGNED
// Stores straight from the registers, which is up to a tenth quicker. Neighbouring lanes swap
// pairs, so that one has a run in the left half of a fragment and the other in the right.
void store_from_registers(Tile tile) {
    int lane = int(gl_SubgroupInvocationID);
    bool odd = (lane & 1) != 0;
    FOR_EACH_ACC [[unroll]] for (int h = 0; h < 2; h++) {
        Run run;
        [[unroll]] for (int e = 0; e < 2; e++) {
            acc_t left = acc[i][j][4 * h + e], right = acc[i][j][4 * h + 2 + e];
            acc_t theirs = subgroupShuffleXor(odd ? left : right, 1);
            run.at[e] = odd ? theirs : left;
            run.at[2 + e] = odd ? right : theirs;
        }
        store_run(tile, tile.row + own_row() + h * 8 + lane / 4,
                  tile.column + j * MMA_N + lane % 2 * 8 + lane % 4 / 2 * RUN, run);
    }
}
#define store_acc store_from_registers
#endif

void main() {
    int group = native_begin();
    if (group == FEEDER) {
        native_begin_feeding();
        if (gl_SubgroupID == 4 * FEEDER + A) feed(A, args.a, args.m, A_ALONG_K != 0);
        if (gl_SubgroupID == 4 * FEEDER + B) feed(B, args.b, args.n, B_ALONG_K != 0);
    } else {
        native_begin_multiplying();
        Tile tile;
        FOR_EACH_TILE {
            tile = locate_tile(id);
            if (TURNS != 0 && turn % 2 != group) continue;
            FOR_EACH_ACC acc[i][j] = FRAGMENT_C(ACC_T)(0);
            native_multiply(acc[0], group, turn, slices_of(tile), slices);
            store_acc(tile);
        }
    }
}
