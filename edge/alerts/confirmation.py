"""Statistical tests of whether a track has too many hits to be a false positive.

A hit is a frame in which a track matched a detection. A hit mask is an integer with one bit for each frame: bit 0 is
the current frame, and a set bit is a hit.
"""

import math
from dataclasses import dataclass

from edge.alerts.types import HOUR_S, FrameContext

HISTORY_FRAMES = 512
_FULL_MASK = (1 << HISTORY_FRAMES) - 1
_WINDOW_LENGTHS = (6, 9, 14, 21, 32, 48, 72, 108, 162, 243, 364, HISTORY_FRAMES)
# The estimated false-positive rate is capped at this, so that a slow outbreak cannot be learned as noise.
_MAX_FALSE_POSITIVE_RATE = 0.1
# The estimate has a floor too, since frequent frames make it cheap to wait for more. The floor equals the cap at this
# frame interval, and is inversely proportional to the interval.
_RATE_FLOOR_INTERVAL_S = 60
# The rule of three: a location with no false positive in n frames may still have a rate of 3 / n.
_PRIOR_FALSE_POSITIVE_COUNT = 3
# Between the maximum false-positive rate and 0.25, the hit rate at which an outbreak must be confirmed.
_MIN_HIT_RATE = 0.18
# Log-likelihood ratios against false positives. A season at the default interval runs the test 65,000 times; one
# with sparse frames runs it far less often, and can use a lower threshold.
_MIN_LOG_LIKELIHOOD_RATIO = 20.0
_MIN_SPARSE_LOG_LIKELIHOOD_RATIO = 12.0
_MIN_SPARSE_INTERVAL_S = 50 * 60
# This many more consecutive hits than `confirm_frames` confirm a track without the likelihood test.
_EXTRA_CONSECUTIVE_HITS = 2
# With `confirm_frames` below this, the user has chosen latency over precision, so the likelihood test is skipped.
_MIN_STRICT_CONFIRM_FRAMES = 3
# Glints and shadows pass within this time.
_PERSISTENCE_WINDOW_S = 2 * HOUR_S
_MIN_PERSISTENT_HIT_RATE = 0.1


@dataclass(slots=True)
class HitHistory:
    """A hit mask for each label. Masks are shifted only when they are used, so idle tracks cost nothing."""

    masks_by_label: dict[str, int]
    first_frame_index: int
    """The first frame that the history covers."""
    last_hit_frame_index: int = 0
    """The frame of bit 0 in `masks_by_label`."""

    def add_hit(self, label: str, frame_index: int) -> None:
        """Record a hit with `label` in the frame `frame_index`."""
        masks_by_label = self.masks_by_label
        if age_frames := min(frame_index - self.last_hit_frame_index, HISTORY_FRAMES):
            for mask_label, hit_mask in masks_by_label.items():
                masks_by_label[mask_label] = (hit_mask << age_frames) & _FULL_MASK
        masks_by_label[label] = masks_by_label.get(label, 0) | 1
        self.last_hit_frame_index = frame_index

    def get_mask(self, label: str, frame_index: int) -> int:
        """Return the hit mask of `label`, with `frame_index` as bit 0."""
        if label not in self.masks_by_label:
            return 0
        age_frames = min(frame_index - self.last_hit_frame_index, HISTORY_FRAMES)
        return (self.masks_by_label[label] << age_frames) & ((1 << self.get_length(frame_index)) - 1)

    def get_length(self, frame_index: int) -> int:
        """Return the number of frames that the history covers, up to and including `frame_index`."""
        return max(0, min(frame_index - self.first_frame_index + 1, HISTORY_FRAMES))


def count_hits(hit_mask: int, window_length: int) -> int:
    """Return the number of hits in the last `window_length` frames."""
    return (hit_mask & ((1 << window_length) - 1)).bit_count()


def has_min_window_hits(hit_mask: int, context: FrameContext) -> bool:
    """Return whether at least `confirm_frames` of the last `window_frames` frames are hits."""
    return count_hits(hit_mask, context.rules.window_frames) >= context.rules.confirm_frames


def is_significant(hit_mask: int, history_length: int, context: FrameContext) -> bool:
    """Return whether false positives cannot explain `hit_mask`, which covers `history_length` frames."""
    rules = context.rules
    if hit_mask.bit_count() < rules.confirm_frames:
        return False
    is_sparse = context.is_batch or context.frame_interval_s >= _MIN_SPARSE_INTERVAL_S
    if has_min_window_hits(hit_mask, context):
        has_no_earlier_hits = hit_mask >> rules.window_frames == 0
        is_consecutive = hit_mask == (1 << (rules.confirm_frames + _EXTRA_CONSECUTIVE_HITS)) - 1
        if rules.confirm_frames < _MIN_STRICT_CONFIRM_FRAMES or is_consecutive or (is_sparse and has_no_earlier_hits):
            return True
    min_ratio = _MIN_SPARSE_LOG_LIKELIHOOD_RATIO if is_sparse else _MIN_LOG_LIKELIHOOD_RATIO
    return _has_significant_window(hit_mask, history_length, min_ratio, context)


def is_persistent(hit_mask: int, context: FrameContext) -> bool:
    """Return whether `hit_mask` reaches a minimum hit rate in each of the last two windows of two hours."""
    if not context.is_timed:
        return True
    window_length = math.ceil(_PERSISTENCE_WINDOW_S / context.frame_interval_s)
    hit_count = min(count_hits(hit_mask, window_length), count_hits(hit_mask >> window_length, window_length))
    return hit_count >= _MIN_PERSISTENT_HIT_RATE * window_length


def is_present_from_start(hit_mask: int, observed_frame_count: int) -> bool:
    """Return whether the first half of the observed frames has at least a third as many hits as the second half."""
    if observed_frame_count > HISTORY_FRAMES:
        return False
    half_length = (observed_frame_count + 1) // 2
    earlier_hit_count = count_hits(hit_mask >> half_length, observed_frame_count - half_length)
    return 3 * earlier_hit_count >= count_hits(hit_mask, half_length) > 0


def _has_significant_window(hit_mask: int, history_length: int, min_ratio: float, context: FrameContext) -> bool:
    """Return whether any window that ends at the current frame reaches the log-likelihood ratio `min_ratio`.

    Each window's false-positive rate is estimated from the track's own hits before that window.
    """
    total_hit_count = hit_mask.bit_count()
    min_hit_count = 2 * context.rules.confirm_frames
    rate_floor = (
        0 if context.is_batch else _MAX_FALSE_POSITIVE_RATE * _RATE_FLOOR_INTERVAL_S / max(context.frame_interval_s, 1)
    )
    for max_window_length in _WINDOW_LENGTHS:
        window_length = min(max_window_length, history_length)
        hit_count = count_hits(hit_mask, window_length)
        if hit_count >= min_hit_count and hit_count >= _MIN_HIT_RATE * window_length:
            earlier_hit_count = total_hit_count - hit_count + _PRIOR_FALSE_POSITIVE_COUNT
            earlier_rate = earlier_hit_count / max(history_length - window_length, 1)
            false_positive_rate = min(max(earlier_rate, rate_floor), _MAX_FALSE_POSITIVE_RATE)
            if _compute_log_likelihood_ratio(hit_count, window_length, false_positive_rate) >= min_ratio:
                return True
        # No longer window can pass: it would add no hit, or could not reach the minimum hit rate.
        if hit_count == total_hit_count or total_hit_count < _MIN_HIT_RATE * window_length:
            break
    return False


def _compute_log_likelihood_ratio(hit_count: int, frame_count: int, false_positive_rate: float) -> float:
    """Return the binomial log-likelihood ratio of the observed hit rate against `false_positive_rate`."""
    hit_rate = hit_count / frame_count
    ratio = hit_count * math.log(hit_rate / false_positive_rate)
    if hit_count == frame_count:
        return ratio
    return ratio + (frame_count - hit_count) * math.log((1 - hit_rate) / (1 - false_positive_rate))
