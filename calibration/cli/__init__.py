"""The `edge-eval` and `edge-data` commands."""
