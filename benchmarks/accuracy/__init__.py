"""Benchmarks of model accuracy."""
