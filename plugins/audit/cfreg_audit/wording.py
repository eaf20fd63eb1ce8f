"""The findings in sentences that need no manual."""

from collections.abc import Sequence

from cfreg_audit.aspects import BORDER
from cfreg_audit.findings import NOT_REACHED, Finding, Reliance
from cfreg_audit.shares import NOTABLE


def noun(name: str) -> str:
    return "the border" if name == BORDER else name


def title(name: str) -> str:
    return "Border and corners" if name == BORDER else name.capitalize()


def listed(parts: Sequence[str], word: str = "and") -> str:
    return f" {word} ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def _nouns(findings: Sequence[Finding], word: str = "and") -> str:
    return listed([noun(finding.name) for finding in findings], word)


def _value(reliance: Reliance | None) -> float:
    return reliance.share.value if reliance and reliance.share else -1


def by_weight(findings: Sequence[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: -_value(finding.first))


def _flips(finding: Finding) -> str:
    share, tested = finding.first.share, finding.first.tested
    assert share
    what = (
        "predictions" if tested >= 0.9 * finding.first.images else f"{tested} predictions on which it could be tested"
    )
    return f"{noun(finding.name).capitalize()} alone flips {share.value:.0%} of the {what} ({share.interval})."


def headline(findings: Sequence[Finding]) -> str:
    first = by_weight(findings)[0]
    notable = [finding for finding in by_weight(findings) if finding.first.is_notable]
    if notable:
        return _flips(notable[0])
    if first.first.share is None:
        return "No aspect could be tested."
    return f"No clear reliance was found. {_flips(first)[:-1]}, and no aspect flips more."


def _touched_most(findings: Sequence[Finding]) -> str:
    """Among many classes, a shortcut for one of them is lost in the share of all."""
    cases = [
        (reliance.share.low, f"{noun(finding.name)} flips {reliance.share} of the predictions of “{name}”")
        for finding in findings
        for name, reliance in finding.by_class[:1]
        if reliance.share and reliance.share.low > 2 * NOTABLE
    ]
    return f"Of single classes, {max(cases)[1]}." if cases else ""


def summary(findings: Sequence[Finding]) -> str:
    """What follows the headline."""
    notable = [finding for finding in by_weight(findings) if finding.first.is_notable]
    sentences = []
    if notable:
        sentences.append(
            f"So the model relies on {noun(notable[0].name)}: it changes its answer that often when "
            f"{notable[0].edit}, and nothing else changes."
        )
    if others := [f"{noun(finding.name)} ({_value(finding.first):.0%})" for finding in notable[1:]]:
        sentences.append(f"It also relies on {listed(others)}.")
    if rest := [finding for finding in findings if finding.first.share and not finding.first.is_notable]:
        most = max(finding.first.share.high for finding in rest if finding.first.share)
        sentences.append(f"It shows no clear reliance on {_nouns(rest, 'or')} (no interval passes {most:.0%}).")
    if max(len(finding.by_class) for finding in findings) > 2:
        sentences.append(_touched_most(findings))
    if missed := [finding for finding in findings if finding.first.status == NOT_REACHED]:
        sentences.append(f"{_nouns(missed).capitalize()} could not be tested on these images.")
    sentences.append("Only a person who knows the task can say whether the model is wrong to rely on something.")
    return " ".join(filter(None, sentences))


def model(models: Sequence[str], place: int) -> str:
    """Of the two that are compared."""
    return f"{('first', 'second')[place]} model" + (f" ({models[place]})" if models[place] else "")


def comparison(findings: Sequence[Finding], accuracies: Sequence[float], models: Sequence[str]) -> str:
    def with_verdict(*verdicts: str) -> list[Finding]:
        return [finding for finding in by_weight(findings) if finding.change and finding.change.verdict in verdicts]

    less, more = with_verdict("less"), with_verdict("more")
    sentences = [f"The {model(models, 1)} was compared with the {model(models, 0)}."] if any(models) else []
    sentences += [
        f"The second model relies {finding.change.verdict} on {noun(finding.name)}, which flips "
        f"{_value(finding.second):.0%} of its predictions, against {_value(finding.first):.0%} of the first's."
        for finding in less + more
        if finding.change
    ]
    if less and more:
        sentences.append("Which model is better depends on which of these reliances is wrong.")
    elif less or more:
        which = "second" if less else "first"
        sentences.append(f"If it is wrong to rely on {_nouns(less + more)}, the {which} model is the better one.")
    else:
        sentences.append("No clear change was found in what the two models rely on, so neither is better in that.")
    if slight := with_verdict("slightly less", "slightly more"):
        sentences.append(f"They differ slightly in {_nouns(slight)}, as a model can if it is merely trained again.")
    if kept := [one for one in findings if one.second and one.second.is_notable and one not in more]:
        shares = [f"{noun(finding.name)} ({_value(finding.second):.0%})" for finding in kept]
        sentences.append(f"The second relies on {listed(shares)}.")
    if missed := [one for one in findings if one.first.flips and not one.change]:
        sentences.append(f"They could not be compared in {_nouns(missed)}.")
    sentences.append(
        f"The first is right on {accuracies[0]:.1%} of these images, and the second on {accuracies[1]:.1%}."
    )
    return " ".join(sentences)
