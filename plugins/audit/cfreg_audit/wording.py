"""The findings in sentences that need no manual."""

from collections.abc import Iterator, Sequence

from cfreg_audit.editing import BACKGROUND, BORDER, MARKS, SUBJECT
from cfreg_audit.findings import NO_MODEL, NONE_FOUND, NOT_APPLICABLE, NOT_REACHED, Finding, Result
from cfreg_audit.groups import Cell, Groups
from cfreg_audit.shares import CLEAR, NOTABLE, RELIES, SENSITIVE, UNSURE, Flips

EXPLAINED = 0.5
"""The model is said to be understood only if what it reads flips this share of its predictions."""
WHY_UNTESTED = {
    NOT_APPLICABLE: "the images are grey",
    NOT_REACHED: "its edit changed no image enough",
    NO_MODEL: "the model that finds subjects and marks was not available",
    NONE_FOUND: "none was found in these images",
}


def noun(name: str) -> str:
    return f"the {name}" if name in (BORDER, BACKGROUND, SUBJECT) else name


def title(name: str) -> str:
    return "Border and corners" if name == BORDER else name.capitalize().replace("-", " ")


def edit(name: str) -> str:
    """What is done to an image, as the subject of a sentence."""
    return (
        "erasing or adding one kind of mark"
        if name.startswith("mark")
        else f"the {name} of an image of another class"
    )


def listed(parts: Sequence[str], word: str = "and") -> str:
    return f" {word} ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def _nouns(findings: Sequence[Finding], word: str = "and") -> str:
    return listed([noun(finding.name) for finding in findings], word)


def by_weight(findings: Sequence[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: finding.first.weight)


def _with_verdict(findings: Sequence[Finding], verdict: str) -> list[Finding]:
    """The subject is left out, for it is what a model should read."""
    return [
        one for one in by_weight(findings) if one.first.verdict == verdict and one.name != SUBJECT
    ]


def _untested(findings: Sequence[Finding]) -> list[Finding]:
    """Without what these images do not have: colour if they are grey, and marks if none recur."""
    lacking = [
        one for one in findings if one.first.flips is None and one.first.status != NOT_APPLICABLE
    ]
    return [one for one in lacking if (one.name, one.first.status) != (MARKS, NONE_FOUND)]


def _telling(result: Result) -> tuple[Flips, str]:
    """The flips on which a verdict rests, and whose predictions they are."""
    if result.worst_class and not (result.flips and result.flips.verdict == result.verdict):
        return result.worst_class[1], f"the predictions of “{result.worst_class[0]}”"
    assert result.flips
    tested = len(result.flips.flipped)
    return (
        result.flips,
        "the predictions"
        if tested >= 0.9 * result.images
        else f"the {tested} predictions that it was tried on",
    )


def _evidence(finding: Finding) -> str:
    flips, predictions = _telling(finding.first)
    control = f"against {flips.control_share:.0%} for a control edit"
    return f"{edit(finding.name)} flips {flips.gross.value:.0%} of {predictions}, {control}"


def _briefly(finding: Finding) -> str:
    flips, predictions = _telling(finding.first)
    share = flips.net if finding.first.verdict == RELIES else flips.at_stake
    return (
        f"{noun(finding.name)} "
        f"({share.value:.0%}{f' of {predictions}' if '“' in predictions else ''})"
    )


def headline(findings: Sequence[Finding]) -> str:
    """One sentence, which must stay true when it is quoted alone."""
    subject = next(finding for finding in findings if finding.name == SUBJECT)
    if relied := _with_verdict(findings, RELIES):
        return f"The model relies on {noun(relied[0].name)}: {_evidence(relied[0])}."
    sensitive, flips = _with_verdict(findings, SENSITIVE), subject.first.flips
    if subject.first.verdict != RELIES or not flips or flips.net.value < EXPLAINED:
        if subject.first.verdict == RELIES:
            return f"The audit could explain only a part of this model: {_evidence(subject)}."
        if sensitive:
            return (
                "The audit could not explain this model, which is sensitive to "
                f"{_nouns(sensitive)}."
            )
        return (
            "The audit could not explain this model: nothing that was tested surely changes its "
            "answers."
        )
    doubts = [f"it is sensitive to {_nouns(sensitive)}"] if sensitive else []
    if open_questions := [*_with_verdict(findings, UNSURE), *_untested(findings)]:
        doubts.append(f"the audit has no sure answer on {_nouns(open_questions)}")
    if doubts:
        return f"The model reads the subject, but is not cleared: {', and '.join(doubts)}."
    return f"The model reads the subject, and nothing else that was tested: {_evidence(subject)}."


def _summary(findings: Sequence[Finding], images: int) -> Iterator[str]:
    relied, subject = (
        _with_verdict(findings, RELIES),
        next(one for one in findings if one.name == SUBJECT),
    )
    for top in relied[:1]:
        flips, predictions = _telling(top.first)
        net = flips.net
        yield (
            f"That is {100 * net.value:.0f} points more (95% interval {100 * net.low:.0f} to "
            f"{100 * net.high:.0f})."
        )
        if (worst := top.first.worst_class) and "“" not in predictions:
            yield f"It touches “{worst[0]}” most, with {worst[1].at_stake} of its predictions."
    if relied[1:]:
        yield f"It also relies on {listed([*map(_briefly, relied[1:])])}."
    if subject.first.verdict == RELIES:
        yield (
            f"The subject flips {_briefly(subject).partition('(')[2][:-1]}, once the control is "
            "taken off."
        )
    elif subject.first.flips:
        yield f"It was not seen to read the subject, which flips {subject.first.flips.net}."
    if sensitive := _with_verdict(findings, SENSITIVE):
        yield (
            f"It is sensitive to {listed([*map(_briefly, sensitive)])}, even where a change leads "
            "to no other class."
        )
    if clear := _with_verdict(findings, CLEAR):
        most = max(one.first.flips.at_stake.high for one in clear if one.first.flips)
        yield f"It does not rely on {_nouns(clear, 'or')} (at most {most:.0%})."
    if unsure := _with_verdict(findings, UNSURE):
        yield f"These images are too few to rule out {_nouns(unsure, 'or')}."
    for status, why in WHY_UNTESTED.items():
        if missed := [
            one for one in findings if one.first.status == status and status != NOT_APPLICABLE
        ]:
            yield f"It was not tested for {_nouns(missed, 'or')}, because {why}."
    yield (
        f"This rests on {images} test images, changed in one aspect at a time. It may not hold "
        "for other images."
    )
    yield (
        "Only a person who knows the task can say whether the model is wrong to rely on something."
    )


def summary(findings: Sequence[Finding], images: int) -> str:
    """What follows the headline."""
    return " ".join(_summary(findings, images))


def cell(one: Cell) -> str:
    return f"“{one.label}” in “{one.group}”"


def on_groups(groups: Groups) -> str:
    worst = groups.worst(0)
    sentences = [
        f"The column “{groups.column}” alone gives the label of {groups.guessed:.0%} of the "
        f"training images, against {groups.guessed_blindly:.0%} without it.",
        f"The model does worst on {cell(worst)}, with {worst.accuracies[0]:.0%} of {worst.images} "
        "images right.",
    ]
    if missing := groups.missing:
        names = [*map(cell, missing[:5]), *([f"{len(missing) - 5} more"] if missing[5:] else [])]
        sentences.append(
            f"No test image shows {listed(names, 'or')}, so nobody knows how it does there."
        )
    if len(worst.accuracies) > 1:
        second = groups.worst(1)
        sentences.append(
            f"The second model does worst on {cell(second)}, with {second.accuracies[1]:.0%} of "
            f"{second.images} images."
        )
    return " ".join(sentences)


def model(models: Sequence[str], place: int) -> str:
    """Of the two that are compared."""
    return f"{('first', 'second')[place]} model" + (f" ({models[place]})" if models[place] else "")


def _share(result: Result) -> float:
    return (
        (result.flips.gross if result.flips.are_probes else result.flips.net).value
        if result.flips
        else 0
    )


def comparison(
    findings: Sequence[Finding], accuracies: Sequence[float], models: Sequence[str]
) -> str:
    def changed(*verdicts: str) -> list[Finding]:
        return [one for one in by_weight(findings) if one.change and one.change.verdict in verdicts]

    sentences = (
        [f"The {model(models, 1)} was compared with the {model(models, 0)}."] if any(models) else []
    )
    sentences += [
        f"The second model relies {one.change.verdict} on {noun(one.name)}, which flips "
        f"{_share(one.results[1]):.0%} of its predictions, against {_share(one.first):.0%} of the "
        "first's, once the control is taken off."
        for one in changed("less") + changed("more")
        if one.change
    ]
    less, more = (
        [one for one in changed(verdict) if one.name != SUBJECT] for verdict in ("less", "more")
    )
    if less and more:
        sentences.append("Which model is better depends on which of these reliances is wrong.")
    elif less or more:
        sentences.append(
            f"If it is wrong to rely on {_nouns(less + more)}, the "
            f"{'second' if less else 'first'} model is better."
        )
    elif not changed("less", "more"):
        sentences.append(
            "No clear change was found in what the two models rely on, so neither is better in "
            "that."
        )
    if slight := changed("slightly less", "slightly more"):
        sentences.append(
            f"They differ slightly in {_nouns(slight)}, as a model can if it is merely trained "
            "again."
        )
    if missed := [one for one in findings if one.first.flips and not one.change]:
        sentences.append(f"They could not be compared in {_nouns(missed)}.")
    of_second = headline([Finding(one.name, one.results[1:]) for one in findings])
    sentences.append(f"The verdict on the second alone is: {of_second}")
    sentences.append(
        f"The first is right on {accuracies[0]:.1%} of these images, and the second on "
        f"{accuracies[1]:.1%}."
    )
    return " ".join(sentences)


def _after_repair(finding: Finding) -> str:
    """What is known of one thing that the second model was fitted to ignore."""
    name, (before, after) = noun(finding.name), finding.results
    if after.flips is None:
        why = WHY_UNTESTED[after.status]
        return f"It could not be tested whether the repaired model ignores {name}, because {why}."
    flips, predictions = _telling(after)
    outcome = {
        CLEAR: "no longer follows",
        RELIES: "still follows",
        SENSITIVE: "is still sensitive to",
        UNSURE: "may still follow",
    }[after.verdict]
    earlier = f", against {before.flips.at_stake.value:.0%} before" if before.flips else ""
    return (
        f"The repaired model {outcome} the edit of {name}, which flips {flips.at_stake} of "
        f"{predictions}{earlier if flips is after.flips else ''}."
    )


def on_repair(
    findings: Sequence[Finding],
    ignored: Sequence[str],
    accuracies: Sequence[float],
    groups: Groups | None,
) -> str:
    """The first paragraph after a repair. It claims only what was tested."""
    sentences = [_after_repair(one) for one in findings if one.name in ignored]
    # Only if the groups go with the labels do their rare combinations lack the shortcut.
    if groups and not groups.missing and groups.guessed >= groups.guessed_blindly + NOTABLE:
        worst = groups.worst(1)
        sentences.append(
            f"It does worst on {cell(worst)}, with {worst.accuracies[1]:.0%} of {worst.images} "
            f"images right, against {worst.accuracies[0]:.0%} before."
        )
        if worst.accuracies[1] < EXPLAINED:
            sentences.append("So it is still wrong there, and the repair is not enough.")
    else:
        advice = (
            "Name the source of each image in a column of your table, and give that to --groups."
        )
        if groups and groups.missing:
            advice = f"None shows {cell(groups.missing[0])}."
        sentences.append(
            "Nobody yet knows whether it is right for the right reasons, for a shortcut can also "
            "show where no edit reaches. Real test images would tell in which the shortcut and the "
            "label part ways, such as each class photographed as another class usually is. "
            f"{advice}"
        )
    sentences.append(
        f"It is right on {accuracies[1]:.1%} of the test images, "
        f"against {accuracies[0]:.1%} before."
    )
    grown = [
        one
        for one in findings
        if one.name != SUBJECT and one.change and one.change.verdict.endswith("more")
    ]
    sentences.append(
        f"It now follows {_nouns(grown)} more." if grown else "No other reliance surely grew."
    )
    return " ".join(sentences)


def next_steps(findings: Sequence[Finding], groups: Groups | None) -> Iterator[str]:
    relied = _with_verdict(findings, RELIES)
    if any(one.name == MARKS for one in relied):
        yield (
            "Decide for each kind of mark above whether it is a true sign, as a spot is, or not, "
            "as a ruler is."
        )
    if relied:
        yield (
            f"If it is wrong to rely on {_nouns(relied, 'or')}, take that out with cfreg repair. "
            "Or train on images in which it no longer goes with the class, and audit again on "
            "these test images, with the new weights as --against."
        )
    if sensitive := _with_verdict(findings, SENSITIVE):
        yield (
            f"If new images may differ in {_nouns(sensitive, 'or')}, vary that at random during "
            "training."
        )
    if unsure := _with_verdict(findings, UNSURE):
        yield f"Audit again with more test images, to settle {_nouns(unsure)}."
    if any(one.name == BACKGROUND and one.first.flips is None for one in findings):
        yield (
            "If the images have a subject, give its masks with --masks, so that it and the "
            "background are tested."
        )
    if groups is None:
        yield (
            "If the images come from several sources, such as hospitals, name that column of your "
            "table with --groups. A source can show even within the subject."
        )
    elif groups.missing:
        yield (
            f"Collect test images of {cell(groups.missing[0])}, and of the other combinations "
            "that have none."
        )
    else:
        yield (
            f"Look at the mistakes on {cell(groups.worst(0))}. The file private-images.csv lists "
            "them."
        )
