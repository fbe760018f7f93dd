"""The two public classifiers and their model file."""
