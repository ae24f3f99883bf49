#version 460
#extension GL_GOOGLE_include_directive : require
// Two-sided Jacobi rotations of the tiles on A's diagonal, in shared memory: a tile becomes
// LEFT^H tile RIGHT. They lead to eigenvalues if HERMITIAN, and otherwise to singular values.
// In a step, SIDE / 2 threads each find a rotation, and then every thread updates 2 x 2 blocks.
// A matrix of one tile is swept until it is diagonal. A must be scaled to about 1.
#include "linalg/matrices.glsl"
#include "linalg/pairs.glsl"
#define SWEEPS args.numbers[1]
#define FLOOR power_of_two(args.numbers[2], real(0))  // Smaller elements count as zero.

struct Block {
    scalar a, b, c, d;  // by rows
};

#define SIDES (2 - HERMITIAN)
#define SQUARE (SIDE * (SIDE + 1))
shared scalar squares[TEAMS * (1 + SIDES) * SQUARE];
#define ELEMENT(which, i, j) \
    squares[(team * (1 + SIDES) + (which)) * SQUARE + (i) * (SIDE + 1) + (j)]
const int OF_TILE = 0, OF_RIGHT = 1, OF_LEFT = SIDES;
shared Block rotations[TEAMS * SIDES * HALF];
#define ROTATION(which, pair) rotations[(team * SIDES + (which) - 1) * HALF + (pair)]
shared int last_busy_sweep;

Block product(Block x, Block y) {
    return Block(times(x.a, y.a) + times(x.b, y.c), times(x.a, y.b) + times(x.b, y.d),
                 times(x.c, y.a) + times(x.d, y.c), times(x.c, y.b) + times(x.d, y.d));
}

Block adjoint(Block x) {
    return Block(conj(x.a), conj(x.c), conj(x.b), conj(x.d));
}

Block get(int which, ivec2 i, ivec2 j) {
    return Block(ELEMENT(which, i.x, j.x), ELEMENT(which, i.x, j.y), ELEMENT(which, i.y, j.x),
                 ELEMENT(which, i.y, j.y));
}

void put(int which, ivec2 i, ivec2 j, Block x) {
    ELEMENT(which, i.x, j.x) = x.a, ELEMENT(which, i.x, j.y) = x.b;
    ELEMENT(which, i.y, j.x) = x.c, ELEMENT(which, i.y, j.y) = x.d;
}

// Replaces x by left^H x right, which is diagonal or much nearer to it. False if it is so already.
bool diagonalise(inout Block x, out Block left, out Block right) {
    left = right = Block(ONE, ZERO, ZERO, ONE);
    real noise = EPSILON / 4 * sqrt(magnitude(x.a) * magnitude(x.d));
    if (!(max(magnitude(x.b), magnitude(x.c)) > max(noise, FLOOR))) return false;
#if !HERMITIAN
    // The unitary factor of the polar decomposition makes it Hermitian.
    scalar turn = phase(times(x.a, x.d) - times(x.b, x.c));
    scalar u = x.a + times(turn, conj(x.d)), v = x.c - times(turn, conj(x.b));
    real skew = squared(v), norm = math_sqrt(squared(u) + skew);
    u = over_real(u, norm), v = over_real(v, norm);
    left = Block(u, -times(turn, conj(v)), v, times(turn, conj(u)));
    x = product(adjoint(left), x);
    // Between nearly equal values, what is left would take a wide angle for little gain. That only
    // shuffles the other elements, and for a unitary matrix it would hardly ever end.
    if (16 * squared(x.b) + 4 * squared(x.d - x.a) < skew) {
        x = Block(from_real(real_part(x.a)), x.b, conj(x.b), from_real(real_part(x.d)));
        return true;
    }
#endif
    real a = real_part(x.a), d = real_part(x.d), gap = (d - a) / 2, off = squared(x.b);
    real reach = gap + with_sign_of(math_sqrt(gap * gap + off), gap);
    scalar tangent = off > FLOOR * FLOOR / 16 ? over_real(x.b, reach) : ZERO;
    // Written so that a small angle's cosine is rounded once, and has no bias.
    real secant = math_sqrt(1 + squared(tangent));
    real cosine = 1 - math_divide(squared(tangent), secant * (1 + secant));
    real shift = real_part(times(tangent, conj(x.b)));
    right = Block(from_real(cosine), tangent * cosine, -conj(tangent) * cosine, from_real(cosine));
    left = product(left, right);
    x = Block(from_real(a - shift), ZERO, ZERO, from_real(d + shift));
    return true;
}

// The rows of a step's pair. After a sweep's first round, only those of different blocks meet.
ivec2 rows_of(int count, int step, int pair) {
    if (ROUND > 0) return ivec2(pair, HALF + (pair + step) % HALF);
    return 2 * pair < count ? players(count, step, pair) : ivec2(2 * pair, 2 * pair + 1);
}

void main() {
    int batch = task / PAIRS, count = min(ROUND_UP(A.rows, 2), SIDE);
    ivec2 blocks = players(2 * PAIRS, ROUND, task % PAIRS);
    if (gl_LocalInvocationIndex == 0) last_busy_sweep = -1;
    UNROLL_TILE for (int item = 0; item < SIDE * SIDE / TEAM; item++) {
        int i = (item * TEAM + member) / SIDE, j = (item * TEAM + member) % SIDE;
        scalar x = ZERO;
        if (HAS(A, place(blocks, i), place(blocks, j)))
            x = AT(A, batch, place(blocks, i), place(blocks, j));
        ELEMENT(OF_TILE, i, j) = x;
        ELEMENT(OF_LEFT, i, j) = ELEMENT(OF_RIGHT, i, j) = from_real(real(i == j));
    }
    barrier();
    for (int sweep = 0; sweep < SWEEPS; sweep++) {
        for (int step = 0; step < (ROUND > 0 ? HALF : count - 1); step++) {
            if (member < HALF) {
                ivec2 i = rows_of(count, step, member);
                Block x = get(OF_TILE, i, i), left, right;
                if (diagonalise(x, left, right)) last_busy_sweep = sweep;
                put(OF_TILE, i, i, x);
                ROTATION(OF_LEFT, member) = left, ROTATION(OF_RIGHT, member) = right;
            }
            barrier();
            for (int item = 0; item < HALF * HALF / TEAM; item++) {
                if (last_busy_sweep < sweep) break;
                int p = (item * TEAM + member) / HALF, q = (item * TEAM + member) % HALF;
                ivec2 i = rows_of(count, step, p), j = rows_of(count, step, q);
                if (HERMITIAN != 0 ? p < q : p != q) {
                    Block x = product(adjoint(ROTATION(OF_LEFT, p)), get(OF_TILE, i, j));
                    x = product(x, ROTATION(OF_RIGHT, q));
                    put(OF_TILE, i, j, x);
                    if (HERMITIAN != 0) put(OF_TILE, j, i, adjoint(x));
                }
                [[unroll]] for (int which = 1; which <= SIDES; which++)
                    put(which, i, j, product(get(which, i, j), ROTATION(which, q)));
            }
            barrier();
        }
        if (last_busy_sweep < sweep) break;
    }
    if (!is_active) return;
    if (member == 0) AT(MOVED, batch, 0, task % PAIRS) = from_real(real(last_busy_sweep >= 0));
    for (int item = 0; item < SIDE * SIDE / TEAM; item++) {
        int i = (item * TEAM + member) / SIDE, j = (item * TEAM + member) % SIDE;
        if (HAS(A, place(blocks, i), place(blocks, j)))
            AT(A, batch, place(blocks, i), place(blocks, j)) = ELEMENT(OF_TILE, i, j);
        if (!HAS(RIGHT, i, j)) continue;
        AT(RIGHT, task, i, j) = ELEMENT(OF_RIGHT, i, j);
        if (HERMITIAN == 0) AT(LEFT, task, i, j) = ELEMENT(OF_LEFT, i, j);
    }
}
