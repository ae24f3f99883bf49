"""The Array type: its dtypes, host data, indexing, methods and printing."""
