#version 460
#extension GL_GOOGLE_include_directive : require
// LU of a panel with partial pivoting, in place. PIVOTS gets the row that each step exchanged.
// A thread holds ITEMS rows of a run of columns in registers. An exchange only renames the rows,
// which move at the end. Each run first repeats the steps of the runs before it.
// Defines: WIDTH (the most steps), ITEMS, RUN.
#define COHERENT
#include "linalg/matrices.glsl"
#define A args.operands[0]
#define PIVOTS args.operands[1]
#define PLACES (ITEMS * TEAM)
#define ROW (item * TEAM + member)
#define EACH_ITEM [[unroll]] for (int item = 0; item < ITEMS; item++)
// With bounds that are not constant, NVIDIA's Vulkan driver moves `x` out of the registers.
#define EACH_COLUMN(start) [[unroll]] for (int c = 0; c < RUN; c++) if (c >= (start))
#define X(c) x[item * RUN + (c)]

shared uint best_keys[TEAMS * WIDTH];
// Two rows take turns, so that a step needs one barrier for them.
shared scalar pivot_rows[TEAMS * 2 * RUN];
#define U(j, c) pivot_rows[(team * 2 + (j) % 2) * RUN + (c)]

scalar x[ITEMS * RUN];
int places[ITEMS];  // where the exchanges have put each row, or -1 for one past the end

// Larger for a larger magnitude, by its leading bits, and then for an earlier place.
uint key_of(scalar value, int place) {
#if USES_FLOAT64
    uint bits = uint(top_word(magnitude(value)));
#else
    uint bits = floatBitsToUint(magnitude(value));
#endif
    uint size = (bits & 0x7FFFFFFF) / PLACES + (value == ZERO ? 1 : 2);
    return size * PLACES + uint(PLACES - 1 - place);
}

void load_run(int first) {
    EACH_ITEM EACH_COLUMN(0) {
        X(c) = ZERO;
        if (HAS(A, ROW, first + c)) X(c) = AT(A, task, ROW, first + c);
    }
}

void share_pivot_row(int j, const int start) {
    EACH_ITEM if (places[item] == j) EACH_COLUMN(start) U(j, c) = X(c);
    barrier();
}

void repeat_step(int j) {
    scalar factors[ITEMS];
    EACH_ITEM if (places[item] > j) factors[item] = AT(A, task, ROW, j);
    share_pivot_row(j, 0);
    EACH_ITEM if (places[item] > j) EACH_COLUMN(0) X(c) -= times(factors[item], U(j, c));
}

void take_step(int j, const int column) {
    uint key = 0;
    EACH_ITEM if (places[item] >= j) key = max(key, key_of(X(column), places[item]));
    atomicMax(best_keys[team * WIDTH + j], key);
    barrier();
    int chosen = PLACES - 1 - int(best_keys[team * WIDTH + j] % PLACES);
    if (member == 0 && is_active) AT(PIVOTS, task, 0, j) = from_real(chosen);
    EACH_ITEM places[item] = places[item] == chosen ? j : places[item] == j ? chosen : places[item];
    share_pivot_row(j, column);
    scalar pivot = U(j, column) == ZERO ? ONE : U(j, column);
    EACH_ITEM if (places[item] > j) {
        X(column) = over(X(column), pivot);
        EACH_COLUMN(column + 1) X(c) -= times(X(column), U(j, c));
    }
}

void main() {
    int steps = min(A.rows, A.columns), last = (A.columns - 1) / RUN * RUN;
    EACH_ITEM places[item] = ROW < A.rows ? ROW : -1;
    if (member < WIDTH) best_keys[team * WIDTH + member] = 0;
    for (int first = 0; first <= last; first += RUN) {
        load_run(first);
        groupMemoryBarrier(), barrier();
        for (int j = 0; j < min(first, steps); j++) repeat_step(j);
        [[unroll]] for (int c = 0; c < min(RUN, WIDTH); c++)
            if (first + c < steps) take_step(first + c, c);
        EACH_ITEM EACH_COLUMN(0) if (is_active && HAS(A, ROW, first + c))
            AT(A, task, first == last ? places[item] : ROW, first + c) = X(c);
    }
    for (int first = 0; first < last; first += RUN) {
        EACH_ITEM if (places[item] >= 0 && places[item] != ROW)
            EACH_COLUMN(0) X(c) = AT(A, task, ROW, first + c);
        groupMemoryBarrier(), barrier();
        EACH_ITEM if (is_active && places[item] >= 0 && places[item] != ROW)
            EACH_COLUMN(0) AT(A, task, places[item], first + c) = X(c);
    }
}
