"""Benchmarks of behaviour under crashes, load, long runs and size limits."""
