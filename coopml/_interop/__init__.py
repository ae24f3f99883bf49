"""NumPy's protocols and DLPack."""
