import torch
from torch import Tensor

import cfreg


def _length(images: Tensor) -> Tensor:
    return images.abs().flatten(2).sum(2)


class Steadiness(cfreg.Metric):
    """How much of a counterfactual survives a perturbation.

    It is 0 unless it is valid before and after.
    """

    def score(self, record: cfreg.Record) -> Tensor:
        survives = (record.valid[:, None] & record.valid_after).float()
        if record.site != "input":
            return survives
        before, after = record.counterfactuals[:, None], record.counterfactuals_after
        change, change_after = before - record.factuals[:, None], after - record.factuals_after
        # The smaller is fair both to methods that remove the input's noise and to those that pass
        # it through.
        moved = torch.minimum(_length(before - after), _length(change - change_after))
        return survives * (1 - moved / _length(change).clamp_min(1e-12)).relu()
