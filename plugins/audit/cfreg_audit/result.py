"""A finished audit, as sentences, rows and a page."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from cfreg_audit import wording
from cfreg_audit.findings import Finding, Row
from cfreg_audit.kinds import Changes
from cfreg_audit.pictures import as_address


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.4f}"
    # A spreadsheet would run a class's name that begins like a formula.
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value


def _table(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([rows[0].keys(), *(map(_cell, row.values()) for row in rows)])
    return text.getvalue()


@dataclass(frozen=True, repr=False)
class Audit:
    findings: Sequence[Finding]
    classes: Sequence[str]
    images: int
    accuracies: Sequence[float]
    """On those images: the model's, and then that of the model of `against`."""
    models: Sequence[str]
    """The names of their files of weights, or else of their code, where those are known."""
    notes: Sequence[str]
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
    def comparison(self) -> str:
        return wording.comparison(self.findings, self.accuracies, self.models) if len(self.accuracies) > 1 else ""

    def __repr__(self) -> str:
        paragraph = f"{wording.headline(self.findings)} {wording.summary(self.findings)}"
        return f"{paragraph}\n\n{self.comparison}".strip()

    def _page(self) -> str:
        loader = jinja2.PackageLoader("cfreg_audit", ".")
        templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
        templates.filters |= {"address": as_address, "percent": "{:.0%}".format}
        return templates.get_template("page.html.jinja").render(audit=self, words=wording)

    def files(self) -> dict[str, str]:
        return {
            "report.html": self._page(),
            "reliance.csv": _table(self.reliance),
            "classes.csv": _table(self.by_class),
        }
