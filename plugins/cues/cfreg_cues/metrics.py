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


class FalseAlarm(cfreg.Metric):
    """Fits c − x as a sum of all true changes, and takes the mean weight, within [0, 1], of the
    unused cues.
    """

    def score(self, record: cfreg.Record) -> Tensor:
        made, true, used = _flat(record)
        # This driver bears true changes that are zero, or that repeat one another.
        weights = torch.linalg.lstsq(true.mT, made[..., None], driver="gelsd").solution[..., 0]
        alarms: Tensor = (weights.clamp(0, 1) * ~used).sum(1) / (~used).sum(1)
        return alarms
