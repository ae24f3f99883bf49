"""The array functions of the namespace."""
