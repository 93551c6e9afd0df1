"""Inference runtimes: one module for each, imported on first use through `registry`."""
