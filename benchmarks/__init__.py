"""Benchmarks. `benchmarks/run NAME` runs one, and docs/performance.md has the results."""
