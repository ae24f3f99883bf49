#version 460
#extension GL_GOOGLE_include_directive : require
// One step of an optimiser, on the float32 parameters, and on the copies that the network runs on.
// The first workgroups take the network's parameters, and the others an encoding's table.
// Defines: RULE; NET_T; IN_BLOCKS (the layout of the copies); SHARERS (with partial sums, the
// threads that add up those of one parameter, and else 1); TABLE_ITEMS (values a thread).
#include "common/prelude.glsl"
#include "array/operations.glsl"
#include "train/summary.glsl"

#define SGD 0
#define NESTEROV 1
#define ADAM 2
#define ADAMW 3
#define COLLECT 4  // no step: the summed gradient goes to `parameters`

struct Arguments {
    address gradient, summary, layers, parameters;
    address weights, biases, table, table_gradient, moments, counters;
    address squared_norm, loss;  // either may be null
    index count, table_count, partial_size;
    int partials, copy_size;  // the last is 0 without copies for the matrix units
    float lr, beta1, rest1, beta2, rest2;  // a rest is 1 - beta, which float would round
    float eps, weight_decay, ema_rest, clip_norm, table_weight_decay;
};
#include "common/arguments.glsl"
#define TEAM THREADS
#include "array/team.glsl"

const int BLOCK = 16, PER_GROUP = THREADS / SHARERS;
const int MOST_SHRINK = 12, SHRINK_STEP = 4, RECOVERY = 200;

// Where one parameter lies in each layout.
struct Place {
    bool is_bias;
    int partial, copy, transposed_copy;
};

int in_blocks(int columns, int row, int column) {
    return ((row / BLOCK * columns + column) / BLOCK * BLOCK + row % BLOCK) * BLOCK +
        column % BLOCK;
}

// `layers` starts with where the matrix units' copies have each weight of a block.
int reordered(int at) {
    return at - at % (BLOCK * BLOCK) + int(LOAD(u8, args.layers, at % (BLOCK * BLOCK)));
}

// A layer is its first parameter and the next layer's, its inputs and outputs, and its starts.
Place locate(int parameter) {
    address layer = advance(args.layers, BLOCK * BLOCK, 1);
    ivec4 sizes = ivec4(load_bytes(layer, 16));
    while (parameter >= sizes.y) sizes = ivec4(load_bytes(layer = advance(layer, 1, 32), 16));
    ivec4 starts = ivec4(load_bytes(advance(layer, 1, 16), 16));
    int own = parameter - sizes.x, inputs = sizes.z, pitch = ROUND_UP(inputs, BLOCK);
    bool is_bias = own >= inputs * sizes.w;
    int row = is_bias ? own - inputs * sizes.w : own / inputs,
        column = is_bias ? pitch : own - row * inputs;
    int copy = is_bias ? starts.y + row
        : starts.x + (IN_BLOCKS != 0 ? in_blocks(pitch, row, column) : row * pitch + column);
    return Place(is_bias, starts.z + in_blocks(pitch + BLOCK, row, column), copy,
                 starts.x + in_blocks(ROUND_UP(sizes.w, BLOCK), column, row));
}

vec4 summary_of(int partial) {
    return uintBitsToFloat(load_bytes(advance(args.summary, 1 + partial, 16), 16));
}

shared float shares[THREADS];

// In a fixed order. Only the first of a parameter's threads gets the sum.
float add_partials(int at) {
    int thread = int(gl_LocalInvocationIndex);
    float sums[4] = {0, 0, 0, 0};
    for (int first = thread / PER_GROUP; first < args.partials; first += 4 * SHARERS) {
        [[unroll]] for (int k = 0; k < 4; k++) {
            int partial = min(first + k * SHARERS, args.partials - 1);
            float term =
                LOAD(f32, args.gradient, partial * args.partial_size + at) * summary_of(partial).y;
            if (first + k * SHARERS < args.partials) sums[k] += term;
        }
    }
    shares[thread] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    barrier();
    float sum = 0;
    [[unroll]] for (int k = 0; k < SHARERS; k++) sum += shares[thread % PER_GROUP + k * PER_GROUP];
    return sum;
}

void count_step(uvec4 counters, bool skips, float loss) {
    counters[skips ? SKIPPED : APPLIED]++;
    // With a finite loss, it may be the scale that made a gradient overflow.
    if (skips && abs(loss) < INFINITY) {
        counters[SHRINK] = min(counters[SHRINK] + SHRINK_STEP, MOST_SHRINK);
        counters[STREAK] = 0;
    } else if (!skips && counters[SHRINK] > 0 && ++counters[STREAK] == RECOVERY) {
        counters[SHRINK]--;
        counters[STREAK] = 0;
    }
    store_bytes(args.counters, 16, counters);
    if (args.loss != address(0)) STORE(f32, args.loss, 0, loss);
}

// What is the same for every parameter.
float clipping, correction1, correction2, averaging;

// 1 - beta^steps.
float warmed(float rest, float steps) {
    return -op_expm1(steps * op_log1p(-rest));
}

#define VALUE_AT(base, at) uintBitsToFloat(Bytes4(advance(base, at, 4)).value)
#define MOMENT_AT(k, at) (k * (args.count + args.table_count) + at)

float blend(int k, index at, float keep, float addend) {
    float moment = keep * VALUE_AT(args.moments, MOMENT_AT(k, at)) + addend;
    STORE(f32, args.moments, MOMENT_AT(k, at), moment);
    return moment;
}

float stepped(float value, float gradient, float decay, index at) {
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
    TEAM_FOLD(f32, op_add, thread, loss)
    TEAM_FOLD(f32, op_add, thread, overflows)
    float squared_norm = uintBitsToFloat(load_optional(args.squared_norm, 4, args.summary).x);
    bool skips = overflows > 0 || !(squared_norm < INFINITY) || !(abs(loss) < INFINITY);
    uvec4 counters = load_bytes(args.summary, 16);
    if (group_index() == 0 && thread == 0) count_step(counters, skips, loss);

    float steps = float(counters[APPLIED]) + 1;
    clipping = args.clip_norm > 0 ? min(args.clip_norm / (sqrt(squared_norm) + 1e-6), 1) : 1;
    correction1 = warmed(args.rest1, steps);
    correction2 = warmed(args.rest2, steps);
    averaging =
        args.ema_rest == 0 ? 0 : steps == 1 ? 1 : args.ema_rest / warmed(args.ema_rest, steps);
    return !skips;
}

void update_table(index first) {
    float gradients[TABLE_ITEMS];
    [[unroll]] for (int item = 0; item < TABLE_ITEMS; item++)
        gradients[item] =
            LOAD(f32, args.table_gradient, min(first + item * THREADS, args.table_count - 1));
    UNROLL_TILE for (int item = 0; item < TABLE_ITEMS; item++) {
        index at = first + item * THREADS;
        if (at >= args.table_count || (gradients[item] == 0 && averaging == 0)) continue;
        float value = VALUE_AT(args.table, at);
        if (gradients[item] != 0) {
            value = stepped(value, gradients[item], args.table_weight_decay, args.count + at);
            STORE(f32, args.table, at, value);
        }
        if (averaging != 0) average(value, args.count + at);
    }
}

void main() {
    int thread = int(gl_LocalInvocationIndex),
        network_groups = int(CEIL_DIV(args.count, PER_GROUP));
    if (group_index() >= network_groups) {
        if (begin_step())
            update_table(index(group_index() - network_groups) * (THREADS * TABLE_ITEMS) + thread);
        return;
    }
    int wanted = group_index() * PER_GROUP + thread % PER_GROUP,
        at = min(wanted, int(args.count) - 1);
    Place place = locate(at);
    float gradient = SHARERS > 1 ? add_partials(place.partial) : LOAD(f32, args.gradient, at);
    bool owns = wanted == at && thread < PER_GROUP;
#if RULE == COLLECT
    if (owns) STORE(f32, args.parameters, at, gradient);
#else
    if (!begin_step() || !owns) return;
    float value = stepped(VALUE_AT(args.parameters, at), gradient, args.weight_decay, at);
    STORE(f32, args.parameters, at, value);
    if (averaging != 0) average(value, at);
    if (place.is_bias) STORE(f32, args.biases, place.copy, value);
    else STORE(NET_T, args.weights, place.copy, value);
    if (place.is_bias || args.copy_size == 0) return;
    STORE(NET_T, args.weights, args.copy_size + reordered(place.copy), value);
    STORE(NET_T, args.weights, 2 * args.copy_size + reordered(place.transposed_copy), value);
#endif
}
