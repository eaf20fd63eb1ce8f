"""Labelled images, held as bytes until a batch is taken."""

from collections.abc import Iterator

import torch
from torch import Tensor

from cfreg.progress import report_progress


def batch_rows(images: Tensor) -> int:
    """How many images like these go through a network at once."""
    return max(4, min(256, 2**20 // max(1, images.shape[-3:].numel())))


def from_bytes(pixels: Tensor, device: torch.device) -> Tensor:
    """Divided on the CPU, because CUDA rounds half of the 256 values otherwise."""
    return (pixels.cpu().float() / 255).to(device)


class Images:
    """A split of a data set.

    Indexing gives float32 `[N, C, H, W]` in [0, 1], on the task's device.
    """

    def __init__(
        self, pixels: Tensor, labels: Tensor, device: torch.device, rows: Tensor | None = None
    ):
        self._pixels, self._all_labels, self._device = pixels, labels, device
        self._rows = torch.arange(len(labels)) if rows is None else rows
        self.labels = labels[self._rows].to(device)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int | slice | Tensor) -> Tensor:
        rows = self._rows[index.cpu() if isinstance(index, Tensor) else index]
        return from_bytes(self._pixels[rows], self._device)

    def subset(self, index: slice | Tensor) -> "Images":
        """The images that a slice, a mask or a tensor of positions selects."""
        rows = self._rows[index.cpu() if isinstance(index, Tensor) else index]
        return Images(self._pixels, self._all_labels, self._device, rows)

    def of_class(self, *classes: int) -> "Images":
        return self.subset(torch.isin(self.labels.cpu(), torch.tensor(classes)))

    def sample(self, count: int) -> Tensor:
        """`count` images drawn at random, with replacement."""
        return self[torch.randint(len(self), (count,))]

    def batches(self, steps: int, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield `steps` shuffled batches of images and labels, and move the run's progress bar."""
        size, order = min(size, len(self)), torch.empty(0, dtype=torch.long)
        for step in range(steps):
            if len(order) < size:
                order = torch.randperm(len(self))
            rows, order = order[:size], order[size:]
            report_progress(step / steps)
            yield self[rows], self.labels[rows]


def on_cpu(images: Images) -> Images:
    return Images(images._pixels, images._all_labels, torch.device("cpu"), images._rows)
