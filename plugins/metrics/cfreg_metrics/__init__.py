"""Metrics. Each has its own entry point, so that one can break without the others."""

from typing import Any

import cfreg
from cfreg_metrics import papers


class _Offer:
    def __init__(self, name: str, implementation: str, summary: str, **details: Any) -> None:
        self.spec = cfreg.MetricSpec(
            name, f"cfreg_metrics.{implementation}", summary=summary, **details
        )

    @cfreg.hookimpl
    def cfreg_metrics(self) -> list[cfreg.MetricSpec]:
        return [self.spec]


_SHARE = {"unit": "share", "bounds": (0, 1)}
_PART = {"better": "higher", "counts": "all", **_SHARE}
_DISTANCE = {"better": "lower", "unit": "pixel values", "bounds": (0, None)}
_RATIO = {"better": "lower", "unit": "ratio", "bounds": (0, None)}

VALIDITY = _Offer(
    "validity",
    "validity:Validity",
    "Share of counterfactuals assigned to the target",
    sites=("none", "input"),
    better="higher",
    counts="all",
    role="validity",
    **_SHARE,
)
CONFIRMED = _Offer(
    "confirmed",
    "confirmed:Confirmed",
    "Share of independent judges that see the target in the counterfactual",
    sites=("none",),
    role="confirmed",
    **_PART,
)
SUBSPACE = _Offer(
    "subspace",
    "subspace:NearestSubspace",
    "Share of counterfactuals that real images of the target fit best; it screens a suite's rows",
    sites=("none",),
    role="screen",
    **_PART,
)
CLOSENESS = _Offer(
    "closeness",
    "closeness:Closeness",
    "Share of the way to a real target image that the counterfactual did not have to go",
    sites=("none",),
    role="closeness",
    **_PART,
)
STEADINESS = _Offer(
    "steadiness",
    "steadiness:Steadiness",
    "How much of the counterfactual survives the perturbation",
    sites=("input", "model", "counterfactual"),
    role="steadiness",
    **_PART,
)
INSTABILITY_L1 = _Offer(
    "instability-l1",
    "instability:InstabilityL1",
    "L1 distance between the counterfactuals of an input and of its perturbed copy",
    sites=("input",),
    role="headline",
    citation="Artelt et al. 2021",
    bibtex=papers.ARTELT_2021,
    **_DISTANCE,
)
INSTABILITY_SSIM = _Offer(
    "instability-ssim",
    "ssim:InstabilitySSIM",
    "SSIM between the counterfactuals of an input and of its perturbed copy",
    sites=("input",),
    better="higher",
    unit="SSIM",
    bounds=(-1, 1),
    citation="Wang et al. 2004",
    bibtex=papers.WANG_2004,
)
INSTABILITY_CHANGE = _Offer(
    "instability-change",
    "instability:InstabilityChange",
    "L1 distance between the changes proposed for an input and for its perturbed copy",
    sites=("input",),
    **_DISTANCE,
)
LIPSCHITZ = _Offer(
    "lipschitz",
    "lipschitz:Lipschitz",
    "Largest ratio of the counterfactual's movement to the input's",
    sites=("input",),
    citation="Alvarez-Melis and Jaakkola 2018",
    bibtex=papers.ALVAREZ_MELIS_2018,
    **_RATIO,
)
INVALIDATION_RATE = _Offer(
    "invalidation-rate",
    "validity:InvalidationRate",
    "Share of changed models or executions under which a valid counterfactual changes class",
    sites=("model", "counterfactual"),
    better="lower",
    counts="valid",
    role="headline",
    citation="Black et al. 2022; Pawelczyk et al. 2023",
    bibtex=papers.BLACK_2022 + papers.PAWELCZYK_2023,
    **_SHARE,
)
VALIDITY_AFTER_RETRAINING = _Offer(
    "validity-after-retraining",
    "validity:Validity",
    "Share of changed models that assign the counterfactual to the target",
    sites=("model",),
    better="higher",
    counts="all",
    citation="Hamman et al. 2023",
    bibtex=papers.HAMMAN_2023,
    **_SHARE,
)
RELAXED_STABILITY = _Offer(
    "relaxed-stability",
    "relaxed_stability:RelaxedStability",
    "The target's probability near the counterfactual, less its variation there",
    sites=("none", "model"),
    better="higher",
    counts="valid",
    unit="probability",
    bounds=(-1, 1),
    citation="Hamman et al. 2023",
    bibtex=papers.HAMMAN_2023,
)
PROXIMITY_L1 = _Offer(
    "proximity-l1",
    "proximity:ProximityL1",
    "L1 distance from the factual",
    sites=("none",),
    role="proximity",
    **_DISTANCE,
)
PROXIMITY_L2 = _Offer(
    "proximity-l2",
    "proximity:ProximityL2",
    "L2 distance from the factual",
    sites=("none",),
    **_DISTANCE,
)
SPARSITY = _Offer(
    "sparsity",
    "proximity:Sparsity",
    "Share of pixels changed by more than a threshold",
    sites=("none",),
    better="lower",
    **_SHARE,
)
SPECIFICITY = _Offer(
    "specificity",
    "specificity:Specificity",
    "Share of other factuals' counterfactuals that lie farther from a factual than its own",
    sites=("none",),
    better="higher",
    role="specificity",
    **_SHARE,
)
LOF = _Offer(
    "lof",
    "lof:LocalOutlier",
    "Local outlier factor among real images of the target class",
    sites=("none",),
    citation="Breunig et al. 2000",
    bibtex=papers.BREUNIG_2000,
    **_RATIO,
)
IM1 = _Offer(
    "im1",
    "im:IM1",
    "Reconstruction error under the target's autoencoder over that under the source's",
    sites=("none",),
    citation="Van Looveren and Klaise 2021",
    bibtex=papers.VAN_LOOVEREN_2021,
    **_RATIO,
)
IM2 = _Offer(
    "im2",
    "im:IM2",
    "Disagreement between the target's autoencoder and that of all classes",
    sites=("none",),
    citation="Van Looveren and Klaise 2021",
    bibtex=papers.VAN_LOOVEREN_2021,
    **_RATIO,
)
COUT = _Offer(
    "cout",
    "cout:Cout",
    "How early the class flips as the most changed pixels are copied in",
    sites=("none",),
    better="higher",
    unit="area",
    bounds=(-1, 1),
    citation="Khorram and Fuxin 2022",
    bibtex=papers.KHORRAM_2022,
)
KID = _Offer(
    "kid",
    "kid:KID",
    "Kernel distance between the counterfactuals and real target images, as sets",
    sites=("none",),
    better="lower",
    unit="squared MMD",
    citation="Bińkowski et al. 2018",
    bibtex=papers.BINKOWSKI_2018,
)
