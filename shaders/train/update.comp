#version 460
#extension GL_GOOGLE_include_directive : require
// One step of an optimiser, on the float32 parameters, and on the copies that the network runs on.
// The first workgroups take each member's parameters, and the others an encoding's table.
// Defines: RULE; those of mlp/places.glsl; PARTIALS (the gradient is partial sums); SHARERS (the
// threads that add up those of one parameter); TABLE_ITEMS (values a thread); SPARSE (those
// without a gradient stay); GROUPED (`starts` tells each member's rows, and so its partial sums;
// one without rows is not updated).
#include "core/prelude.glsl"
#include "core/checks.glsl"
#include "expression/operations.glsl"
#include "mlp/copies.glsl"
#include "train/summary.glsl"

#define SGD 0
#define NESTEROV 1
#define ADAM 2
#define ADAMW 3
#define COLLECT 4  // no step: the summed gradient goes to `parameters`

struct Arguments {
    Copies copies;
    address gradient, summary, starts, parameters, table, table_gradient, moments, counters;
    address squared_norm, loss;  // either may be null
    address record;
    index count, table_count, moment_stride, partial_size;
    int partials, segment_rows;
    uint weighted;  // the rows have weights, so a loss of 0 means that none counted
    float lr, beta1, rest1, beta2, rest2;  // a rest is 1 - beta, which float would round
    float eps, weight_decay, ema_rest, clip_norm, table_weight_decay;
};
#include "core/arguments.glsl"
#define TEAM THREADS
#include "expression/team.glsl"
#include "mlp/places.glsl"

const int PER_GROUP = THREADS / SHARERS;
const int MOST_SHRINK = 12, SHRINK_INCREMENT = 4, RECOVERY = 200, MOST_SKIPS_IN_A_ROW = 32;

vec4 summary_of(int partial) {
    return uintBitsToFloat(load_bytes(advance(args.summary, 1 + partial, 16), 16));
}

shared float shares[THREADS];

// Adds up a parameter's partial sums in a fixed order. Only the first of a parameter's threads gets
// the sum.
float add_partials(int at, int start, int end) {
    int thread = int(gl_LocalInvocationIndex);
    const int AT_ONCE = SHARERS > 1 ? 16 : 4;  // loads in flight
    float share = 0;
    for (int first = start + thread / PER_GROUP; first < end; first += AT_ONCE * SHARERS) {
        UNROLL_TILE for (int k = 0; k < AT_ONCE; k++) {
            int partial = min(first + k * SHARERS, end - 1);
            float term =
                LOAD(f32, args.gradient, partial * args.partial_size + at) * summary_of(partial).y;
            if (first + k * SHARERS < end) share += term;
        }
    }
    shares[thread] = share;
    barrier();
    float sum = 0;
    [[unroll]] for (int k = 0; k < SHARERS; k++) sum += shares[thread % PER_GROUP + k * PER_GROUP];
    return sum;
}

bool is_empty(float loss) {
    return args.weighted != 0 && loss == 0;
}

void count_step(uvec4 counters, bool skips, float loss) {
    counters[skips ? SKIPPED : APPLIED]++;
    int streak = int(counters[STREAK]);
    if (!is_empty(loss)) streak = skips ? min(streak, 0) - 1 : max(streak, 0) + 1;
    if (!is_empty(loss) && streak <= -MOST_SKIPS_IN_A_ROW)
        report(args.record, STEPS_NOT_FINITE, 0, uvec2(-streak, 0), uvec2(0));
    // With a finite loss, it may be the scale that made a gradient overflow.
    if (skips && abs(loss) < INFINITY && !is_empty(loss))
        counters[SHRINK] = min(counters[SHRINK] + SHRINK_INCREMENT, MOST_SHRINK);
    if (streak >= RECOVERY) {
        counters[SHRINK] -= min(counters[SHRINK], 1);
        streak = 0;
    }
    counters[STREAK] = streak;
    store_bytes(args.counters, 16, counters);
    if (args.loss != address(0)) STORE(f32, args.loss, 0, loss);
}

// What is the same for every parameter.
float clipping, correction1, correction2, averaging;

// 1 - beta^steps.
float bias_correction(float rest, float steps) {
    return -op_expm1(steps * op_log1p(-rest));
}

// A parameter with the optimiser's state for it. All are loaded before any is stored, since a
// compiler would not move a load past a store.
struct Entry {
    float value, first, second, average;
};
const int AVERAGE = RULE < ADAM ? 1 : 2;  // its row among the moments
#define VALUE_AT(base, at) uintBitsToFloat(Bytes4(advance(base, at, 4)).value)
#define MOMENT_AT(k, at) (k * args.moment_stride + at)

// `at` is its place among the moments.
Entry load_entry(address value, index at, bool moves) {
    Entry entry = Entry(0, 0, 0, 0);
    bool averages = args.ema_rest != 0;
    if (moves || averages) entry.value = VALUE_AT(value, 0);
    if (moves) entry.first = VALUE_AT(args.moments, MOMENT_AT(0, at));
    if (moves && RULE >= ADAM) entry.second = VALUE_AT(args.moments, MOMENT_AT(1, at));
    if (averages) entry.average = VALUE_AT(args.moments, MOMENT_AT(AVERAGE, at));
    return entry;
}

void apply_rule(inout Entry entry, float gradient, float decay) {
    gradient *= clipping;
    if (RULE == ADAMW) entry.value -= args.lr * decay * entry.value;
    else gradient += decay * entry.value;
    entry.first = args.beta1 * entry.first + (RULE < ADAM ? gradient : args.rest1 * gradient);
    if (RULE < ADAM) {
        entry.value -= args.lr * (RULE == NESTEROV ? gradient + args.beta1 * entry.first : entry.first);
        return;
    }
    entry.second = args.beta2 * entry.second + args.rest2 * gradient * gradient;
    // Without eps, a parameter that has had no gradient would get 0 / 0.
    float size = sqrt(entry.second / correction2) + args.eps;
    if (size > 0) entry.value -= args.lr / correction1 * entry.first / size;
}

// Gives the new value.
float step_entry(Entry entry, address value, index at, bool moves, float gradient, float decay) {
    if (moves) {
        apply_rule(entry, gradient, decay);
        STORE(f32, value, 0, entry.value);
        STORE(f32, args.moments, MOMENT_AT(0, at), entry.first);
        if (RULE >= ADAM) STORE(f32, args.moments, MOMENT_AT(1, at), entry.second);
    }
    if (averaging != 0)
        STORE(f32, args.moments, MOMENT_AT(AVERAGE, at),
              entry.average + averaging * (entry.value - entry.average));
    return entry.value;
}

// False if the step is skipped. Every workgroup comes to the same answer.
bool begin_step() {
    int thread = int(gl_LocalInvocationIndex);
    float loss = 0, overflows = 0;
    for (int partial = thread; partial < args.partials; partial += THREADS) {
        loss += summary_of(partial).x;
        overflows += summary_of(partial).z;
    }
    TEAM_REDUCE(f32, op_add, thread, loss)
    TEAM_REDUCE(f32, op_add, thread, overflows)
    float squared_norm = uintBitsToFloat(load_optional(args.squared_norm, 4, args.summary).x);
    bool skips = overflows > 0 || !(squared_norm < INFINITY) || !(abs(loss) < INFINITY) ||
        is_empty(loss);
    uvec4 counters = load_bytes(args.summary, 16);
    if (group_index() == 0 && thread == 0) count_step(counters, skips, loss);

    float steps = float(counters[APPLIED]) + 1;
    clipping = args.clip_norm > 0 ? min(args.clip_norm / (sqrt(squared_norm) + 1e-6), 1) : 1;
    correction1 = bias_correction(args.rest1, steps);
    correction2 = bias_correction(args.rest2, steps);
    averaging = args.ema_rest == 0 ? 0 : steps == 1 ? 1
        : args.ema_rest / bias_correction(args.ema_rest, steps);
    return !skips;
}

void update_table(index first) {
#define FOR_EACH_ITEM UNROLL_TILE for (int item = 0; item < TABLE_ITEMS; item++)
#define AT min(first + item * THREADS, args.table_count - 1)
#define MOVES (SPARSE == 0 || gradients[item] != 0)
    float gradients[TABLE_ITEMS];
    Entry entries[TABLE_ITEMS];
    FOR_EACH_ITEM gradients[item] = LOAD(f32, args.table_gradient, AT);
    FOR_EACH_ITEM entries[item] = load_entry(advance(args.table, AT, 4), args.count + AT, MOVES);
    if (!begin_step()) return;
    float decay = SPARSE != 0 ? args.table_weight_decay : args.weight_decay;
    FOR_EACH_ITEM if (first + item * THREADS < args.table_count)
        step_entry(entries[item], advance(args.table, AT, 4), args.count + AT, MOVES,
                   gradients[item], decay);
}

void main() {
    int thread = int(gl_LocalInvocationIndex), count = args.copies.parameter_count;
    int member_groups = CEIL_DIV(count, PER_GROUP), member = group_index() / member_groups;
    if (member >= args.copies.members) {
        index group = group_index() - args.copies.members * member_groups;
        update_table(group * (THREADS * TABLE_ITEMS) + thread);
        return;
    }
    int wanted = group_index() % member_groups * PER_GROUP + thread % PER_GROUP;
    int parameter = min(wanted, count - 1);
    index at = index(member) * count + parameter;
    Place place = locate(parameter);
    Segments own = Segments(0, args.partials, 0, 1);
#if GROUPED
    own = segments_of(args.starts, member, args.segment_rows);
#endif
    address value = advance(args.parameters, at, 4);
#if RULE != COLLECT
    bool moves = own.start != own.end;
    Entry entry = load_entry(value, at, moves);
#endif
    float gradient = PARTIALS != 0 ? add_partials(place.partial, own.first, own.first + own.count)
                                   : LOAD(f32, args.gradient, at);
    bool owns = wanted == parameter && thread < PER_GROUP;
#if RULE == COLLECT
    if (owns) STORE(f32, value, 0, gradient);
#else
    if (!begin_step() || !owns) return;
    float stepped = step_entry(entry, value, at, moves, gradient, args.weight_decay);
    if (moves) store_copies(member, parameter, place, stepped);
#endif
}
