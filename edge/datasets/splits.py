"""Train, val and test splits: recognizing them in paths, and assigning samples to them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath

from edge.datasets.labels import Sample

SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
"""The canonical split name for each lower-case spelling that labelling tools use."""
_DEFAULT_VAL_FRACTION = 0.15
_BACKGROUND_CLASS_ID = -1

SplitLoader = Callable[[], list[Sample]]
"""Returns the samples of one split."""


def find_split_in_path(relative_path: PurePath) -> str | None:
    """Return the split that a path names, as `valid/a.json` and `instances_val2017.json` do, or None.

    A whole path component takes precedence over a word inside one, so `test plot/train` is `train`.
    """
    text = relative_path.as_posix().lower()
    words = [*text.split("/"), *re.findall(r"[a-z]+", text)]
    return next((SPLIT_ALIASES[word] for word in words if word in SPLIT_ALIASES), None)


def get_file_split(path: PurePath, root: PurePath) -> str:
    """Return the split that the directories between `root` and `path` name. The default is `train`."""
    return (path.is_relative_to(root) and find_split_in_path(path.parent.relative_to(root))) or "train"


def get_natural_sort_key(name: str) -> list[str]:
    """Return a sort key that compares numbers by value, so that IMG_9 comes before IMG_10."""
    return [part.zfill(30) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def create_split_loaders(splits: Mapping[str, Sequence[Sample]]) -> dict[str, SplitLoader]:
    """Return a loader for each non-empty split, holding out a `val` from `train` if there is none.

    The last 15% of each class in name order are held out, and not a random subset, because consecutive photos often
    show the same leaf.
    """
    samples_by_split = {split: list(samples) for split, samples in splits.items()}
    if "train" in samples_by_split and "val" not in samples_by_split:
        strata = defaultdict(list)
        for sample in sorted(splits["train"], key=lambda sample: get_natural_sort_key(str(sample.image_path))):
            strata[sample.labels.unique_class_ids, bool(sample.error)].append(sample)
        samples_by_split["train"] = []
        samples_by_split["val"] = []
        for samples in strata.values():
            val_count = max(1, round(_DEFAULT_VAL_FRACTION * len(samples)))
            train_count = max(1, len(samples) - val_count)
            samples_by_split["train"] += samples[:train_count]
            samples_by_split["val"] += samples[train_count:]
    return {split: samples.copy for split, samples in samples_by_split.items() if samples}


def assign_scenes(scenes: Sequence[list[Sample]], val_fraction: float, test_fraction: float) -> dict[str, list[Sample]]:
    """Assign each scene, a group of samples that must stay together, to one split. Empty splits are omitted.

    The scenes are stratified by their rarest class. Each stratum is cut into contiguous ranges in name order, because
    consecutive photos often show the same leaf.
    """
    scene_counts = Counter(class_id for scene in scenes for class_id in _collect_class_ids(scene))
    strata = defaultdict(list)
    for scene in sorted(scenes, key=lambda scene: get_natural_sort_key(scene[0].image_path.name)):
        rarest_class_id = min(
            _collect_class_ids(scene),
            key=lambda class_id: (scene_counts[class_id], class_id),
            default=_BACKGROUND_CLASS_ID,
        )
        strata[rarest_class_id].append(scene)
    splits: dict[str, list[Sample]] = {"train": [], "val": [], "test": []}
    for stratum in strata.values():
        sample_count = sum(map(len, stratum))
        # The largest scene always goes to `train`, so that one long burst cannot become the whole of `val`.
        splits["train"] += stratum.pop(max(range(len(stratum)), key=lambda index: len(stratum[index])))
        for split, fraction in (("val", val_fraction), ("test", test_fraction)):
            if fraction:
                splits[split] += _pop_scenes(stratum, fraction * sample_count)
        splits["train"] += [sample for scene in stratum for sample in scene]
    return {split: samples for split, samples in splits.items() if samples}


def _pop_scenes(scenes: list[list[Sample]], target_count: float) -> list[Sample]:
    """Pop at least one scene, and more while each brings the number of samples nearer to `target_count`."""
    samples: list[Sample] = []
    while scenes and (not samples or len(samples) + len(scenes[-1]) / 2 <= target_count):
        samples += scenes.pop()
    return samples


def _collect_class_ids(scene: list[Sample]) -> set[int]:
    return {class_id for sample in scene for class_id in sample.labels.unique_class_ids}
