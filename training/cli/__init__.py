"""The `edge-train` and `edge-heatmap` commands."""
