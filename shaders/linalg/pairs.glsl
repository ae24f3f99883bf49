// Jacobi's order. A matrix is cut into an even number of blocks of SIDE / 2 rows and columns. In
// each round the blocks pair up, and a pair's rows and columns make a tile.
// Defines: HERMITIAN, where the left rotations are the right ones.
#define A args.operands[0]
#define LEFT args.operands[1]
#define RIGHT args.operands[2]
#define MOVED args.operands[3]  // for each pair, whether it has any rotation
#define PAIRS MOVED.columns
#define ROUND args.numbers[0]
#define HALF (SIDE / 2)

// A round robin: in `count` - 1 rounds, each of an even count of players meets every other.
ivec2 players(int count, int round, int pair) {
    int last = count - 1, a = round + pair, b = round - pair;
    a -= a >= last ? last : 0;
    b += b < 0 ? last : 0;
    return pair == 0 ? ivec2(round, last) : ivec2(min(a, b), max(a, b));
}

// Where row or column i of a tile is in the matrix.
int place(ivec2 blocks, int i) {
    return (i < HALF ? blocks.x : blocks.y) * HALF + i % HALF;
}
