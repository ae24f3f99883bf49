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
#define EACH_COLUMN [[unroll]] for (int c = 0; c < RUN; c++)
#define X(c) x[item * RUN + (c)]

shared uint best_keys[TEAMS * WIDTH];
// Two rows take turns, so that a step needs one barrier for them.
shared scalar pivot_rows[TEAMS * 2 * RUN];
#define U(j, c) pivot_rows[(team * 2 + (j) % 2) * RUN + (c)]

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

void main() {
    scalar x[ITEMS * RUN];
    int places[ITEMS];  // where the exchanges have put each row, or -1 for one past the end
    int steps = min(A.rows, A.columns), last = (A.columns - 1) / RUN * RUN;
    EACH_ITEM places[item] = ROW < A.rows ? ROW : -1;
    if (member < WIDTH) best_keys[team * WIDTH + member] = 0;
    for (int first = 0; first <= last; first += RUN) {
        EACH_ITEM EACH_COLUMN
            X(c) = AT(A, task, min(ROW, A.rows - 1), min(first + c, A.columns - 1));
        groupMemoryBarrier(), barrier();
        for (int j = 0; j < min(first, steps); j++) {
            scalar factors[ITEMS];
            EACH_ITEM factors[item] = AT(A, task, min(ROW, A.rows - 1), j);
            EACH_ITEM if (places[item] == j) EACH_COLUMN U(j, c) = X(c);
            barrier();
            EACH_ITEM if (places[item] > j) EACH_COLUMN X(c) -= times(factors[item], U(j, c));
        }
        [[unroll]] for (int k = 0; k < MIN(RUN, WIDTH); k++) {
            int j = first + k;
            if (j < steps) {
                uint key = 0;
                EACH_ITEM key = max(key, places[item] >= j ? key_of(X(k), places[item]) : 0);
                atomicMax(best_keys[team * WIDTH + j], key);
                barrier();
                int chosen = PLACES - 1 - int(best_keys[team * WIDTH + j] % PLACES);
                if (member == 0 && is_active) AT(PIVOTS, task, 0, j) = from_real(chosen);
                EACH_ITEM {
                    int place = places[item];
                    places[item] = place == chosen ? j : place == j ? chosen : place;
                    if (place == chosen) EACH_COLUMN if (c >= k) U(j, c) = X(c);
                }
                barrier();
                scalar pivot = U(j, k) == ZERO ? ONE : U(j, k);
                EACH_ITEM if (places[item] > j) {
                    X(k) = over(X(k), pivot);
                    EACH_COLUMN if (c > k) X(c) -= times(X(k), U(j, c));
                }
            }
        }
        EACH_ITEM EACH_COLUMN if (is_active && HAS(A, ROW, first + c))
            AT(A, task, first == last ? places[item] : ROW, first + c) = X(c);
    }
    for (int first = 0; first < last; first += RUN) {
        EACH_ITEM if (places[item] >= 0 && places[item] != ROW)
            EACH_COLUMN X(c) = AT(A, task, ROW, first + c);
        groupMemoryBarrier(), barrier();
        EACH_ITEM if (is_active && places[item] >= 0 && places[item] != ROW)
            EACH_COLUMN AT(A, task, places[item], first + c) = X(c);
    }
}
