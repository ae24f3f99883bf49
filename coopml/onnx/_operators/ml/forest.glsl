// The sums, or the least, of the leaves that one row reaches in a range of trees. Neighbouring
// threads have neighbouring rows, and each walks IN_FLIGHT trees at once to overlap their loads.
// forest.py describes the nodes. `x` is features by rows, and `scores` ranges by targets by rows.
// Defines: real, IS_DOUBLE, IN_FLIGHT, WORDS, FEATURE_BITS, TARGETS, WIDTH (of a row of `values`,
// or 0 if they are sparse), HELD (WIDTH, or 1), and the flags IS_INLINE (a leaf holds its value),
// IS_LEAST, HAS_DOUBLES (as thresholds) and HAS_SETS.

const int IF_LESS = 1, IF_EQUAL = 2, IF_NAN = 4, IF_MEMBER = 8, FLAG_BITS = 4;

#if IS_DOUBLE
#define rank_of(v) (v)
#else
// Integers in the order of the floats, since a device may compare subnormals as zeros.
int rank_of(float v) {
    int bits = floatBitsToInt(v);
    return bits < 0 ? -(bits & 0x7fffffff) : bits;
}
#endif

real threshold_of(int node[WORDS]) {
#if IS_DOUBLE && WORDS == 4
    if (HAS_DOUBLES) return packDouble2x32(uvec2(node[0], node[3]));
#endif
    return intBitsToFloat(node[0]);
}

bool takes_first(int node[WORDS], real v) {
    if (isnan(v)) return (node[1] & IF_NAN) != 0;
    if (HAS_SETS && (node[1] & IF_MEMBER) != 0) {
        for (int k = 0; k < longest_set; k++) {
            real member = members[node[0] + k];
            if (isnan(member) || rank_of(member) == rank_of(v)) return !isnan(member);
        }
        return false;
    }
    real t = threshold_of(node);
    return (node[1] & (rank_of(v) < rank_of(t) ? IF_LESS : rank_of(v) == rank_of(t) ? IF_EQUAL : 0))
           != 0;
}

real joined(real total, real v) { return !IS_LEAST ? total + v : v < total ? v : total; }

// Leaves the first word of each tree's leaf in `leaves`.
void walk(int row, int first, out int leaves[IN_FLIGHT]) {
    int place[IN_FLIGHT];
    for (int k = 0; k < IN_FLIGHT; k++) place[k] = roots[first + k];
    for (int level = 0; level < depth; level++) {
        int moves = 0, nodes_here[IN_FLIGHT * WORDS];
        [[unroll]] for (int t = 0; t < IN_FLIGHT; t++) {
            int start = place[t] * WORDS;
            for (int k = 0; k < WORDS; k++) nodes_here[t * WORDS + k] = nodes[start + k];
        }
        real features[IN_FLIGHT];
        [[unroll]] for (int t = 0; t < IN_FLIGHT; t++) {
            int feature = nodes_here[t * WORDS + 1] >> FLAG_BITS & (1 << FEATURE_BITS) - 1;
            features[t] = x[feature * rows + row];
        }
        [[unroll]] for (int t = 0; t < IN_FLIGHT; t++) {
            int node[WORDS];
            [[unroll]] for (int k = 0; k < WORDS; k++) node[k] = nodes_here[t * WORDS + k];
            int jump = WORDS == 2 ? node[1] >> FLAG_BITS + FEATURE_BITS : node[WORDS / 2];
            int next = (place[t] & ~1) + 2 * jump + int(!takes_first(node, features[t]));
            place[t] = jump == 0 ? place[t] : next;
            leaves[t] = node[0];
            moves |= jump;
        }
        if (moves == 0) break;
    }
}

void score(int row, int range) {
    int start = range * TARGETS * rows + row;
    real totals[HELD];
    for (int k = 0; k < HELD; k++) totals[k] = IS_LEAST ? uintBitsToFloat(0x7f800000u) : 0;
    for (int k = 0; k < TARGETS; k++)
        if (WIDTH == 0) scores[start + k * rows] = totals[0];

    for (int turn = 0; turn < turns; turn++) {
        int first = (range * turns + turn) * IN_FLIGHT, leaves[IN_FLIGHT];
        if (first >= roots.length()) break;
        walk(row, first, leaves);
        [[unroll]] for (int t = 0; t < IN_FLIGHT; t++) {
            if (first + t >= roots.length()) continue;
            int leaf = leaves[t];
            if (IS_INLINE) {
                totals[0] = joined(totals[0], intBitsToFloat(leaf));
            } else if (WIDTH > 0) {
                real own[HELD];
                for (int k = 0; k < HELD; k++) own[k] = values[leaf * HELD + k];
                [[unroll]] for (int k = 0; k < HELD; k++) totals[k] = joined(totals[k], own[k]);
            } else {
                for (int entry = entries[leaf], end = entries[leaf + 1]; entry < end; entry++) {
                    int at = start + target_of[entry] * rows;
                    scores[at] = joined(scores[at], values[entry]);
                }
            }
        }
    }
    [[unroll]] for (int k = 0; k < HELD; k++)
        if (WIDTH > 0 && k < TARGETS) scores[start + k * rows] = totals[k];
}
