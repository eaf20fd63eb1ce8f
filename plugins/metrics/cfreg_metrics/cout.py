import torch
from pydantic import PositiveInt
from torch import Tensor

import cfreg


class Transition(cfreg.Settings):
    steps: PositiveInt = 50
    """Steps from the factual to the counterfactual."""


class Cout(cfreg.Metric):
    """Area under the target's probability minus that under the source's, as pixels are copied
    in.
    """

    settings: Transition

    def score(self, record: cfreg.Record) -> Tensor:
        steps = self.settings.steps
        scores = torch.full((len(record.valid),), torch.nan)
        for row in record.valid.nonzero()[:, 0].tolist():
            factual, counterfactual = record.factuals[row], record.counterfactuals[row]
            change = (counterfactual - factual).abs().sum(0)
            place = change.flatten().argsort(descending=True, stable=True).argsort().view_as(change)
            copied = torch.arange(steps + 1, device=place.device) * place.numel() // steps
            path = torch.where(place < copied.view(-1, 1, 1, 1), counterfactual, factual)
            probabilities = self.task.classifier.probabilities(path)
            lead = probabilities[:, self.task.target] - probabilities[:, record.labels[row]]
            scores[row] = torch.trapezoid(lead, dx=1 / steps).cpu()
        return scores
