"""Tells the user what was found out about the classifier, and stops a run in which it cannot be right."""

from cfreg.engine.display import Display
from cfreg.errors import UsageError
from cfreg.planning.trials import Trial
from cfreg.settings.config import Config
from cfreg.settings.run import RunSettings
from cfreg.steps.facts import ClassifierFacts


def _require_accuracy(found: ClassifierFacts, settings: RunSettings) -> None:
    chance = 1 / max(2, found.outputs)
    least = chance + (1 - chance) / 5 if settings.min_accuracy is None else settings.min_accuracy
    if found.balanced_accuracy < least:
        raise UsageError(
            f"the classifier's balanced accuracy is {found.balanced_accuracy:.1%}, and chance is {chance:.1%}. "
            "Likely causes: it was trained on standardised inputs (--normalize), with another order of classes "
            f"(--classes) or at another size (--size); or --weights is {'wrong' if settings.weights else 'missing'}. "
            f"To go on all the same, lower --min-accuracy. {found.advice}".strip()
        )


def _require_best_reading(found: ClassifierFacts, config: Config, display: Display) -> None:
    """It is only noted where the user has stated the preprocessing, or has said that any accuracy will do."""
    if not found.advice:
        return
    is_stated = "normalize" in config.asked if found.advises_preprocessing else config.run.min_accuracy == 0
    if is_stated or config.run.suite:
        display.say(f"note: the classifier may expect other input or other classes than were stated. {found.advice}")
    elif found.advises_preprocessing:
        raise UsageError(
            f"the classifier seems to expect other input. {found.advice}. Give --normalize what it was trained on, "
            "which is `none` for pixels in [0, 1]"
        )
    else:
        raise UsageError(f"the classifier seems to be misread; --min-accuracy 0 goes on all the same. {found.advice}")


def show_classifier(trial: Trial, config: Config, display: Display) -> None:
    found, settings = trial.classifier, config.run
    if found is None or (trial.repeat and not found.built_in):
        return
    accuracy = (
        f"test accuracy {found.accuracy:.2%} on {found.tested_on:,} images (balanced {found.balanced_accuracy:.2%})"
    )
    if found.built_in:
        display.say(f"{trial.name if settings.repeats > 1 else trial.goal.name} classifier: {accuracy}")
        return
    normalize = found.wrapping["normalize"]
    chosen = f", of which number {found.wrapping['label']} counts" if "label" in found.wrapping else ""
    display.say(
        f"classifier: outputs are {found.wrapping['outputs']}{chosen}; "
        f"normalisation: {f'mean {normalize[0]}, std {normalize[1]}' if normalize else 'none (pixels in [0, 1])'}; "
        f"{'has a' if found.has_gradient else 'has no'} gradient; {accuracy}"
    )
    _require_accuracy(found, settings)
    _require_best_reading(found, config, display)
