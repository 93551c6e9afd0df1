"""The rules that turn detections into alerts. They read no clock, disk, network or config, and load no OpenCV.

`engine.AlertEngine` is the entry point. For each frame it updates one camera's `state.AlertState`:

1. `scene_change` decides whether the camera still shows its reference scene.
2. In each zone, `zone_tracker` matches detections to tracks (`matching`, `track`).
3. `lifecycle` confirms or retires each track from its hit history (`confirmation`).
4. The confirmed tracks of one disease form an episode (`episodes`), whose events become alerts.
5. `outage` reports a camera that stays unusable.

`reconfiguration` applies changes of view, zones and model, and verdicts. `serialization` defines the stored format.
"""
