"""The scores. Each is 100 × the mean over factuals of its factors × (input + model + execution) / 3."""

from collections.abc import Mapping
from dataclasses import dataclass

from cfreg.scoring.way import Wording

_ROBUSTNESS_TERMS = {
    "validity": (
        "The share of counterfactuals that the classifier assigns to the target class. "
        "An invalid one counts as 0 in the score and in each of its parts."
    ),
    "input": (
        "How steady the counterfactual is when the input is slightly perturbed and explained again: 1 if it stays "
        "put, and 0 if it turns invalid or moves by as much as the change that it proposed."
    ),
    "model": "The share of changed classifiers, such as retrained ones, that assign the counterfactual to the target.",
    "execution": "The share of a counterfactual's imperfect copies, such as noisy ones, that keep the target class.",
    "steadiness": (
        "How well a counterfactual survives one perturbation, from 0 (lost) to 1 (unmoved). Input, model and "
        "execution are its means over the perturbations that the first note under the leaderboard names. "
        "Other perturbations do not count in the score."
    ),
}


@dataclass(frozen=True)
class Recipe:
    name: str
    """As a log records it."""
    factors: tuple[str, ...]
    """The roles of the metrics whose product is a factual's merit before any perturbation."""
    wording: Wording
    beside: Mapping[str, str]
    """The roles of metrics that its table shows and that are no part of it, each with the arrow toward better."""


STANDARD = Recipe(
    "standard",
    ("confirmed", "closeness"),
    Wording(
        heading="score",
        unit="points of score",
        digits=1,
        legend="The score is 100 × the mean over factuals of confirmed × closeness × (input + model + execution) / 3.",
        terms={
            "score": (
                "From 0 to 100: the mean over the images of 100 × confirmed × closeness × (input + model + execution) "
                "/ 3. It does not depend on which other methods ran. The bar shows it, and the brackets hold its 95% "
                "interval."
            ),
            "confirmed": (
                "The share of judges that also see the target class. A judge is a network that takes no part in "
                "validity, and it was taught to reject blends, overlays and speckle."
            ),
            "closeness": (
                "How little was changed: 1 is no change, and 0 is as far as a typical real image of the target class. "
                "An invalid counterfactual gets 0, however little it changed."
            ),
            **_ROBUSTNESS_TERMS,
        },
        scale=(
            "A real image of the target, picked at random, scores near 0, and so does a change that fools only the "
            "classifier. A method that goes half of the way to such an image, convinces other networks (the judges) "
            "and survives the perturbations scores 50. No method can reach 100, which would take no change at all."
        ),
    ),
    beside={"validity": "↑"},
)

CUE = Recipe(
    "cue",
    ("faithful",),
    Wording(
        heading="cue score",
        unit="points of cue score",
        digits=1,
        legend="The cue score is 100 × the mean over factuals of faithful × (input + model + execution) / 3.",
        terms={
            "cue score": (
                "From 0 to 100: the mean over the images of 100 × faithful × (input + model + execution) / 3. "
                "The bar shows it, and the brackets hold its 95% interval."
            ),
            "faithful": (
                "The share of the method's change that is the true one, which takes away the cue that the classifier "
                "reads: 1 if it changes that and nothing else, and 0 if it misses it or is invalid."
            ),
            "false-alarm": (
                "How far the method takes away the cues that the classifier does not read: 0 if it leaves them "
                "alone, and 1 if it removes them all. Only valid counterfactuals count."
            ),
            "standard score": (
                "The score of a run without cues. It asks for a near, steady picture of the target class, and "
                "cannot tell whether that picture is true of the classifier."
            ),
            **_ROBUSTNESS_TERMS,
        },
        scale=(
            "Taking away just the cue that the classifier reads scores near 100. Taking away all of K cues, which "
            "needs no classifier, scores 100 / K or somewhat more in the mean over the cues."
        ),
    ),
    beside={"validity": "↑", "false-alarm": "↓"},
)

RECIPES = {recipe.name: recipe for recipe in (STANDARD, CUE)}
