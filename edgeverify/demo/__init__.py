"""Synthetic voices for the demo, diagnostics and benchmarks."""
