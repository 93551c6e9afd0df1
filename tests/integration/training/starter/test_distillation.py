import numpy as np
import pytest
import torch

from training.starter import distillation
from training.starter.crops import Crops
from training.starter.datasets import HEALTHY_ID, UNIDENTIFIED_ID
from training.starter.heads import TrainableDamageHead, compute_leaf_logits, fit_classifier_weights, train_damage_head

CPU = torch.device("cpu")


def create_crops(class_ids, images):
    count = len(class_ids)
    unknown_fractions = np.full((count, 196), -1, np.float32)
    return Crops(images, np.ones((count, 196), np.bool_), unknown_fractions, class_ids, np.ones(count, np.float32))


def test_batch_orients_images_and_patch_targets_alike():
    grids = np.random.default_rng(0).integers(60, 190, (32, 14, 14), np.uint8)
    images = grids.repeat(16, 1).repeat(16, 2)[..., None].repeat(3, 3)
    features = torch.tensor(grids.reshape(32, 196, 1), dtype=torch.float16)
    batch, targets, _ = distillation._load_batch(create_crops(np.zeros(32, np.int64), images), features, 0, CPU)
    for image, target in zip(batch, targets, strict=True):
        assert np.corrcoef(image[0, ::16, ::16].flatten(), target[:, 0])[0, 1] > 0.99


def test_interrupted_distillation_resumes_to_the_same_weights(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    crops = create_crops(np.array([0, HEALTHY_ID]), rng.integers(0, 256, (2, 224, 224, 3), np.uint8))
    features = torch.tensor(rng.normal(size=(2, 196, 256)), dtype=torch.float16)
    head = TrainableDamageHead(256).requires_grad_(False)
    load_batch = distillation._load_batch
    loaded_steps = []

    def load_batch_and_fail_once(crops, features, step, device):
        loaded_steps.append(step)
        if loaded_steps == [0, 1, 2, 3]:
            raise KeyboardInterrupt
        return load_batch(crops, features, step, device)

    monkeypatch.setattr(distillation, "_STEPS_BETWEEN_SAVES", 2)
    distillation.distill_crop_network(crops, features, head, 4, tmp_path / "whole.safetensors", CPU)
    monkeypatch.setattr(distillation, "_load_batch", load_batch_and_fail_once)
    with pytest.raises(KeyboardInterrupt):
        distillation.distill_crop_network(crops, features, head, 4, tmp_path / "resumed.safetensors", CPU)
    distillation.distill_crop_network(crops, features, head, 4, tmp_path / "resumed.safetensors", CPU)
    assert loaded_steps[4:] == [2, 3]
    whole, resumed = (distillation.load_crop_network(tmp_path / f"{name}.safetensors") for name in ("whole", "resumed"))
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict())


@pytest.mark.parametrize("seed", range(3))
def test_heads_learn_damage_and_classes_from_leaf_labels(seed):
    rng = np.random.default_rng(seed)
    class_ids = rng.choice([0, 1, HEALTHY_ID, UNIDENTIFIED_ID], 2000)
    features = rng.normal(0, 0.3, (2000, 196, 8)).astype(np.float32)
    for index in np.flatnonzero(class_ids != HEALTHY_ID):
        features[index, rng.choice(196, 12), class_ids[index]] += 3
    crops = create_crops(class_ids, np.zeros((2000, 0), np.uint8))
    tensor = torch.from_numpy(features)
    head = train_damage_head(tensor, crops)
    is_flagged = compute_leaf_logits(head(tensor), torch.from_numpy(crops.box_masks)).numpy() > 0
    assert np.mean(is_flagged == (class_ids != HEALTHY_ID)) > 0.95
    weights = fit_classifier_weights(head.to_numpy(), tensor, crops)
    np.testing.assert_allclose(weights.head(features[0]), head(tensor[0]), atol=1e-4)
    confidences = (
        np.exp(weights.exemplar_embeddings @ weights.exemplar_embeddings.T - 1) @ weights.builtin_class_weights
    )
    assert np.mean(confidences.argmax(1) == weights.exemplar_class_ids) > 0.9
