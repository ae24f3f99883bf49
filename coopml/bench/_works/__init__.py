"""The kinds of work that cases measure, with their references."""
