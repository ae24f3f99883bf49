// What a radiance cache makes of a batch: the weight of each row, and its next scale.
// Follows radiance.glsl. Arguments: `terms`, and `sums`, which has their totals over the rows.

const float LARGEST_PULL = 16;  // of one row, in whole batches
const float DRIFT = 0.03, JUMP = 8, PATIENCE = 4;

// A change of lighting multiplies the gradients, and Adam would take tiny steps for long after. So
// they are divided by their mean size, but by that of the other half of the batch: a weight that
// depended on a row's own noise would bias the result.
float row_weight(int row, int rows) {
    int own = half_of(row), other = 1 - own;
    float used = sums[USED] + sums[USED + 1];
    if (used == 0) return 0;  // and the trainer skips the step
    float usual = max(sums[PULL + other] / max(sums[USED + other], 1), 1);
    float pull = max(terms[(PULL + own) * rows + row], 1e-6);
    return terms[(USED + own) * rows + row] * rows * min(1 / (usual * used), LARGEST_PULL / pull);
}

// The scale drifts after the mean brightness, so slowly that the network makes up for it. It jumps
// only when several batches in a row are far off, and to the nearest of them, which no firefly set.
void follow_brightness(int rows) {
    if (sums[BRIGHTNESS] == 0) return;
    float mean = clamp(sums[BRIGHTNESS] * (rows / (sums[USED] + sums[USED + 1])), 1e-30, 1e30);
    if (state[SCALE] == 0) state[SCALE] = mean;
    float off = log(mean) - log(state[SCALE]), side = abs(off) > log(JUMP) ? sign(off) : 0;
    bool goes_on = side * state[STREAK] > 0;
    if (!goes_on || side * mean < side * state[NEAREST]) state[NEAREST] = mean;
    state[STREAK] = goes_on ? state[STREAK] + side : side;
    state[SCALE] *= exp(DRIFT * clamp(off, -log(JUMP), log(JUMP)));
    if (abs(state[STREAK]) >= PATIENCE) {
        state[SCALE] = state[NEAREST];
        state[STREAK] = 0;
    }
}
