"""Loops, sequences and optionals."""
