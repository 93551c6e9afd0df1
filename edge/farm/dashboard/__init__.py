"""The web dashboard: HTML pages, forms, CSV export and Prometheus metrics."""
