"""What setup.py needs to build coopml._core. Paths are relative to the root of the checkout."""
