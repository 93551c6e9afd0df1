"""Accuracy metrics, their standard error, error analysis, and the report of `edge-eval`."""
