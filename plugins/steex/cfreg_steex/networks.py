"""An encoder that gives each region a style code, and a generator that draws a map of regions in
those styles.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu


def _conv(before: int, after: int, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(before, after, 3, padding=dilation, dilation=dilation)


class RegionAutoencoder(nn.Module):
    def __init__(self, channels: int, regions: int, code: int, width: int) -> None:
        super().__init__()
        self._encoder = nn.Sequential(
            _conv(channels, width), nn.SiLU(), nn.Conv2d(width, code, 1), nn.Tanh()
        )
        self._layout = nn.Sequential(
            _conv(regions, width), nn.SiLU(), _conv(width, width, dilation=2)
        )
        self._scales = nn.Parameter(0.1 * torch.randn(regions, code, width))
        self._shifts = nn.Parameter(0.1 * torch.randn(regions, code, width))
        self._pixels = _conv(width, channels)

    def encode(self, images: Tensor, maps: Tensor) -> Tensor:
        """`[N, regions, code]`: the mean of the encoder's features over each region, or 0 if it is
        absent.
        """
        areas = maps.sum((2, 3)).clamp(min=1)
        return (
            torch.einsum("nrhw,nchw->nrc", maps, self._encoder(2 * images - 1)) / areas[..., None]
        )

    def layout(self, maps: Tensor) -> Tensor:
        """What the generator makes of the map alone. A search computes it once."""
        features: Tensor = self._layout(maps)
        return features

    def draw(self, layout: Tensor, maps: Tensor, codes: Tensor) -> Tensor:
        """Images in [0, 1]. Each region's code scales and shifts the layout's features within that
        region.
        """

        def spread(weights: Tensor) -> Tensor:
            styles = torch.einsum("nrc,rcf->nrf", codes, weights)
            pixels = maps.permute(0, 2, 3, 1).flatten(1, 2) @ styles
            return torch.unflatten(pixels, 1, maps.shape[2:]).permute(0, 3, 1, 2)

        logits: Tensor = self._pixels(
            silu(layout * (1 + spread(self._scales)) + spread(self._shifts))
        )
        return logits.float().sigmoid()
