import torch
from torch import Tensor

import cfreg


class Lipschitz(cfreg.Metric):
    """The maximum over draws of ‖e(x) − e(x′)‖₂ / ‖x − x′‖₂."""

    def score(self, record: cfreg.Record) -> Tensor:
        moved = (
            (record.counterfactuals[:, None] - record.counterfactuals_after)
            .flatten(2)
            .square()
            .sum(2)
        )
        cause = (record.factuals[:, None] - record.factuals_after).flatten(2).square().sum(2)
        usable = record.counted & (cause > 0)
        largest = torch.where(usable, moved / cause, 0).amax(1).sqrt()
        return torch.where(usable.any(1), largest, torch.nan)
