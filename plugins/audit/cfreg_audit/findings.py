"""What an audit found, aspect by aspect."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from cfreg_audit.asking import Interview, Tally
from cfreg_audit.editing import ASPECTS, MARKS, Editor
from cfreg_audit.looks import LOOKS
from cfreg_audit.shares import (
    CLEAR,
    NOTABLE,
    RELIES,
    SENSITIVE,
    UNSURE,
    UNTESTED,
    Change,
    Flips,
    change_between,
)

Row = dict[str, Any]
MEASURED, ALIKE, NOT_APPLICABLE, NOT_REACHED = (
    "measured",
    "classes alike",
    "does not apply",
    "not reached",
)
NO_MODEL, NONE_FOUND = "no model of regions", "none found"
VERDICTS = (RELIES, SENSITIVE, UNSURE, UNTESTED, CLEAR)
"""From the gravest."""


@dataclass(frozen=True)
class Result:
    """That of one edit on one model, for all its predictions or for those of one class."""

    flips: Flips | None
    images: int
    status: str
    by_class: Sequence[tuple[str, "Result"]] = ()
    """The class that is surely touched most comes first."""
    tally: Tally | None = None

    @property
    def worst_class(self) -> tuple[str, Flips] | None:
        """The class with the most predictions at stake, if that is surely a notable share of
        them.
        """
        touched = [
            (name, one.flips)
            for name, one in self.by_class
            if one.flips and one.flips.at_stake.low >= NOTABLE
        ]
        return min(touched, key=lambda pair: pair[1].net.low < NOTABLE, default=None)

    @property
    def verdict(self) -> str:
        """A shortcut for a rare class is lost in the share of all, so one class is enough."""
        verdicts = [self.flips.verdict if self.flips else UNTESTED]
        if worst := self.worst_class:
            verdicts.append(RELIES if worst[1].net.low >= NOTABLE else SENSITIVE)
        return min(verdicts, key=VERDICTS.index)

    @property
    def weight(self) -> tuple[int, float]:
        """Sorts the gravest results first."""
        flips = self.flips or (self.worst_class[1] if self.worst_class else None)
        share = flips and (flips.net if self.verdict == RELIES else flips.at_stake)
        return VERDICTS.index(self.verdict), -share.value if share else 0

    def columns(self) -> Row:
        flips = self.flips
        return {
            "flips": flips and flips.net.value,
            "low": flips and flips.net.low,
            "high": flips and flips.net.high,
            "images": self.images,
            "tested": len(flips.flipped) if flips else 0,
            "flipped": flips and int(flips.flipped.sum()),
            "control_flipped": flips and int(flips.control_flipped.sum()),
            "status": self.status,
            "verdict": self.verdict,
        }


def _result(tally: Tally, classes: Sequence[str]) -> Result:
    def of(label: int | None) -> tuple[Flips | None, int, str]:
        flips = tally.flips(label)
        return (
            flips,
            len(tally.rows(label)),
            NOT_REACHED if flips is None else ALIKE if tally.are_probes else MEASURED,
        )

    by_class = [(classes[label], Result(*of(label))) for label in tally.classes]
    by_class.sort(key=lambda pair: -pair[1].flips.at_stake.low if pair[1].flips else 1)
    return Result(*of(None), by_class, tally)


@dataclass(frozen=True, eq=False)
class Finding:
    name: str
    results: Sequence[Result]
    """One for each model. Of several kinds of mark, each model has that of its strongest."""
    change: Change | None = None
    separation: float | None = None

    @property
    def first(self) -> Result:
        return self.results[0]

    def row(self) -> Row:
        row = {"aspect": self.name, **self.first.columns(), "separation": self.separation}
        for second in self.results[1:]:
            row |= {f"against_{column}": value for column, value in second.columns().items()}
            parts = {
                "change": "value",
                "change_low": "low",
                "change_high": "high",
                "change_verdict": "verdict",
            }
            row |= {
                column: self.change and getattr(self.change, part) for column, part in parts.items()
            }
        return row

    def class_rows(self) -> list[Row]:
        return [
            {"aspect": self.name, "class": name, **result.columns()}
            for name, result in self.first.by_class
        ]


def _change(results: Sequence[Result]) -> Change | None:
    tallies = [result.tally for result in results if result.tally and result.flips]
    if len(tallies) < 2:
        return None
    rows = min((tally.rows() for tally in tallies), key=len)
    rows = rows[tallies[0].tested[rows] & tallies[1].tested[rows]]
    nets = [
        (one.flipped | one.control_flipped).int()
        if one.are_probes
        else one.flipped.int() - one.control_flipped.int()
        for one in tallies
    ]
    return (
        change_between(nets[0][rows], nets[1][rows], len(ASPECTS) * len(tallies[0].sample.sizes))
        if len(rows)
        else None
    )


def kinds_of_mark(interviews: Sequence[Interview], classes: Sequence[str]) -> list[Finding]:
    of_models = (
        [_result(tally, classes) for tally in one.tallies if tally.aspect == MARKS]
        for one in interviews
    )
    return [
        Finding(f"mark-{number}", results, _change(results))
        for number, results in enumerate(zip(*of_models, strict=True), 1)
    ]


def findings_of(
    editor: Editor, interviews: Sequence[Interview], classes: Sequence[str]
) -> Iterator[Finding]:
    for name in ASPECTS:
        why_not = NO_MODEL if editor.album.why_no_regions else NONE_FOUND
        untested = Result(
            None, 0, NOT_APPLICABLE if name in (look.name for look in LOOKS) else why_not
        )
        of_models = (
            [_result(tally, classes) for tally in one.tallies if tally.aspect == name]
            for one in interviews
        )
        results = [
            min(found, key=lambda result: result.weight, default=untested) for found in of_models
        ]
        separation = editor.differences[name].separation if name in editor.differences else None
        yield Finding(name, results, _change(results), separation)
