"""Benchmarks of throughput, latency, CPU time and memory."""
