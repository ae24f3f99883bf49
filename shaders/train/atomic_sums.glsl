// For weight_gradient.glsl: a workgroup that takes several tiles adds their gradients to memory
// with atomics. Those move half the bytes of a load and a store, and nothing waits for them. Only
// one thread adds to each sum, so the order is still fixed. Until the last tile is done, a block's
// elements lie thread by thread, and are true gradients.
layout(buffer_reference, std430, buffer_reference_align = 4) workgroupcoherent buffer Sum {
    float value;
};
layout(buffer_reference, std430, buffer_reference_align = 16) workgroupcoherent buffer Sums {
    uvec4 values[];
};
#define OWN_SUM(start, e) \
    Sum(advance(advance(start, int(gl_SubgroupInvocationID), 4), e * SUBGROUP_SIZE, 4)).value

bool has_several_tiles() { return !(first_tile && last_tile); }

void await_sums() {
    controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer,
                   gl_SemanticsAcquireRelease);
}

void clear_sums() {
    [[dont_unroll]] for (uint at = gl_LocalInvocationIndex; at < starts_of(DEPTH).z / 4; at += THREADS)
        Sums(partials_of(0)).values[at] = uvec4(0);
    await_sums();
}

void add_to_sums(address block, FRAGMENT_C(f32) acc) {
    REPEAT(8, e, atomicAdd(OWN_SUM(block, e), acc[e] * unscale, gl_ScopeWorkgroup, 0, 0))
}

// Leaves them as a single tile would.
void finish_sums() {
    const int SUBGROUPS = THREADS / SUBGROUP_SIZE, AT_ONCE = 4, ELEMENTS = BLOCK * BLOCK;
    int blocks = starts_of(DEPTH).z / ELEMENTS;
    unscale = 1;
    await_sums();
    [[dont_unroll]] for (int first = 0; first < blocks; first += AT_ONCE * SUBGROUPS) {
        FRAGMENT_C(f32) sums[AT_ONCE];
#define NUMBER (first + k * SUBGROUPS + int(gl_SubgroupID))
        REPEAT(4, k, address block = advance(partials_of(0), min(NUMBER, blocks - 1), 4 * ELEMENTS);
               WRITE_OUT(8, e, sums[k][e] = OWN_SUM(block, e)))
        await_sums();
        REPEAT(4, k, if (NUMBER < blocks) {
            coopMatStore(sums[k], Sums(partials_of(0)).values, NUMBER * ELEMENTS / 4, BLOCK / 4, ROW_MAJOR);
            WRITE_OUT(8, e, check(sums[k][e]))
        })
    }
}
