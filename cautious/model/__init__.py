"""The `Model`, the functions that make one from data or from another, and its file."""
