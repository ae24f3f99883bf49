"""Kernels that users write themselves."""
