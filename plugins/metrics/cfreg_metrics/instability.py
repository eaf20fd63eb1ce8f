from torch import Tensor

import cfreg


class InstabilityL1(cfreg.Metric):
    """‖e(x) − e(x′)‖₁"""

    def score(self, record: cfreg.Record) -> Tensor:
        return (
            (record.counterfactuals[:, None] - record.counterfactuals_after).abs().flatten(2).sum(2)
        )


class InstabilityChange(cfreg.Metric):
    """‖(e(x) − x) − (e(x′) − x′)‖₁"""

    def score(self, record: cfreg.Record) -> Tensor:
        before = record.counterfactuals - record.factuals
        after = record.counterfactuals_after - record.factuals_after
        return (before[:, None] - after).abs().flatten(2).sum(2)
