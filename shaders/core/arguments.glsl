// Declares `args`, of the `Arguments` structure that the kernel has defined, and `group_index`.
// Arguments that outgrow the push constants come through a buffer.
#if SPILLED_ARGUMENTS
layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer Spilled {
    Arguments value;
};
layout(push_constant, std430) uniform Push {
    int first_group;
    Spilled spilled;
};
#define args spilled.value
#else
layout(push_constant, std430) uniform Push {
    int first_group;
    Arguments args;
};
#endif

// A launch may be cut into several dispatches, so gl_WorkGroupID alone is not enough.
int group_index() {
    return first_group + int(gl_WorkGroupID.x);
}
