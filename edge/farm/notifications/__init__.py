"""Notifications of alerts, camera outages and unreachable devices, sent through Apprise."""
