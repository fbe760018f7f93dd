"""Whole jobs, from paths to results. The commands only call these, and print what they return."""
