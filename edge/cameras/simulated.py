"""A simulated camera: a synthetic bush that starts healthy, then shows more and more punctures on one leaf."""

from edge.cameras.base import Frame, ProcessedFile, Source
from edge.vision.synthetic import SyntheticScene

HEALTHY_FRAME_COUNT = 8
"""The number of frames before the first puncture."""
PROGRESSION_FRAME_COUNT = 12
"""The number of frames over which the damage grows to its maximum."""
# The name under which the last frame's index is stored among the processed files.
_PROGRESS_KEY = b"simulated"


class SimulatedCamera:
    """Renders one frame for each `read`."""

    def __init__(self, source: Source) -> None:
        self._scene = SyntheticScene(seed=0)
        self._once = source.once
        # With one frame for each run, the sequence continues from the previous run's index.
        self._frame_index = int(source.processed_versions.get(_PROGRESS_KEY, -1)) if source.once else -1
        if source.once and self._frame_index % 2:
            self._scene.render(0)  # Otherwise every run would have the same noise, like a frozen camera.

    def read(self) -> Frame:
        """Render and return the next frame."""
        self._frame_index += 1
        damage = min(max(self._frame_index + 1 - HEALTHY_FRAME_COUNT, 0) / PROGRESSION_FRAME_COUNT, 1)
        progress = ProcessedFile(_PROGRESS_KEY, str(self._frame_index)) if self._once else None
        return Frame(self._scene.render(damage), f"simulated#{self._frame_index}", progress)

    def close(self) -> None:
        """Do nothing, since it holds no resource."""
