import numpy as np

from tests.support.commands import REPOSITORY
from tests.support.photos import get_scene
from training.checkpoint import load_checkpoint
from training.grad_cam import GradCam


def test_grad_cam_highlights_diseased_leaf_in_non_square_frame():
    scene = get_scene(0)
    grad_cam = GradCam(load_checkpoint(REPOSITORY / "weights/scout.safetensors"))
    heatmap, class_name, score = grad_cam.compute_heatmap(scene.render(1)[:600], None)
    x1, y1, x2, y2 = scene.leaf_xyxy.astype(int)
    leaf_mask = np.zeros((600, 640), bool)
    leaf_mask[y1:y2, x1:x2] = True
    assert class_name == "mosquito_bug"
    assert score > 0.5
    assert heatmap[leaf_mask].mean() > 3 * heatmap[~leaf_mask].mean()
