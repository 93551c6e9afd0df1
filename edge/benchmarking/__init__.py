"""The measurements behind `edge-bench`: the speed and memory of bundles and Ultralytics exports on this machine."""
