// What the fused training kernels share: forward pass, loss and backward pass of a network.
// A workgroup takes every `groups`-th tile of ROWS rows, and sums the weights' gradients by itself.
// In a bank, those are the tiles of one member's rows.
// Activations stay in registers, and pass through shared memory; they never reach device memory.
//
// Gradients travel in NET_T, scaled by a power of two that each workgroup chooses from the
// largest gradient of the loss that it has met. When that grows, it scales its partial sums down to
// match.
//
// Defines: those of mlp/rows.glsl and losses.glsl; DEPTH; WIDTH (room for the widest layer); ROWS;
// the list LAYERS of LAYER(id, inputs, outputs, bias); the lists WIDTHS (of inputs) and ACTIVATIONS
// of CASE(value, a bit for each layer with it); INPUT_GRADIENT.
// The kernel defines TEAM, TEAM_ROWS and TEAM_BARRIER.
#include "core/prelude.glsl"
#include "core/math.glsl"
#include "train/objective.glsl"
#include "train/summary.glsl"

struct Arguments {
    Objective objective;
#if GROUPED
    address order, starts;  // the last from this family's first network on
    int members, member_size;
#endif
    address x, weights, biases;
    address counters;  // may be null
    address partials, summary, input_gradient;
    index rows, row_stride, column_stride;
    int groups;  // or in a bank, the rows of a segment
};
#include "core/arguments.glsl"
#include "mlp/rows.glsl"
#include "train/losses.glsl"

// Eight values of the network's dtype.
#if NET_SIZE == 2
#define Packed uvec4
#define PART(packed, k) packed
#else
#define Packed uvec4[2]
#define PART(packed, k) packed[k]
#endif
#define FOR_EACH_PART(k) [[unroll]] for (int k = 0; k < 8 / CHUNK; k++)
#define UNPACK(packed, e) LANE(NET_T, PART(packed, (e) / CHUNK), (e) % CHUNK)
// `value` may use e, and the target.
#define PACK(target, value)                                                                 \
    {                                                                                       \
        Packed packing;                                                                     \
        FOR_EACH_PART(k) PART(packing, k) = uvec4(0);                                       \
        [[unroll]] for (int e = 0; e < 8; e++)                                              \
            set_lane(PART(packing, e / CHUNK), SIZE(NET_T), e % CHUNK, ENCODE(NET_T, value)); \
        target = packing;                                                                   \
    }

// With the loop over layers unrolled, all of these become constants. A compiler may first inline
// them at thousands of calls, so they have a case for each value, not for each layer.
#define PADDED(width) ROUND_UP(width, BLOCK)
// `mask` has a bit for each layer. `layer` may be -1, which is in no mask.
bool is_in_mask(int layer, int mask) { return (((mask * 2) >> (layer + 1)) & 1) != 0; }
#define LAYER(id, inputs, outputs, bias) | bias << id
bool has_bias(int layer) { return is_in_mask(layer, 0 LAYERS); }
#undef LAYER
#define CASE(inputs, layers) if (is_in_mask(layer, layers)) return inputs;
int width_of(int layer) { WIDTHS return OUTPUTS; }
#undef CASE
#define CASE(name, layers) if (is_in_mask(layer, layers)) return KIND_##name;
int activation_of(int layer) { ACTIVATIONS return KIND_none; }
#undef CASE
#define CASE(name, layers) if (is_in_mask(layer, layers)) return ACTIVATE(name, x);
float activate(int layer, float x) { ACTIVATIONS return x; }
#undef CASE
#define CASE(name, layers) if (is_in_mask(layer, layers)) return DERIVATIVE(name, x);
float derivative(int layer, float x) { ACTIVATIONS return 1; }
#undef CASE

bool is_relu(int layer) { return activation_of(layer) == KIND_relu; }
// The backward pass needs a layer's output if the derivative follows from that, and otherwise its
// pre-activations.
bool keeps_output(int layer) { return activation_of(layer) <= KIND_leaky_relu; }

// Where a layer starts among the weights, the biases and the gradients. The gradients are laid out
// like weights with one more block of inputs, whose first is the bias.
#define LAYER(id, inputs, outputs, bias) \
    if (id < layer) starts += PADDED(outputs) * ivec3(PADDED(inputs), 1, PADDED(inputs) + BLOCK);
ivec3 starts_of(int layer) { ivec3 starts = ivec3(0); LAYERS return starts; }
#undef LAYER

// The copies of the weights, as in csrc/ops/mlp/internal.h.
const int PLAIN = 0, FRAGMENTS = 1, TRANSPOSED_FRAGMENTS = 2;
#if GROUPED
int chosen;
index END_PLACE;
#define OF_MEMBER(base) advance(base, chosen, args.member_size)
#else
#define END_PLACE args.rows
#define OF_MEMBER(base) base
#endif

address weights_of(int layer, const int copy) {
    return advance(OF_MEMBER(args.weights), starts_of(layer).x + copy * starts_of(DEPTH).x,
                   SIZE(NET_T));
}

address biases_of(int layer) {
    return advance(OF_MEMBER(args.biases), starts_of(layer).y, 4);
}

address partials_of(int layer) {
    return advance(args.partials, index(group_index()) * starts_of(DEPTH).z + starts_of(layer).z,
                   4);
}

bool first_tile, last_tile;
index first_row;  // the team's
uint member;      // of the team
float rescale;  // for the partial sums of the tiles before this one
float unscale;  // from this tile's gradients to the true ones
bool overflowed = false;

// The square of a gradient must be finite too.
void check(float scaled) {
    overflowed = overflowed || !(abs(scaled * unscale) < 1e18);
}

// The kernel defines these. Its registers hold `kept[layer]`: on the way forward, what the backward
// pass needs of that layer's input, and on the way back, the gradient with respect to the
// pre-activations before it.
// `row` counts within the team's rows in shared memory.
void put_chunk(int row, int chunk, Packed bytes);
Packed get_chunk(int row, int chunk);
void put_kept(int layer);
void get_kept(int layer);
// The first finds the network's input in shared memory. Neither may be using that when it returns.
void forward(int layer);
void backward(int layer);
void finish_sums();  // only with ATOMIC

void put_inputs() {
    const uint IN_CHUNKS = PADDED(INPUTS) / 8;
    uint id;
    FOR_EACH_OF(TEAM_ROWS * IN_CHUNKS) {
        int row = int(id / IN_CHUNKS), chunk = int(id % IN_CHUNKS);
        Packed bytes;
        FOR_EACH_PART(k) PART(bytes, k) =
            load_run(row_at(first_row + row, END_PLACE), chunk * 8 + k * CHUNK, CHUNK);
        put_chunk(row, chunk, bytes);
    }
}

Eight get_logits(Row row, int eight) {
    Eight logits;
    Packed bytes = get_chunk(row.place, eight);
    [[unroll]] for (int e = 0; e < 8; e++) logits[e] = UNPACK(bytes, e);
    return logits;
}

shared uint largest_gradient, any_overflow;
shared float losses[THREADS];

// Replaces the logits by their scaled gradient, and returns the team member's part of the loss.
float apply_loss(float scale, float limit) {
    const uint PARTS = COUPLED ? 1 : EIGHTS;
    float loss = 0, largest = 0;
    uint id;
    FOR_EACH_OF(TEAM_ROWS * PARTS) {
        index place = first_row + int(id / PARTS);
        Row row = begin_row(row_at(place, END_PLACE), place < END_PLACE, int(id / PARTS));
        for (int k = 0; k < EIGHTS / PARTS; k++) {
            int eight = int(id % PARTS) + k;
            Eight gradient = gradient_of(row, eight, loss);
            FOR_EACH_OUTPUT largest = max(largest, abs(gradient[e]));
            Packed bytes;
            PACK(bytes, e < OUTPUTS ? gradient[e] * scale : 0)
            put_chunk(row.place, eight, bytes);
        }
    }
    if (largest >= limit && largest < INFINITY)
        atomicMax(largest_gradient, floatBitsToUint(largest));
    return loss;
}

void store_input_gradient() {
    const uint CHUNKS = CEIL_DIV(INPUTS, 8);
    uint id;
    FOR_EACH_OF(TEAM_ROWS * CHUNKS) {
        index place = first_row + int(id / CHUNKS);
        int column = int(id % CHUNKS) * 8;
        Packed bytes = get_chunk(int(id / CHUNKS), column / 8);
        uvec4 values[2];
        [[unroll]] for (int e = 0; e < 8; e++) {
            check(UNPACK(bytes, e));
            values[e / 4][e % 4] = floatBitsToUint(UNPACK(bytes, e) * unscale);
        }
        address at = advance(args.input_gradient, row_at(place, END_PLACE) * INPUTS + column, 4);
        const int RUN = INPUTS % 4 == 0 ? 4 : 1;
        [[unroll]] for (int e = 0; e < MIN(8, INPUTS); e += RUN)
            if (place < END_PLACE && column + e < INPUTS)
                store_bytes(advance(at, e, 4), 4 * RUN,
                            RUN == 4 ? values[e / 4] : uvec4(values[e / 4][e % 4]));
    }
}

void write_summary(float loss, uvec4 counters) {
    uint thread = gl_LocalInvocationIndex;
    if (overflowed) any_overflow = 1;
    for (uint half_group = THREADS / 2; half_group > 0; half_group /= 2) {
        if (thread >= half_group && thread < 2 * half_group) losses[thread] = loss;
        barrier();
        if (thread < half_group) loss += losses[thread + half_group];
    }
    if (thread != 0) return;
    if (group_index() == 0) store_bytes(args.summary, 16, counters);
    store_bytes(advance(args.summary, 1 + group_index(), 16), 16,
                floatBitsToUint(vec4(loss, unscale, any_overflow, 0)));
}

// Written out, because a driver may decline to unroll a loop over so much code.
#if IS_CPU
void all_forward() { [[dont_unroll]] for (int id = 0; id < DEPTH; id++) forward(id); }
void all_backward() { [[dont_unroll]] for (int id = DEPTH - 1; id >= 0; id--) backward(id); }
#else
#define LAYER(id, inputs, outputs, bias) forward(id);
void all_forward() { LAYERS }
#undef LAYER
#define LAYER(id, inputs, outputs, bias) backward(DEPTH - 1 - id);
void all_backward() { LAYERS }
#undef LAYER
#endif

// The workgroup's first row, and the distance between its tiles. False if it has none.
bool find_tiles(out index start, out index stride) {
#if GROUPED
    chosen = 0;
    for (int end = args.members; end - chosen > 1;) {
        int middle = (chosen + end) / 2;
        if (segments_of(args.starts, middle, args.groups).first <= group_index()) chosen = middle;
        else end = middle;
    }
    Segments own = segments_of(args.starts, chosen, args.groups);
    int number = group_index() - own.first;
    END_PLACE = own.end;
    start = own.start + index(number) * ROWS;
    stride = index(own.count) * ROWS;
    return number >= 0 && number < own.count;
#else
    start = index(group_index()) * ROWS;
    stride = index(args.groups) * ROWS;
    return true;
#endif
}

// Returns the thread's part of the loss.
float take_tiles(index start, index stride, int top, int team) {
    int exponent = -127, shift = 126;
    float loss = 0;
    [[dont_unroll]] for (index tile = start; tile < END_PLACE; tile += stride) {
        first_tile = tile == start;
        last_tile = stride >= END_PLACE - tile;
        first_row = tile + team * TEAM_ROWS;
        put_inputs();
        TEAM_BARRIER();
        get_kept(0);
        all_forward();

        // The scale so far is tried first. Only rarely is it too large.
        int old_shift = shift;
        float part;
        [[dont_unroll]] for (int attempt = 0; attempt < 2; attempt++) {
            put_kept(DEPTH);
            TEAM_BARRIER();
            part = apply_loss(power_of_two(shift, 0.0),
                              attempt > 0 || exponent > 127 - SLACK ? INFINITY
                                  : power_of_two(exponent + SLACK, 0.0));
            barrier();
            int found = int(largest_gradient >> 23) - 127;
            if (found == exponent) break;
            exponent = found;
            shift = clamp(top - exponent, -126, 126);
        }
        loss += part;
        rescale = power_of_two(max(shift - old_shift, -126), 0.0);
        unscale = power_of_two(-shift, 0.0);
        get_kept(DEPTH);
        TEAM_BARRIER();
        all_backward();
#if INPUT_GRADIENT
        put_kept(0);
        TEAM_BARRIER();
        store_input_gradient();
        TEAM_BARRIER();
#endif
    }
#if ATOMIC
    if (!first_tile) finish_sums();
#endif
    return loss;
}

void train(int team, uint own_place) {
    member = own_place;
    uvec4 counters = load_optional(args.counters, 16, args.biases);
    if (gl_LocalInvocationIndex == 0) largest_gradient = any_overflow = 0;
    barrier();
    index start, stride;
    float loss = unscale = 0;
    if (find_tiles(start, stride))
        loss = take_tiles(start, stride, TOP_EXPONENT - int(counters[SHRINK]), team);
    write_summary(loss, counters);
}
