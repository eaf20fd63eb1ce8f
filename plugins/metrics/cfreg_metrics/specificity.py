import torch
from torch import Tensor

import cfreg


class Specificity(cfreg.Metric):
    """Among the valid counterfactuals of x's classmates, the share farther from x than its own
    is.
    """

    def score(self, record: cfreg.Record) -> Tensor:
        distances = torch.cdist(record.factuals.flatten(1), record.counterfactuals.flatten(1), p=1)
        own = distances.diagonal()[:, None]
        others = (record.labels[:, None] == record.labels) & record.valid
        others.fill_diagonal_(False)
        credit = torch.where(
            torch.isclose(distances, own, rtol=1e-6, atol=0), 0.5, (distances > own).float()
        )
        return (credit * others).sum(1) / others.sum(1)
