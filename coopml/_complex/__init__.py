"""The primitives on complex values, each defined in primitives on real views of their parts.

The core knows a complex dtype only as storage, and hands whatever would compute with one to
`_dispatch.run`. So `jit` and `grad` see real arrays, and the kernels are those of real values.
"""
