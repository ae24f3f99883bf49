// A team's copy of the first operand, in shared memory: up to SIDE rows of WIDTH elements.
#define A args.operands[0]

shared scalar tiles[TEAMS * SIDE * (WIDTH + 1)];
#define TILE(i, j) tiles[(team * SIDE + (i)) * (WIDTH + 1) + (j)]

// Adjacent threads take adjacent elements, whichever way the matrix lies.
ivec2 place_in_tile(int number) {
    return abs(A.row_stride) < abs(A.column_stride) ? ivec2(number % SIDE, number / SIDE)
                                                    : ivec2(number / WIDTH, number % WIDTH);
}

void load_tile(int batch) {
    UNROLL_TILE for (int item = 0; item < SIDE * WIDTH / TEAM; item++) {
        ivec2 at = place_in_tile(item * TEAM + member);
        scalar x = ZERO;
        if (HAS(A, at.x, at.y)) x = AT(A, batch, at.x, at.y);
        TILE(at.x, at.y) = x;
    }
    barrier();
}

void store_tile() {
    barrier();
    for (int item = 0; item < SIDE * WIDTH / TEAM; item++) {
        ivec2 at = place_in_tile(item * TEAM + member);
        if (is_active && HAS(A, at.x, at.y)) AT(A, task, at.x, at.y) = TILE(at.x, at.y);
    }
}
