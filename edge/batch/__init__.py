"""Runs a detector over image and video files, outside the daemon: result files and site calibration."""
