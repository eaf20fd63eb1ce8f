"""How a counterfactual's change compares with the true changes."""

import torch
from torch import Tensor

import cfreg


def _flat(record: cfreg.Record) -> tuple[Tensor, Tensor, Tensor]:
    """The `[N, D]` change that was made, the `[N, K, D]` true ones, and `[N, K]` for the cue that
    counts.
    """
    if record.cue_changes is None or record.cue_used is None:
        raise cfreg.Skip("it needs a run with --cues")
    made = (record.counterfactuals - record.factuals).flatten(1)
    return made.cpu().double(), record.cue_changes.flatten(2).cpu().double(), record.cue_used.cpu()


class Faithful(cfreg.Metric):
    """max(0, cos(c − x, d))², where d is the true change of the cue that the classifier reads."""

    def score(self, record: cfreg.Record) -> Tensor:
        made, true, used = _flat(record)
        return torch.cosine_similarity(made, true[used], dim=1).relu().square() * record.valid.cpu()


def _weights(made: Tensor, true: Tensor) -> Tensor:
    """Fit each change as a sum of all true changes by least squares, and return `[N, K]`."""
    # This driver bears true changes that are zero, or that repeat one another.
    weights: Tensor = torch.linalg.lstsq(true.mT, made[..., None], driver="gelsd").solution[..., 0]
    return weights


class Completeness(cfreg.Metric):
    """min(w, 1/w), where w is the weight in c − x of the true change that the classifier needs.

    Going too far makes a counterfactual robust, and no truer than stopping short does.
    """

    def score(self, record: cfreg.Record) -> Tensor:
        made, true, used = _flat(record)
        weight = _weights(made, true)[used].relu()
        return weight.where(weight <= 1, 1 / weight) * record.valid.cpu()


class FalseAlarm(cfreg.Metric):
    """Fits c − x as a sum of all true changes, and takes the mean weight, within [0, 1], of the
    unused cues.
    """

    def score(self, record: cfreg.Record) -> Tensor:
        made, true, used = _flat(record)
        return (_weights(made, true).clamp(0, 1) * ~used).sum(1) / (~used).sum(1)
