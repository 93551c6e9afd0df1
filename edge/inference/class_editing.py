"""Edits the classes of a manifest: their names, their thresholds, and which of them raise alerts."""

from collections.abc import Collection, Mapping

from edge.inference.manifest import UNIDENTIFIED, Manifest
from edge.utils.errors import TeawatchError


def edit_classes(
    manifest: Manifest,
    *,
    diseases: Collection[str],
    non_diseases: Collection[str],
    thresholds: Mapping[str, float],
    new_names: Mapping[str, str],
) -> Manifest:
    """Return an edited copy of `manifest`. All arguments refer to classes by their current names.

    Classes in `diseases` will raise alerts, those in `non_diseases` will not, and the rest keep their setting.
    """
    class_names = manifest.class_names
    if unknown_names := sorted({*diseases, *non_diseases, *thresholds, *new_names} - set(class_names)):
        raise TeawatchError(f"The model has no class {', '.join(unknown_names)}. Use: {', '.join(class_names)}.")
    if conflicting_names := sorted(set(diseases) & set(non_diseases)):
        raise TeawatchError(f"{', '.join(conflicting_names)} is given as both --disease and --not-disease. Choose one.")
    if UNIDENTIFIED in new_names:
        raise TeawatchError(f"{UNIDENTIFIED} cannot be renamed, since the alert rules refer to it by name.")
    if len({new_names.get(name, name) for name in class_names}) < len(class_names):
        raise TeawatchError("Two classes would share a name. Give each its own.")

    edited = manifest.model_copy(deep=True)
    for info in edited.classes:
        info.is_disease = info.name in diseases or (info.is_disease and info.name not in non_diseases)
        info.threshold = thresholds.get(info.name, info.threshold)
        info.name = new_names.get(info.name, info.name)
    for accuracy in [edited.reference_accuracy, *(variant.accuracy for variant in edited.variants.values())]:
        accuracy.ap50_by_class = {new_names.get(name, name): ap50 for name, ap50 in accuracy.ap50_by_class.items()}
    if not edited.diseases:
        raise TeawatchError("No class would raise alerts. Leave at least one as a disease.")
    return edited
