import numpy as np
import pytest

from edge import Detections
from edge.vision.drawing import annotate_image, render_text


def test_annotate_image_draws_distinct_labels_in_any_script():
    def draw_class(name):
        xyxy = np.array([[20, 60, 300, 200]], np.float32)
        detections = Detections(xyxy, np.ones(1, np.float32), [name], (320, 240))
        return annotate_image(np.zeros((240, 320, 3), np.uint8), detections, [name]).tobytes()

    names = ["茶饼病", "炭疽病", "red rust/old", "a\nb"]
    assert len(set(map(draw_class, names))) == len(names)


def test_render_text_uses_same_digits_beside_any_script():
    def sum_score_alpha(text):
        score_width = render_text("0.87", 24).shape[1]
        return render_text(text, 24)[:, -score_width:].sum(dtype=int)

    assert sum_score_alpha("茶饼病  0.87") == pytest.approx(sum_score_alpha("rust  0.87"), rel=0.03)
    assert sum_score_alpha("茶饼病  0.11") < 0.9 * sum_score_alpha("茶饼病  0.87")
