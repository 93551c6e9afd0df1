"""Compares teawatch with stock Ultralytics at 640×640 on the same photos, from a decoded frame to boxes and masks.

python -m benchmarks.speed.ultralytics_comparison prepare DATA
python -m benchmarks.speed.ultralytics_comparison time DATA

`prepare` caches its exports and their accuracy in runs/speed. Delete that directory after a change to export.
"""
