"""Checking, splitting and extending datasets: the work behind `edge-data`."""
