"""The functions that networks are made of."""
