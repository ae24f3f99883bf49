// The partial sums of the weights' gradients, as the matrix kernels load and store them.
layout(buffer_reference, std430, buffer_reference_align = 16) subgroupcoherent buffer Partials {
    uvec4 values[];
};

// A subgroup reads back what it stored for the tile before.
void await_partials() {
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsBuffer,
                   gl_SemanticsAcquireRelease);
}
