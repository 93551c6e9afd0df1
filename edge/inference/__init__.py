"""The single inference path, from an image to its detections."""
