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
    float sums[4] = {0, 0, 0, 0};
    for (int first = start + thread / PER_GROUP; first < end; first += 4 * SHARERS) {
        [[unroll]] for (int k = 0; k < 4; k++) {
            int partial = min(first + k * SHARERS, end - 1);
            float term =
                LOAD(f32, args.gradient, partial * args.partial_size + at) * summary_of(partial).y;
            if (first + k * SHARERS < end) sums[k] += term;
        }
    }
    shares[thread] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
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

#define VALUE_AT(base, at) uintBitsToFloat(Bytes4(advance(base, at, 4)).value)
#define MOMENT_AT(k, at) (k * args.moment_stride + at)

float blend(int k, index at, float keep, float addend) {
    float moment = keep * VALUE_AT(args.moments, MOMENT_AT(k, at)) + addend;
    STORE(f32, args.moments, MOMENT_AT(k, at), moment);
    return moment;
}

float updated(float value, float gradient, float decay, index at) {
    gradient *= clipping;
    if (RULE == ADAMW) value -= args.lr * decay * value;
    else gradient += decay * value;
    if (RULE < ADAM) {
        float velocity = blend(0, at, args.beta1, gradient);
        return value - args.lr * (RULE == NESTEROV ? gradient + args.beta1 * velocity : velocity);
    }
    float first = blend(0, at, args.beta1, args.rest1 * gradient);
    float second = blend(1, at, args.beta2, args.rest2 * gradient * gradient);
    // Without eps, a parameter that has had no gradient would get 0 / 0.
    float size = sqrt(second / correction2) + args.eps;
    return size > 0 ? value - args.lr / correction1 * first / size : value;
}

void average(float value, index at) {
    const int k = RULE < ADAM ? 1 : 2;
    float old = VALUE_AT(args.moments, MOMENT_AT(k, at));
    STORE(f32, args.moments, MOMENT_AT(k, at), old + averaging * (value - old));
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
    float gradients[TABLE_ITEMS];
    [[unroll]] for (int item = 0; item < TABLE_ITEMS; item++)
        gradients[item] =
            LOAD(f32, args.table_gradient, min(first + item * THREADS, args.table_count - 1));
    UNROLL_TILE for (int item = 0; item < TABLE_ITEMS; item++) {
        index at = first + item * THREADS;
        bool moves = SPARSE == 0 || gradients[item] != 0;
        if (at >= args.table_count || (!moves && averaging == 0)) continue;
        float value = VALUE_AT(args.table, at);
        if (moves) {
            float decay = SPARSE != 0 ? args.table_weight_decay : args.weight_decay;
            value = updated(value, gradients[item], decay, args.count + at);
            STORE(f32, args.table, at, value);
        }
        if (averaging != 0) average(value, args.count + at);
    }
}

void main() {
    int thread = int(gl_LocalInvocationIndex), count = args.copies.parameter_count;
    int member_groups = CEIL_DIV(count, PER_GROUP), member = group_index() / member_groups;
    if (member >= args.copies.members) {
        index group = group_index() - args.copies.members * member_groups;
        if (begin_step()) update_table(group * (THREADS * TABLE_ITEMS) + thread);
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
    float gradient = PARTIALS != 0 ? add_partials(place.partial, own.first, own.first + own.count)
                                   : LOAD(f32, args.gradient, at);
    bool owns = wanted == parameter && thread < PER_GROUP;
#if RULE == COLLECT
    if (owns) STORE(f32, args.parameters, at, gradient);
#else
    if (!begin_step() || !owns) return;
    float value = VALUE_AT(args.parameters, at);
    if (own.start != own.end) {
        value = updated(value, gradient, args.weight_decay, at);
        STORE(f32, args.parameters, at, value);
        store_copies(member, parameter, place, value);
    }
    if (averaging != 0) average(value, at);
#endif
}
