"""Stock Ultralytics models with random weights, whose outputs still vary across an image."""

import training  # noqa: F401 (keeps Ultralytics offline)

# isort: split
import torch
from ultralytics.cfg import DEFAULT_CFG_DICT

from edge.inference.preprocessing import letterbox
from tests.support.photos import CLASS_NAMES, get_scene
from training.models.registry import build_model, get_task


def _standardize_logits(layer, _inputs, logits):
    """Rescale `layer` once, as a forward hook, so that a few cells of each class score above 0.1 and none saturates."""
    gains = 1 / logits.std((0, 2, 3))
    layer.weight *= gains.view(-1, 1, 1, 1)
    layer.bias.copy_((layer.bias - logits.mean((0, 2, 3))) * gains - 3.5)
    layer._forward_hooks.clear()


def create_random_network(architecture, imgsz):
    """Return a seeded random model whose batch normalization statistics and logits are fitted to synthetic scenes."""
    torch.manual_seed(0)
    model = build_model(architecture, len(CLASS_NAMES)).train()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            # Staying in SiLU's linear range keeps a deep random model from amplifying rounding errors.
            module.weight.data.fill_(0.5)
            module.bias.data.fill_(0.8)
    frames = torch.cat([torch.tensor(letterbox(get_scene(index).render(1), (imgsz, imgsz))[0]) for index in range(4)])
    images = frames.flip(3).permute(0, 3, 1, 2) / 255
    with torch.no_grad():
        model(images)
        for class_branch in model.model[-1].cv3:
            class_branch[-1].register_forward_hook(_standardize_logits)
        model.eval()(images)
    return model.eval()


def save_ultralytics_checkpoint(model, path, imgsz):
    """Save `model` as a `.pt` file in Ultralytics' format, and return `path`."""
    model.names = dict(enumerate(CLASS_NAMES))
    model.args = DEFAULT_CFG_DICT | {"imgsz": imgsz, "task": get_task(model)}
    torch.save({"model": model.half(), "ema": None, "train_args": model.args}, path)
    return path
