import numpy as np
import torch
from skimage.metrics import structural_similarity
from torch import Tensor

import cfreg

RIM = 5
"""How far the Gaussian window reaches. SSIM leaves out the pixels that near an edge."""


def _ssim(first: Tensor, second: Tensor) -> Tensor:
    """Of `[N, C, H, W]` pairs, in one call: stacked into a tall image, they touch only in their
    rims.
    """
    tall = (images.flatten(0, 2).numpy().astype(np.float64) for images in (first, second))
    _, values = structural_similarity(
        *tall,
        data_range=1.0,
        gaussian_weights=True,
        sigma=1.5,
        use_sample_covariance=False,
        full=True,
    )
    return (
        torch.from_numpy(values)
        .reshape(first.shape)[..., RIM:-RIM, RIM:-RIM]
        .mean((1, 2, 3))
        .float()
    )


class InstabilitySSIM(cfreg.Metric):
    """SSIM(e(x), e(x′)) with the constants of Wang et al., on a fixed data range of 1."""

    def score(self, record: cfreg.Record) -> Tensor:
        before, after = record.counterfactuals.cpu(), record.counterfactuals_after.cpu()
        scores = torch.full(record.counted.shape, torch.nan)
        for pairs in record.counted.cpu().nonzero().split(max(1, 2**15 // before[0].numel())):
            rows, draws = pairs.T
            if len(pairs):
                scores[rows, draws] = _ssim(before[rows], after[rows, draws])
        return scores
