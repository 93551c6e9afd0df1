"""Evaluation of models, the choice of their thresholds and INT8 calibration images, and dataset curation."""
