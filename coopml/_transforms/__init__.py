"""Functions of functions: jit and grad."""
