import io
from collections.abc import Sequence
from typing import Annotated

import numpy as np
import torch
from PIL import Image
from pydantic import Field
from torch import Tensor

import cfreg


class JpegSettings(cfreg.PerturbationSettings):
    levels: tuple[Annotated[float, Field(ge=1, le=100, multiple_of=1)], ...] = Field(
        (50.0,), min_length=1
    )
    """JPEG qualities; lower is stronger."""


def _saved_and_opened(image: Tensor, quality: int) -> Tensor:
    pixels = (image.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).squeeze(2)
    file = io.BytesIO()
    Image.fromarray(pixels.numpy()).save(file, "JPEG", quality=quality)
    return torch.from_numpy(np.atleast_3d(np.array(Image.open(file)))).permute(2, 0, 1) / 255


class Jpeg(cfreg.Perturbation):
    settings: JpegSettings

    def perturb(self, images: Tensor, level: float, seeds: Sequence[int]) -> Tensor:
        return torch.stack([_saved_and_opened(image, int(level)) for image in images.cpu()]).to(
            images.device
        )
