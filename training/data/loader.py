"""Deterministic batch loading: a batch depends only on the seed and its step, so a resumed run gets the same ones."""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from edge.utils.system import count_usable_cores
from training.config import TrainingConfig
from training.data.dataset import AugmentedDataset

Batch = dict[str, Any]
"""A collated batch in Ultralytics' format."""

# The last epochs use no mosaic, so that training ends on whole images like those at inference.
_MOSAIC_EPOCH_FRACTION = 0.85
_MAX_WORKER_COUNT = 8


def seed_augmentation(seed: int) -> None:
    """Seed the global Python and NumPy generators, from which all augmentation draws."""
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002 (Ultralytics draws from the global generator)


class BatchLoader(Dataset):
    """The batches of a whole training run, indexed by global step."""

    def __init__(self, dataset: AugmentedDataset, config: TrainingConfig) -> None:
        self._dataset = dataset
        self._config = config
        self._is_mosaic_enabled = True
        self.batch_size = min(config.batch_size, len(dataset))
        self.steps_per_epoch = len(dataset) // self.batch_size

    def __getitem__(self, step: int) -> Batch:
        epoch, batch_index = divmod(step, self.steps_per_epoch)
        if self._is_mosaic_enabled and epoch >= _MOSAIC_EPOCH_FRACTION * self._config.epochs:
            self._dataset.disable_mosaic()
            self._is_mosaic_enabled = False
        permutation = np.random.default_rng([self._config.seed, epoch]).permutation(len(self._dataset))
        seed_augmentation(self._config.seed * 1_000_003 + step)
        indices = permutation[batch_index * self.batch_size : (batch_index + 1) * self.batch_size].tolist()
        batch: Batch = self._dataset.collate_fn([self._dataset[index] for index in indices])
        return batch

    def iterate_from_epoch(self, completed_epochs: int, device: torch.device) -> Iterator[Batch]:
        """Yield the batches of all the epochs after `completed_epochs`.

        One `DataLoader` serves them all, so that its worker processes keep their caches of decoded images.
        """
        is_gpu = device.type == "cuda"
        yield from DataLoader(
            self,
            batch_size=None,
            sampler=range(completed_epochs * self.steps_per_epoch, self._config.epochs * self.steps_per_epoch),
            # On a CPU, worker processes would only compete with the model for cores.
            num_workers=min(_MAX_WORKER_COUNT, count_usable_cores()) if is_gpu else 0,
            pin_memory=is_gpu,
            generator=torch.Generator(),
        )
