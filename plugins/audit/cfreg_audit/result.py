"""A finished audit, as sentences, rows and a page."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from torch import Tensor

from cfreg_audit import wording
from cfreg_audit.findings import Finding, Row
from cfreg_audit.groups import Groups
from cfreg_audit.kinds import Changes
from cfreg_audit.pictures import as_address


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.4f}"
    # A spreadsheet would run a class's name that begins like a formula.
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value


def _table(rows: Sequence[Row]) -> str | None:
    if not rows:
        return None
    text = io.StringIO()
    csv.writer(text).writerows([rows[0].keys(), *(map(_cell, row.values()) for row in rows)])
    return text.getvalue()


@dataclass(frozen=True)
class MarkKind:
    label: str
    """The class in which it recurs."""
    examples: Sequence[tuple[Tensor, Tensor]]
    """Test images, each beside a copy in which all but the mark is dimmed."""


@dataclass(frozen=True, repr=False)
class Audit:
    findings: Sequence[Finding]
    marks: Sequence[Finding]
    mark_kinds: Sequence[MarkKind]
    """Both have an entry for each kind of mark."""
    classes: Sequence[str]
    images: int
    accuracies: Sequence[float]
    """On those images: the model's, and then that of the model of `against`."""
    notes: Sequence[str]
    by_image: list[Row]
    """The rows of private-images.csv."""
    groups: Groups | None = None
    models: Sequence[str] = ()
    """The names of their files of weights, or else of their code, where those are known."""
    ignored: Sequence[str] | None = None
    """After a repair, what the second model was fitted to ignore."""
    changes: Changes | None = None
    path: Path | None = None
    """The folder that was written."""

    @property
    def reliance(self) -> list[Row]:
        """The rows of reliance.csv."""
        return [finding.row() for finding in self.findings]

    @property
    def by_class(self) -> list[Row]:
        """The rows of classes.csv."""
        return [row for finding in self.findings for row in finding.class_rows()]

    @property
    def by_mark(self) -> list[Row]:
        """The rows of marks.csv."""
        rows = [
            {"mark": one.name, "class": kind.label} | one.row()
            for one, kind in zip(self.marks, self.mark_kinds, strict=True)
        ]
        return [
            {name: value for name, value in row.items() if name not in ("aspect", "separation")}
            for row in rows
        ]

    @property
    def by_group(self) -> list[Row]:
        """The rows of groups.csv."""
        return self.groups.rows() if self.groups else []

    @property
    def comparison(self) -> str:
        return (
            wording.comparison(self.findings, self.accuracies, self.models)
            if len(self.accuracies) > 1
            else ""
        )

    @property
    def on_repair(self) -> str:
        if self.ignored is None:
            return ""
        findings = [*self.findings, *self.marks]
        return wording.on_repair(findings, self.ignored, self.accuracies, self.groups)

    def __repr__(self) -> str:
        verdict = f"{wording.headline(self.findings)} {wording.summary(self.findings, self.images)}"
        paragraphs = [self.on_repair or verdict, self.comparison]
        paragraphs.append(wording.on_groups(self.groups) if self.groups else "")
        return "\n\n".join(filter(None, paragraphs))

    def _page(self) -> str:
        loader = jinja2.PackageLoader("cfreg_audit", ".")
        templates = jinja2.Environment(
            loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
        )
        templates.filters |= {"address": as_address, "percent": "{:.0%}".format}
        return templates.get_template("page.html.jinja").render(audit=self, words=wording)

    def files(self) -> dict[str, str | None]:
        """None for one that this audit does not have."""
        return {
            "report.html": self._page(),
            "reliance.csv": _table(self.reliance),
            "classes.csv": _table(self.by_class),
            "marks.csv": _table(self.by_mark),
            "groups.csv": _table(self.by_group),
            "private-images.csv": _table(self.by_image),
        }
