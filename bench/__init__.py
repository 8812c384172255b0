"""Benchmarks and the memory profiler."""
