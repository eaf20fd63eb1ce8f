"""`Images` holds labelled images as bytes, and turns them into floats when a batch is taken."""

from collections.abc import Iterator

import torch
from torch import Tensor

from cfreg.progress import report_progress


def batch_rows(images: Tensor) -> int:
    """Says how many images of this size go through a network at once."""
    return max(4, min(256, 2**20 // max(1, images.shape[-3:].numel())))


def from_bytes(pixels: Tensor, device: torch.device) -> Tensor:
    """Turns bytes into float32 in [0, 1] on `device`.

    They are divided on the CPU, because CUDA rounds half of the 256 values differently.
    """
    return (pixels.cpu().float() / 255).to(device)


class Images:
    """The labelled images of one split of a data set, such as `task.train`. Only cfreg makes them.

    Indexing with a slice, a mask or a tensor of positions gives float32 `[N, C, H, W]` in [0, 1],
    on the task's device. A single number gives one `[C, H, W]` image, and `len` counts the images.

    Attributes:
        labels: The `[N]` classes of the images, on the task's device.

    Example:
        >>> images, labels = task.train[:32], task.train.labels[:32]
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
        """Selects some of the images, without copying their pixels.

        Args:
            index: A slice, a mask or a tensor of positions.

        Returns:
            The selected images with their labels.

        Example:
            >>> first_hundred = task.train.subset(slice(100))
        """
        rows = self._rows[index.cpu() if isinstance(index, Tensor) else index]
        return Images(self._pixels, self._all_labels, self._device, rows)

    def of_class(self, *classes: int) -> "Images":
        """Selects the images of some classes.

        Args:
            *classes: The numbers of the classes.

        Returns:
            Those classes' images with their labels, in the order that they had.

        Example:
            >>> mean_target = task.train.of_class(task.target)[:500].mean(0)
        """
        return self.subset(torch.isin(self.labels.cpu(), torch.tensor(classes)))

    def sample(self, count: int) -> Tensor:
        """Draws images at random, with replacement.

        Args:
            count: How many images to draw.

        Returns:
            `[count, C, H, W]` pixels in [0, 1].

        Example:
            >>> reals = task.train.sample(64)
        """
        return self[torch.randint(len(self), (count,))]

    def batches(self, steps: int, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields shuffled batches for training, and moves the run's progress bar.

        Args:
            steps: How many batches to yield. The images are reshuffled when too few are left.
            size: How many images a batch holds, unless there are fewer in all.

        Returns:
            An iterator of `[size, C, H, W]` pixels with their `[size]` labels.

        Example:
            >>> for images, labels in task.train.batches(500, 32):
            ...     optimizer.step(cross_entropy(network(images), labels))
        """
        size, order = min(size, len(self)), torch.empty(0, dtype=torch.long)
        for step in range(steps):
            if len(order) < size:
                order = torch.randperm(len(self))
            rows, order = order[:size], order[size:]
            report_progress(step / steps)
            yield self[rows], self.labels[rows]


def on_cpu(images: Images) -> Images:
    """Gives the same images with the CPU as their device."""
    return Images(images._pixels, images._all_labels, torch.device("cpu"), images._rows)
