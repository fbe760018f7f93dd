"""Measurements. `python -m benchmarks [NAME...]` writes them into docs/benchmarks.md."""
