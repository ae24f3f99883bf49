// The order of a layer's inputs and outputs in quads.comp. Four threads share a row of a fragment,
// and each holds pairs of columns that lie 8 apart. With the weights reordered to match, those
// can stand for 8 neighbouring columns of 32, or in a last odd block for 4 of 16.
int quad_run(int width, int column) {
    return column < CEIL_DIV(width, BLOCK) / 2 * 2 * BLOCK ? 8 : 4;
}

// The place in the fragments that stands for a column.
int quad_place(int width, int column) {
    int run = quad_run(width, column), own = column % (4 * run);
    return column - own + own % run / 2 * 8 + own / run * 2 + own % 2;
}
