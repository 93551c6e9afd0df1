import random

import numpy as np
import pytest

from edge.datasets.labels import Labels, create_box_polygon
from tests.support.leaves import count_lesion_pixels, render_canopy
from tests.support.photos import get_scene, write_photo
from training.data.examples import BackgroundSampler, Example
from training.synthesis.copy_paste import build_copy_paste_examples

IMGSZ = 640


def create_diseased_example(scene_index):
    scene = get_scene(scene_index)
    image = scene.render(0.5)
    labels = Labels(np.array([0]), [create_box_polygon(*scene.leaf_xyxy / IMGSZ)])
    return Example(lambda: (image, labels))


@pytest.mark.parametrize(("class_names", "expected_class_ids"), [(["bug", "healthy"], {0, 1}), (["bug"], {0})])
def test_copy_paste_puts_lesions_only_in_diseased_boxes(class_names, expected_class_ids, tmp_path):
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    source_examples = [create_diseased_example(scene_index) for scene_index in range(5)]
    write_photo(tmp_path / "a.png", render_canopy())
    examples = build_copy_paste_examples(source_examples, BackgroundSampler(tmp_path, IMGSZ), class_names)
    inside_count = 0
    total_count = 0
    class_ids = set()
    for example in examples * 10:
        image, labels = example.load()
        class_ids |= set(labels.class_ids.tolist())
        diseased_boxes = (labels.xyxy[labels.class_ids == 0] * IMGSZ).astype(int)
        inside_count += sum(count_lesion_pixels(image[y1:y2, x1:x2]) for x1, y1, x2, y2 in diseased_boxes)
        total_count += count_lesion_pixels(image)
    assert class_ids == expected_class_ids
    assert total_count - inside_count < 0.1 * inside_count
