"""NumPy's protocols, DLPack and matplotlib."""
