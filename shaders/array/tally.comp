#version 460
#extension GL_GOOGLE_include_directive : require
// totals[the bin of keys[i]] += weights[i], or 1, with atomic additions. A workgroup takes `span`
// keys, ITEMS a thread at a time. With SHARED_WORDS it adds them up in shared memory first.
// Defines: KEY_T; HAS_EDGES, or else a key is a position; WEIGHTED; FLOATS, for float32 totals;
// TOTAL_SIZE, in bytes; REPORTS, to keep a position that is out of range; SHARED_WORDS; ITEMS.
#if FLOATS
#extension GL_EXT_shader_atomic_float : require
#endif
#include "core/prelude.glsl"

struct Arguments {
    address totals, keys, weights, edges, stray;
    index count, span, bins, key_stride, weight_stride;
};
#include "core/arguments.glsl"

#define Key VALUE(KEY_T)
// Counts start at zero, so they reach the high word only if there are 2^32 keys.
#define CARRIES (TOTAL_SIZE == 8 && (WEIGHTED || WIDE_INDEX))
#define BIN_WORDS (1 + WEIGHTED * TOTAL_SIZE / 8)

// Whichever addition wraps the low word also adds the carry.
#define ADD_WITH_CARRY(low, high, term)                         \
    uint carry;                                                 \
    uaddCarry(atomicAdd(low, term.x), term.x, carry);           \
    if (term.y + carry != 0) atomicAdd(high, term.y + carry)

#if FLOATS
layout(buffer_reference, std430, buffer_reference_align = 4) buffer FloatSum { float value; };
#endif

void add_to_total(index bin, uvec2 term) {
    address at = advance(args.totals, bin, TOTAL_SIZE);
#if FLOATS
    atomicAdd(FloatSum(at).value, uintBitsToFloat(term.x));
#elif CARRIES
    ADD_WITH_CARRY(Bytes4(at).value, Bytes4(advance(at, 1, 4)).value, term);
#else
    atomicAdd(Bytes4(at).value, term.x);
#endif
}

#if SHARED_WORDS
shared uint partial[SHARED_WORDS];

void add(index bin, uvec2 term) {
    int at = int(bin) * BIN_WORDS;
#if FLOATS
    uint expected, found = partial[at];
    do {
        expected = found;
        float sum = uintBitsToFloat(expected) + uintBitsToFloat(term.x);
        found = atomicCompSwap(partial[at], expected, floatBitsToUint(sum));
    } while (found != expected);
#elif BIN_WORDS == 2
    ADD_WITH_CARRY(partial[at], partial[at + 1], term);
#else
    atomicAdd(partial[at], term.x);
#endif
}
#else
#define add add_to_total
#endif

#if HAS_EDGES
#define EDGE(i) LOAD(KEY_T, args.edges, i)
Key first_edge, last_edge;
float bins_per_unit;

// The first guess takes the bins to be even. Only the edges themselves decide.
bool find_bin(Key key, out index bin) {
    if (!(key >= first_edge && key <= last_edge)) return false;
    float guess = float(key - first_edge) * bins_per_unit;
    bin = min(index(guess > 0 && guess < float(args.bins) ? guess : 0.0), args.bins - 1);
    Key left = EDGE(bin), right = EDGE(bin + 1);
    if (key >= left && key < right) return true;
    index high = key < left ? bin - 1 : args.bins - 1;
    bin = key < left ? 0 : bin;
    while (bin < high) {
        index middle = high - (high - bin >> 1);
        if (key < EDGE(middle)) high = middle - 1;
        else bin = middle;
    }
    return true;
}
#else
#define POSITION_T KEY_T
#include "array/positions.glsl"

bool find_bin(Key key, out index bin) {
    bool fits = find_position(key, args.bins, bin);
    if (REPORTS != 0 && !fits) STORE(KEY_T, args.stray, 0, key);
    return fits;
}
#endif

void main() {
    int thread = int(gl_LocalInvocationIndex);
#if SHARED_WORDS
    for (int at = thread; at < args.bins * BIN_WORDS; at += THREADS) partial[at] = 0;
    barrier();
#endif
#if HAS_EDGES
    first_edge = EDGE(0), last_edge = EDGE(args.bins);
    bins_per_unit = float(args.bins) / float(last_edge - first_edge);
#endif
    index start = index(group_index()) * args.span;
    int count = int(min(args.span, args.count - start));
    for (int first = thread; first < count; first += THREADS * ITEMS) {
        // All loads go out before the first atomic.
        Key keys[ITEMS];
        uvec2 terms[ITEMS];
        [[unroll]] for (int item = 0; item < ITEMS; item++) {
            index at = start + min(first + item * THREADS, count - 1);
            keys[item] = LOAD(KEY_T, args.keys, at * args.key_stride);
            address weight = advance(args.weights, at * args.weight_stride, TOTAL_SIZE);
            terms[item] = WEIGHTED != 0 ? load_bytes(weight, TOTAL_SIZE).xy : uvec2(1, 0);
        }
        UNROLL_TILE for (int item = 0; item < ITEMS; item++) {
            index bin;
            if (first + item * THREADS < count && find_bin(keys[item], bin)) add(bin, terms[item]);
        }
    }
#if SHARED_WORDS
    barrier();
    for (int bin = thread; bin < args.bins; bin += THREADS) {
        uvec2 sum = uvec2(partial[bin * BIN_WORDS], BIN_WORDS == 2 ? partial[bin * 2 + 1] : 0u);
        if (sum != uvec2(0)) add_to_total(bin, sum);
    }
#endif
}
