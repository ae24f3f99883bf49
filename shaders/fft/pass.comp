#version 460
#extension GL_GOOGLE_include_directive : require
// Fourier transforms of LENGTH points, which are whole ones or one pass of longer ones.
// A workgroup takes TILE transforms, and a team of TEAM threads holds one in registers, up to
// VALUES points each. STEPS lists the stages of Stockham's algorithm. Between two of them the
// points change threads through shared memory: first the real parts, and then the imaginary ones.
// A workgroup reads all its points before it writes any, so a pass may work in place.
// Defines: T; RANK; PITCH, ROUNDS (shared memory holds TILE / ROUNDS rows of PITCH numbers);
// CONTINUES (an earlier pass has run); and for IN and OUT: *_FORM, *_FACTORS, *_EXTENT, *_ACROSS
// (adjacent threads take adjacent transforms).
#include "core/prelude.glsl"
#include "core/repeat.glsl"
#include "fft/roots.glsl"
#include "fft/butterflies.glsl"

// As in csrc/ops/fft/pass.h.
#define FORM_COMPLEX 0
#define FORM_REAL 1
#define FORM_SPECTRUM 2
// How many of the positions are in memory: all, some, or at most the first half and the middle.
#define EXTENT_ALL 0
#define EXTENT_SOME 1
#define EXTENT_HALF 2

struct Side {
    address data, factors;
    real scale, imaginary_scale, edge_scale;
    uint count, period;
    index stride;
};

struct Arguments {
    Side source, target;
    real unit;  // of the roots of order LENGTH * step
    uint step;  // between the positions of a transform's points
    index transforms, shape[RANK], source_strides[RANK], target_strides[RANK], start_strides[RANK];
};
#include "core/arguments.glsl"

#define TILE uint(THREADS / TEAM)
#define ROWS (TILE / ROUNDS)

shared real exchanged[ROWS * PITCH];

// With butterflies of radix R, values[s] is point s % R of this thread's butterfly s / R.
complex values[VALUES];
uint team, member;

void take_seat(const bool across) {
    uint thread = gl_LocalInvocationIndex;
    team = across ? thread % TILE : thread / TEAM;
    member = across ? thread / TILE : thread % TEAM;
}

bool is_used(const int slot, const int radix) { return slot / radix * TEAM < LENGTH / radix; }

bool has_butterfly(const int number, const int radix) {
    return (number + 1) * TEAM <= LENGTH / radix || number * TEAM + member < LENGTH / radix;
}

// A thread with none left repeats the last butterfly, and writes nothing.
uint butterfly_of(const int number, const int radix) {
    return has_butterfly(number, radix) ? number * TEAM + member : LENGTH / radix - 1;
}

// The point that a stage reads into a slot. The last stage also writes it from there.
uint point_of(const int slot, const int radix) {
    return butterfly_of(slot / radix, radix) + slot % radix * (LENGTH / radix);
}

struct Place {
    index source, target;
    uint start;  // the position of point 0
    bool exists;
};

// A team past the end repeats the last transform, because every thread must reach the barriers.
Place locate() {
    index wanted = index(group_index()) * index(TILE) + index(team);
    index rest = min(wanted, args.transforms - 1);
    Place place = Place(0, 0, 0u, wanted == rest);
    [[unroll]] for (int d = RANK - 1; d >= 0; d--) {
        index outer = d > 0 ? rest / args.shape[d] : 0, at = rest - outer * args.shape[d];
        place.source += at * args.source_strides[d];
        place.target += at * args.target_strides[d];
        place.start += uint(at * args.start_strides[d]);
        rest = outer;
    }
    return place;
}

// A real signal's spectrum is real at frequency 0 and at half the period.
complex scaled(complex z, Side side, uint position, const bool may_be_real) {
    bool is_real = may_be_real && (position == 0u || 2u * position == side.period);
    return is_real ? complex(z.x * side.edge_scale, 0)
                   : z * complex(side.scale, side.imaginary_scale);
}

// But for Bluestein's method, only two points of a butterfly can be at those positions.
bool is_edge(const int slot, const int radix, const int form, const int factors) {
    const int point = slot % radix;
    return form == FORM_SPECTRUM && (factors != 0 || point == 0 || point == radix / 2);
}

bool is_absent(const int slot, const int radix, const int extent) {
    return extent == EXTENT_HALF && slot % radix > radix / 2;
}

complex read_point(Place place, const int slot, const int radix) {
    if (is_absent(slot, radix, IN_EXTENT)) return complex(0);
    Side side = args.source;
    uint point = point_of(slot, radix), wanted = place.start + point * args.step;
    // No load depends on a branch, so that all of a thread's can be under way at once.
    uint position = IN_EXTENT == EXTENT_ALL ? wanted : min(wanted, side.count - 1u);
    index offset = place.source + index(position) * side.stride;
#if IN_FORM == FORM_REAL
    complex z = complex(LOAD(T, side.data, offset), 0);
#elif CONTINUES
    complex z = times(load_complex(side.data, offset),
                      root(place.start * point, LENGTH * args.step, args.unit));
#else
    complex z = scaled(load_complex(side.data, offset), side, position,
                       is_edge(slot, radix, IN_FORM, IN_FACTORS));
#endif
#if IN_FACTORS
    z = times(z, load_complex(side.factors, index(position)));
#endif
    return position == wanted ? z : complex(0);
}

void write_point(Place place, const int slot, const int radix) {
    if (is_absent(slot, radix, OUT_EXTENT) || !has_butterfly(slot / radix, radix)) return;
    Side side = args.target;
    uint point = point_of(slot, radix);
    uint position = CONTINUES != 0 ? place.start + point * args.step : point;
    complex z = values[slot];
#if OUT_FACTORS
    z = times(z, load_complex(side.factors, index(position)) * complex(1, -1));
#endif
    z = scaled(z, side, position, is_edge(slot, radix, OUT_FORM, OUT_FACTORS));
    index offset = place.target + index(position) * side.stride;
    if (OUT_EXTENT != EXTENT_ALL && position >= side.count) return;
#if OUT_FORM == FORM_REAL
    STORE(T, side.data, offset, z.x);
#else
    store_complex(side.data, offset, z);
#endif
}

void read_points(const int radix) {
    take_seat(IN_ACROSS != 0);
    Place place = locate();
    REPEAT(VALUES, s, if (is_used(s, radix)) values[s] = read_point(place, s, radix))
}

void write_points(const int radix) {
    Place place = locate();
    if (!place.exists) return;
    REPEAT(VALUES, s, if (is_used(s, radix)) write_point(place, s, radix))
}

// Multiplies x[r] by the root k r of order n, which is a product with a factor for each bit of r.
void twiddle(const int radix, uint k, const uint n, const real unit) {
    complex w[16];
    REPEAT(16, r, if (r > 0 && r < radix) {
        w[r] = (r & -r) == r ? root(k * r, n, unit) : times(w[r & -r], w[r & r - 1]);
        x[r] = times(x[r], w[r]);
    })
}

// Joins transforms of `span` points into ones of `radix` times that.
#define STAGE(radix, butterflies, span)                                            \
    REPEAT(butterflies, b,                                                         \
        REPEAT(radix, r, x[r] = values[b * radix + r])                             \
        if (span > 1) twiddle(radix, butterfly_of(b, radix) % span, span * radix,  \
                              real(1.5707963267948966LF / (span * radix)));        \
        butterfly_##radix();                                                       \
        REPEAT(radix, r, values[b * radix + r] = x[r]))

// Against bank conflicts, a gap of `span` numbers follows each `block`, unless that is 1.
uint padded(uint point, const uint span, const uint block) {
    return block > 1u ? point + point / block * span : point;
}

// Wherever they can be, the indices are a part for the thread plus a constant for the slot.
void put(const int slot, const int part, const int radix, const uint span, const uint block) {
    uint j = butterfly_of(slot / radix, radix);
    uint first = padded(j / span * span * radix, span, block) + j % span;
    exchanged[team % ROWS * PITCH + first + slot % radix * span] = values[slot][part];
}

void get(const int slot, const int part, const int radix, const uint span, const uint block) {
    uint j = butterfly_of(slot / radix, radix), ahead = slot % radix * (LENGTH / radix);
    uint at = ahead % block == 0u ? padded(j, span, block) + padded(ahead, span, block)
                                  : padded(j + ahead, span, block);
    values[slot][part] = exchanged[team % ROWS * PITCH + at];
}

// The first exchange also moves the threads from the input's order to the output's.
void exchange(const int part, const uint turn, const int radix, const int next_radix,
              const uint span, const uint block) {
    if (span > 1u || part > 0 || turn > 0u) barrier();
    take_seat((span > 1u ? OUT_ACROSS : IN_ACROSS) != 0);
    if (ROUNDS == 1 || team / ROWS == turn) {
        REPEAT(VALUES, s, if (is_used(s, radix) && has_butterfly(s / radix, radix))
                              put(s, part, radix, span, block))
    }
    barrier();
    take_seat(OUT_ACROSS != 0);
    if (ROUNDS == 1 || team / ROWS == turn) {
        REPEAT(VALUES, s, if (is_used(s, next_radix)) get(s, part, next_radix, span, block))
    }
}

#define EXCHANGE(radix, next_radix, span, block) \
    WRITE_OUT(2, part, WRITE_OUT(ROUNDS, turn,   \
        exchange(part, turn, radix, next_radix, span, block)))
#define READ(radix) read_points(radix);
#define WRITE(radix) write_points(radix);

void main() {
    STEPS
}
