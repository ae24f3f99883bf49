// A workgroup's radix sort of the tile in its registers, four bits at a time. Each thread counts
// its own digits, so one scan of all counters, by digit and then by thread, ranks every element.
#define TEAM THREADS
#define op_add(a, b) ((a) + (b))
#include "expression/team.glsl"

Element elements[ITEMS];
// Counters and elements take turns here. The padding spreads strided accesses over the banks.
shared uint storage[TILE + TILE / 32];
#define AT(slot) storage[(slot) + ((slot) >> 5)]

// Sends each element to its slot. A thread then holds adjacent slots, or every THREADS-th one.
void exchange(int slots[ITEMS], bool adjacent) {
    int thread = int(gl_LocalInvocationIndex);
    int first = adjacent ? thread * ITEMS : thread, stride = adjacent ? 1 : THREADS + THREADS / 32;
    [[unroll]] for (int word = 0; word < WORDS; word++) {
        barrier();
        FOR_EACH_ITEM AT(slots[item]) = elements[item][word];
        barrier();
        FOR_EACH_ITEM elements[item][word] = storage[first + (first >> 5) + item * stride];
    }
}

// A word holds two counters: digit d is in half d / 8 of row d % 8.
void rank_by_digit(int count, int first_bit, out int slots[ITEMS]) {
    const int ROWS = 8, PITCH = THREADS + 32;
    int thread = int(gl_LocalInvocationIndex), digits[ITEMS];
#define COUNTER(digit) storage[((digit) & 7) * PITCH + thread + (thread >> 5)]
    barrier();
    UNROLL_TILE for (int row = 0; row < ROWS; row++) COUNTER(row) = 0;
    FOR_EACH_ITEM {
        // The slots past the end have the largest digit, so they stay there.
        digits[item] = item < count - thread * ITEMS ? digit_of(elements[item], first_bit, 4) : 15;
        slots[item] = int(atomicAdd(COUNTER(digits[item]), 1u << (2 * digits[item] & 16)));
    }
    barrier();

    uint starts[ROWS], total = 0, before;
    int column = thread * ROWS % THREADS,
        own = thread * ROWS / THREADS * PITCH + column + (column >> 5);
    UNROLL_TILE for (int k = 0; k < ROWS; k++) {
        starts[k] = total;
        total += storage[own + k];
    }
    TEAM_SCAN(u32, op_add, thread, total, before)
    UNROLL_TILE for (int k = 0; k < ROWS; k++)
        storage[own + k] = starts[k] + before + (total << 16);
    barrier();
    FOR_EACH_ITEM slots[item] = int(bitfieldExtract(uint(slots[item]) + COUNTER(digits[item]),
                                                    2 * digits[item] & 16, 16));
}

// Before and after, a thread holds every THREADS-th slot, of which the first `count` exist.
void sort_tile(int count, int first_bit, int end_bit) {
    int slots[ITEMS];
    FOR_EACH_ITEM slots[item] = item * THREADS + int(gl_LocalInvocationIndex);
    exchange(slots, true);
    [[dont_unroll]] for (int bit = first_bit; bit < end_bit; bit += 4) {
        rank_by_digit(count, bit, slots);
        exchange(slots, bit + 4 < end_bit);
    }
}
