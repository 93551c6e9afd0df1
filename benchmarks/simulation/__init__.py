"""Simulated seasons and farms, which exercise the alert rules and the dashboard without hardware."""
