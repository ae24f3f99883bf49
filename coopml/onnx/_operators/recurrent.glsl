// One step of an LSTM, a GRU or an RNN, for one hidden unit of one row in one direction.
// SPLITS neighbouring threads share the unit's recurrent product, each taking CHUNK terms at a
// time. None waits for another: the last to deliver its part adds them up and applies the gates.
// Defines: real, IS_DOUBLE, HIDDEN, GATES, DIRECTIONS, REVERSE, PASSES, SPLITS, CHUNK, CLIP,
// ACTIVATIONS (statements that return activation `number` of `v`), and the flags COUPLED,
// HAS_EXTRA, HAS_LENGTHS, IS_QUANTISED and HAS_PRODUCT (`parts` holds the whole product).

// The first axis of `state`. The hidden state takes turns in 0 and 1.
const int CELL = 2, UPDATE_GATE = 2, RESET_HIDDEN = 3;

#if IS_DOUBLE
// GLSL has these only in single precision.
real exponential(real v) {
    if (!(abs(v) < 708)) return real(exp(float(v)));
    real n = roundEven(v * 1.4426950408889634LF), sum = 1;
    real rest = v - n * 0.693145751953125LF - n * 1.4286068203094173e-6LF;
    for (int k = 13; k > 0; k--) sum = 1 + sum * rest / k;
    return sum * packDouble2x32(uvec2(0, (int(n) + 1023) << 20));
}

real logarithm(real v) {
    real guess = log(float(v)), error = v * exponential(-guess) - 1;
    return guess + error * (1 - error / 2);
}
#else
#define exponential exp
#define logarithm log
#endif

real sigmoid(real v) { return 1 / (1 + exponential(v < -80 ? real(80) : -v)); }

real hyperbolic(real v) {
    // Near 0 the quotient cancels.
    real square = v * v, series = 1 - square * (real(1) / 3 - square * (real(2) / 15));
    return abs(v) < (IS_DOUBLE != 0 ? 0.004 : 0.1) ? v * series : 2 * sigmoid(2 * v) - 1;
}

// Unlike `clamp`, it keeps a NaN.
real bounded(real v, real low, real high) { return v < low ? low : v > high ? high : v; }

real activate(int direction, const int which, real v) {
    int number = direction * (GATES == 4 ? 3 : GATES == 3 ? 2 : 1) + which;
    ACTIVATIONS
    return v;
}

real gate(int direction, const int which, real v) {
    return activate(direction, which, bounded(v, -CLIP, CLIP));
}

int slot(int number, int direction, int row) {
    return ((number * DIRECTIONS + direction) * batch + row) * HIDDEN;
}

// A GRU that resets before its product needs every reset gate first, so it takes two passes.
bool has_gate(int pass, int g) { return PASSES == 1 || (g == 2) == (pass == 1); }

// This thread's part of the product of the row at `source` with the unit's recurrent weights.
void multiply(int direction, int unit, int pass, int source, int split, out real sums[GATES]) {
    real scale = 1, zero = 0, weight_zeros[GATES];
    int first = direction * GATES * HIDDEN + unit;
    if (IS_QUANTISED) {
        real low = 0, high = 0, h[CHUNK];
        for (int start = 0; start < HIDDEN; start += CHUNK) {
            for (int k = 0; k < CHUNK; k++) h[k] = state[source + start + k];
            for (int k = 0; k < CHUNK; k++) low = min(low, h[k]), high = max(high, h[k]);
        }
        scale = high == low ? 1 : (high - low) / 255;
        zero = roundEven(-low / scale);
    }
    [[unroll]] for (int g = 0; g < GATES; g++) {
        sums[g] = 0;
        weight_zeros[g] = IS_QUANTISED ? levels[2 * (first + g * HIDDEN)] : 0;
    }
    for (int start = split * CHUNK; start < HIDDEN; start += SPLITS * CHUNK) {
        // All loads come before any use, so that their latencies overlap.
        real h[CHUNK], w[GATES * CHUNK];
        for (int k = 0; k < CHUNK; k++) h[k] = state[source + start + k];
        [[unroll]] for (int g = 0; g < GATES; g++) {
            if (!has_gate(pass, g)) continue;
            int line = (first + g * HIDDEN) * HIDDEN + start;
            for (int k = 0; k < CHUNK; k++) w[g * CHUNK + k] = weights[line + k];
        }
        [[unroll]] for (int k = 0; k < CHUNK; k++) {
            if (IS_QUANTISED) h[k] = bounded(roundEven(h[k] / scale), -zero, 255 - zero);
            [[unroll]] for (int g = 0; g < GATES; g++)
                if (has_gate(pass, g)) sums[g] += h[k] * (w[g * CHUNK + k] - weight_zeros[g]);
        }
    }
    [[unroll]] for (int g = 0; g < GATES; g++)
        if (IS_QUANTISED) sums[g] *= scale * levels[2 * (first + g * HIDDEN) + 1];
}

// Whether this thread is its unit's last. It then has the totals, added in a fixed order.
bool deliver(inout real sums[GATES]) {
    for (int g = 0; g < GATES; g++) parts[i * GATES + g] = sums[g];
    groupMemoryBarrier();
    if (atomicAdd(arrivals[i / SPLITS], 1u) % SPLITS != SPLITS - 1) return false;
    groupMemoryBarrier();
    real all_parts[SPLITS * GATES];
    int first = i / SPLITS * SPLITS * GATES;
    for (int k = 0; k < SPLITS * GATES; k++) all_parts[k] = parts[first + k];
    [[unroll]] for (int k = 0; k < SPLITS * GATES; k++)
        sums[k % GATES] = k < GATES ? all_parts[k] : sums[k % GATES] + all_parts[k];
    return true;
}

void run_unit(int tick, int direction, int row, int unit, int split) {
    int turn = tick / PASSES, pass = tick % PASSES;
    int time = REVERSE || direction == 1 ? steps - 1 - turn : turn;
    int previous = slot(turn % 2, direction, row), cell = slot(CELL, direction, row) + unit;
    int reset = slot(RESET_HIDDEN, direction, row);

    bool is_padding = HAS_LENGTHS && time >= lengths[row];
    real h = state[previous + unit], c = state[cell], x[GATES], sums[GATES], e[3];
    int inputs = ((time * batch + row) * DIRECTIONS + direction) * GATES * HIDDEN + unit;
    [[unroll]] for (int g = 0; g < GATES; g++) x[g] = projected[inputs + g * HIDDEN];
    // An LSTM's peepholes, or a GRU's recurrent biases.
    [[unroll]] for (int g = 0; g < 3; g++)
        e[g] = HAS_EXTRA ? extra[(direction * 3 + g) * HIDDEN + unit] : 0;

    if (HAS_PRODUCT) {
        int first = (direction * batch + row) * (PASSES == 1 ? GATES : 2 - pass) - 2 * pass;
        [[unroll]] for (int g = 0; g < GATES; g++)
            sums[g] = has_gate(pass, g) ? parts[(first + g) * HIDDEN + unit] : 0;
    } else {
        multiply(direction, unit, pass, pass == 0 ? previous : reset, split, sums);
        if (SPLITS > 1) {
            if (!deliver(sums)) return;
        }
    }

#if GATES == 4
    real entry = gate(direction, 0, x[0] + sums[0] + (HAS_EXTRA ? e[0] * c : 0));
    real kept = gate(direction, 0, x[2] + sums[2] + (HAS_EXTRA ? e[2] * c : 0));
    c = (COUPLED ? 1 - entry : kept) * c + entry * gate(direction, 1, x[3] + sums[3]);
    real exit = gate(direction, 0, x[1] + sums[1] + (HAS_EXTRA ? e[1] * c : 0));
    real next = exit * activate(direction, 2, c);
    if (!is_padding) state[cell] = c;
#elif GATES == 3
    real update = pass == 0 ? gate(direction, 0, x[0] + sums[0] + e[0]) : c;
    real passed = pass == 0 ? gate(direction, 0, x[1] + sums[1] + e[1]) : 1;
    if (pass < PASSES - 1) {
        state[slot(UPDATE_GATE, direction, row) + unit] = update;
        state[reset + unit] = passed * h;
        return;
    }
    real next = (1 - update) * gate(direction, 1, x[2] + passed * (sums[2] + e[2])) + update * h;
#else
    real next = gate(direction, 0, x[0] + sums[0]);
#endif
    state[slot(1 - turn % 2, direction, row) + unit] = is_padding ? h : next;
    y[((time * DIRECTIONS + direction) * batch + row) * HIDDEN + unit] = is_padding ? 0 : next;
}
