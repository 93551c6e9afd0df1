"""Monitoring of the device itself: status reports, hardware, the log file, the watchdog and wake cycles."""
