"""Perturbations. Each has its own entry point, so that one can break without the others."""

from typing import Any

import cfreg
from cfreg_perturbations import papers


class _Offer:
    def __init__(self, name: str, implementation: str, summary: str, **details: Any) -> None:
        self.spec = cfreg.PerturbationSpec(
            name, f"cfreg_perturbations.{implementation}", summary=summary, **details
        )

    @cfreg.hookimpl
    def cfreg_perturbations(self) -> list[cfreg.PerturbationSpec]:
        return [self.spec]


GAUSSIAN = _Offer(
    "gaussian",
    "noise:Gaussian",
    "Gaussian noise on the input; levels are standard deviations",
    site="input",
    headline=True,
    scored=1,
)
BALL = _Offer(
    "ball",
    "noise:Ball",
    "Uniform draws from an L2 ball of radius level·√(values per image)",
    site="input",
    citation="Alvarez-Melis and Jaakkola 2018",
    bibtex=papers.ALVAREZ_MELIS_2018,
)
MASKING = _Offer(
    "masking",
    "masking:Masking",
    "Pixels set to 0; levels are shares of the pixels",
    site="input",
    citation="Artelt et al. 2021",
    bibtex=papers.ARTELT_2021,
)
AFFINE = _Offer(
    "affine",
    "affine:Affine",
    "A small shift and rotation; levels are the most pixels of shift",
    site="input",
)
GRADIENT = _Offer(
    "gradient",
    "gradient:Gradient",
    "A step of ball's radius along the classifier's gradient toward the target",
    site="input",
    scored=1,
)
WORST_CASE = _Offer(
    "worst-case",
    "worst_case:WorstCase",
    "The point within ball's radius that is found to move the counterfactual most",
    site="input",
    adaptive=True,
)
RETRAIN = _Offer(
    "retrain",
    "retraining:Retrain",
    "The classifier trained again from a new seed",
    site="model",
    citation="Black et al. 2022",
    bibtex=papers.BLACK_2022,
    headline=True,
    scored=1,
)
SUBSAMPLE = _Offer(
    "subsample",
    "retraining:Subsample",
    "The classifier trained again; levels are shares of the data dropped",
    site="model",
)
WEIGHT_NOISE = _Offer(
    "weight-noise",
    "weights:WeightNoise",
    "Noise on the weights, by default as much as costs a point or two of accuracy",
    site="model",
    scored=3,
)
CHECKPOINTS = _Offer(
    "checkpoints",
    "weights:Checkpoints",
    "Other weight files, supplied by the user",
    site="model",
    scored=2,
)
EXECUTION_NOISE = _Offer(
    "execution-noise",
    "noise:ExecutionNoise",
    "Gaussian noise on the counterfactual; levels are standard deviations",
    site="counterfactual",
    citation="Pawelczyk et al. 2023",
    bibtex=papers.PAWELCZYK_2023,
    headline=True,
    scored=1,
)
JPEG = _Offer(
    "jpeg",
    "jpeg:Jpeg",
    "The counterfactual saved as a JPEG; levels are qualities",
    site="counterfactual",
    scored=1,
    stronger="lower",
)
