"""One camera's path from frames to stored messages.

`camera_pipeline` runs the stages: `capture` (with `frame_quality`), inference, and `recorder`. The recorder persists
what `frame_processor` produces from the alert rules, using `messages` and `snapshots`.
"""
