// The losses, and their gradients with respect to the last layer's pre-activations, eight outputs
// at a time.
// `args` must have an Objective, and the includer must define get_logits.
// Defines: LOSS; OUTPUTS; OUTPUT_ACTIVATION, or SOFTMAX; TARGET_T; TARGET_ALIGNED.
#define L1 0
#define L2 1
#define RELATIVE_L1 2
#define RELATIVE_L2 3
#define RELATIVE_L2_LUMINANCE 4
#define RELATIVE_L2_LUMINANCE_SUM 5
#define MAPE 6
#define SMAPE 7
#define HUBER 8
#define CROSS_ENTROPY 9
#define BINARY_CROSS_ENTROPY 10
#define GIVEN_GRADIENT 11  // the target is the gradient with respect to the output

// The colours whose luminances add up in the denominator.
#define COLOURS (LOSS == RELATIVE_L2_LUMINANCE ? 1 : LOSS == RELATIVE_L2_LUMINANCE_SUM ? 2 : 0)
const int EIGHTS = CEIL_DIV(OUTPUTS, 8);
// One thread must then take a whole row.
const bool COUPLED = SOFTMAX != 0 || LOSS == CROSS_ENTROPY || COLOURS > 0;
#define Eight float[8]
#define FOR_EACH_OUTPUT [[unroll]] for (int e = 0; e < MIN(8, OUTPUTS); e++)
#define IS_OUTPUT (OUTPUTS % 8 == 0 || 8 * eight + e < OUTPUTS)

struct Row {
    index number;  // in the batch
    int place;     // for get_logits
    float weight;  // its share of the mean
    float largest, total, luminance, projection;
    int label;
};

Eight get_logits(Row row, int eight);

Eight load_targets(Row row, int eight) {
    Eight targets;
    index start = row.number * args.objective.row_stride;
#if TARGET_ALIGNED
    const int PER_LOAD = 16 / SIZE(TARGET_T);
    [[unroll]] for (int first = 0; first < 8; first += PER_LOAD) {
        uvec4 bytes = load_bytes(advance(args.objective.target, start + 8 * eight + first,
                                         SIZE(TARGET_T)), 16);
        [[unroll]] for (int e = 0; e < PER_LOAD; e++) targets[first + e] = LANE(TARGET_T, bytes, e);
    }
#else
    FOR_EACH_OUTPUT {
        index offset = start + min(8 * eight + e, OUTPUTS - 1) * args.objective.column_stride;
        targets[e] = float(LOAD(TARGET_T, args.objective.target, offset));
    }
#endif
    return targets;
}

float output_of(Row row, float logit) {
    return SOFTMAX != 0 ? activate_exp(logit - row.largest) / row.total
        : ACTIVATE(OUTPUT_ACTIVATION, logit);
}

// One output's term, and its derivative. Denominators count as constants, as in tiny-cuda-nn.
vec2 term_of(Row row, float p, float t) {
    float d = p - t, direction = d > 0 ? 1 : d < 0 ? -1 : d, delta = args.objective.huber_delta;
    vec2 absolute = vec2(abs(d), direction), squared = vec2(d * d, 2 * d);
    switch (LOSS) {
    case L1: return absolute;
    case L2: return squared;
    case RELATIVE_L1: return absolute / (abs(p) + 0.01);
    case RELATIVE_L2: return squared / (p * p + 0.01);
    case RELATIVE_L2_LUMINANCE:
    case RELATIVE_L2_LUMINANCE_SUM: return squared / (row.luminance * row.luminance + 0.01);
    case MAPE: return absolute / (abs(t) + 0.01);
    case SMAPE: return absolute / ((abs(p) + abs(t)) / 2 + 0.01);
    case HUBER: return abs(d) < delta ? squared / 2 : delta * (absolute - vec2(delta / 2, 0));
    case BINARY_CROSS_ENTROPY:
        return vec2(activate_relu(p) - p * t + softplus_tail(activate_exp(-abs(p))),
                    activate_sigmoid(p) - t);
    default: return vec2(0, t);
    }
}

// A row that only fills a tile has no weight.
Row begin_row(index number, bool counts, int place) {
    Row row = Row(number, place, counts ? args.objective.share : 0, -INFINITY, 0, 0, 0, 0);
    if (args.objective.weights != address(0))
        row.weight *= LOAD(f32, args.objective.weights, row.number * args.objective.weight_stride);
#define FOR_EACH_LOGIT(statement)                                 \
    for (int eight = 0; eight < EIGHTS; eight++) {                \
        Eight logits = get_logits(row, eight);                    \
        FOR_EACH_OUTPUT if (IS_OUTPUT) { statement; }             \
    }
#if SOFTMAX || LOSS == CROSS_ENTROPY
    FOR_EACH_LOGIT(row.largest = max(row.largest, ACTIVATE(OUTPUT_ACTIVATION, logits[e])))
    FOR_EACH_LOGIT(row.total += activate_exp(ACTIVATE(OUTPUT_ACTIVATION, logits[e]) - row.largest))
#endif
#if LOSS == CROSS_ENTROPY
    VALUE(TARGET_T) label =
        LOAD(TARGET_T, args.objective.target, row.number * args.objective.row_stride);
    row.label = int(label);
    if (row.weight != 0 && (label < 0 || label >= OUTPUTS)) row.weight = NAN;
#elif LOSS == RELATIVE_L2_LUMINANCE || LOSS == RELATIVE_L2_LUMINANCE_SUM
    Eight rgb = get_logits(row, 0);
    [[unroll]] for (int red = 0; red < 3 * COLOURS; red += 3)
        row.luminance += 0.299 * output_of(row, rgb[red]) + 0.587 * output_of(row, rgb[red + 1]) +
            0.114 * output_of(row, rgb[red + 2]);
#endif
#if SOFTMAX
    for (int eight = 0; eight < EIGHTS; eight++) {
        Eight logits = get_logits(row, eight), targets = load_targets(row, eight);
        FOR_EACH_OUTPUT {
            float p = output_of(row, logits[e]);
            if (IS_OUTPUT) row.projection += p * term_of(row, p, targets[e]).y;
        }
    }
#endif
    return row;
}

// Adds to the loss, and returns the gradient, which is zero past the last output.
Eight gradient_of(Row row, int eight, inout float loss) {
    Eight logits = get_logits(row, eight), gradient = {0, 0, 0, 0, 0, 0, 0, 0};
#if LOSS != CROSS_ENTROPY
    Eight targets = load_targets(row, eight);
#endif
    float sum = 0;
    FOR_EACH_OUTPUT {
        float p = output_of(row, logits[e]);
#if LOSS == CROSS_ENTROPY
        bool chosen = 8 * eight + e == row.label;
        vec2 term = vec2(chosen ? math_log(row.total) - (p - row.largest) : 0,
                         activate_exp(p - row.largest) / row.total - float(chosen));
#else
        vec2 term = term_of(row, p, targets[e]);
#endif
        float by_logit = SOFTMAX != 0 ? p * (term.y - row.projection)
            : term.y * DERIVATIVE(OUTPUT_ACTIVATION, logits[e]);
        if (IS_OUTPUT) sum += term.x;
        if (IS_OUTPUT && row.weight != 0) gradient[e] = row.weight * by_logit;
    }
    if (row.weight != 0) loss += row.weight * sum;
    return gradient;
}
