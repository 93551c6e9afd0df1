import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from training.engine.optimizer import MuonAdamW


class MatmulDtypeRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.dtypes = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten.mm.default:
            self.dtypes.add(args[0].dtype)
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize(("is_fast", "expected_dtype"), [(False, torch.float32), (True, torch.bfloat16)])
def test_optimizer_multiplies_in_bfloat16_only_with_hardware_support(monkeypatch, is_fast, expected_dtype):
    monkeypatch.setattr("training.engine.optimizer.has_fast_bfloat16", lambda _device: is_fast)
    model = torch.nn.Conv2d(16, 16, 3).to(memory_format=torch.channels_last)
    model(torch.rand(1, 16, 8, 8)).sum().backward()
    optimizer = MuonAdamW(model)
    with MatmulDtypeRecorder() as recorder:
        optimizer.step(0.5)
    assert recorder.dtypes == {expected_dtype}
