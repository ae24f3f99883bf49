"""Input encodings."""
