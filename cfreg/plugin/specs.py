"""Light descriptions of plugins: what can be listed and planned without importing an
implementation.
"""

import re
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal, get_args

Site = Literal["none", "input", "model", "counterfactual"]
Counts = Literal["all", "valid", "valid-pairs"]
Origin = Literal["", "authors", "follows", "adapted", "own"]
Budget = Literal["smoke", "quick", "paper"]
Role = Literal[
    "other",
    "validity",
    "specificity",
    "proximity",
    "headline",
    "confirmed",
    "closeness",
    "steadiness",
    "faithful",
    "false-alarm",
    "screen",
]

LONGEST_NAME = 40
COMMANDS = (
    "list",
    "bench",
    "score",
    "report",
    "verify",
    "explain",
    "export",
    "freeze",
    "cache",
    "new",
    "check",
)
"""Those of the core."""
SITES: tuple[Site, ...] = get_args(Site)
BUDGETS: tuple[Budget, ...] = get_args(Budget)
SCORE_ROLES: tuple[Role, ...] = ("confirmed", "closeness", "steadiness")


def check_name(name: str) -> None:
    # Names become file names, CSV cells and the part of `--set` before the dot.
    if (
        not re.fullmatch(r"[a-z][a-z0-9_-]*", name)
        or len(name) > LONGEST_NAME
        or name in ("all", "none", "cnn")
    ):
        raise ValueError(
            f"{name!r} cannot be a name: use up to {LONGEST_NAME} lower-case letters, digits, '-' "
            "and '_', starting with a letter ('all', 'none' and 'cnn' are taken)"
        )


def _check_choice(field: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise ValueError(
            f"{field} is {value!r}, but must be one of {', '.join(map(repr, choices))}"
        )


@dataclass(frozen=True)
class Spec:
    kind: ClassVar[str]
    namespace: ClassVar[str] = "plugin"
    """Names differ within a namespace. Kinds whose settings may meet in one run share the first."""

    name: str
    implementation: str | type
    """`module:Class`, imported on first use. A spec passed straight to `bench` may hold the
    class.
    """
    _: KW_ONLY
    summary: str = ""
    citation: str = ""
    """Short, as in `Joshi et al. 2019`."""
    bibtex: str = ""
    """Whole BibTeX entries for a run's .bib file. Without them, one is made from `citation`."""
    aliases: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name.lower())
        for name in (self.name, *self.aliases):
            check_name(name)
        if not isinstance(self.implementation, type) and str(self.implementation).count(":") != 1:
            raise ValueError(
                f"the implementation of {self.name!r} must be a string like 'module:Class'"
            )


@dataclass(frozen=True, kw_only=True)
class ExplainerSpec(Spec):
    """An explainer, and its family in the taxonomy."""

    kind = "explainer"

    family: str = "other"
    origin: Origin = ""
    """Whether it is the `authors`' code, `follows` their method, is `adapted` from it, or is its
    publisher's `own`.
    """
    departure: str = ""
    """For an adapted method, the defining step in which it departs from its paper."""
    paper_url: str = ""
    code_url: str = ""
    """Where the code that runs is published."""
    needs_cues: bool = False
    """Whether it applies only to a run with cues."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_choice("origin", self.origin, get_args(Origin))


@dataclass(frozen=True, kw_only=True)
class PriorSpec(Spec):
    """A model of the data that other plugins use. It has no row of its own."""

    kind = "prior"


@dataclass(frozen=True, kw_only=True)
class PerturbationSpec(Spec):
    """A perturbation. With `headline`, it is preferred for its site's column of the headline
    table.
    """

    kind = "perturbation"

    site: Site
    headline: bool = False
    scored: int = 0
    """0 keeps it out of the score. Otherwise its place in line: a site is scored by the lowest that
    can run.
    """
    stronger: Literal["higher", "lower"] = "higher"
    """Which levels change more."""
    adaptive: bool = False
    """Whether it queries the explainer under test, which it finds in `self.used["explainer"]`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_choice("site", self.site, SITES[1:])
        _check_choice("stronger", self.stronger, ("higher", "lower"))
        if self.adaptive and self.site != "input":
            raise ValueError(f"{self.name!r} is adaptive, so its site must be 'input'")
        if not isinstance(self.scored, int) or self.scored < 0:
            raise ValueError(f"scored is {self.scored!r}, but must be 0, or a place in line from 1")


@dataclass(frozen=True, kw_only=True)
class MetricSpec(Spec):
    """A metric. `counts` is its failure policy, which the core applies; `bounds` limit its
    intervals.
    """

    kind = "metric"

    sites: tuple[Site, ...]
    better: Literal["lower", "higher"]
    unit: str = ""
    counts: Counts = "valid-pairs"
    bounds: tuple[float | None, float | None] = (None, None)
    role: Role = "other"
    needs_cues: bool = False
    """Whether it applies only to a run with cues."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.sites, str) or not self.sites:
            raise ValueError(f"the sites of {self.name!r} must be a tuple such as ('none',)")
        for site in self.sites:
            _check_choice("site", site, SITES)
        _check_choice("better", self.better, ("lower", "higher"))
        _check_choice("counts", self.counts, get_args(Counts))
        _check_choice("role", self.role, get_args(Role))


@dataclass(frozen=True, kw_only=True)
class DatasetSpec(Spec):
    """A data set that `--data` can name."""

    kind = namespace = "dataset"

    public: bool = False
    """Whether anyone can get its images, so that a file for others may hold some."""


@dataclass(frozen=True, kw_only=True)
class CueSpec(Spec):
    """A mark that is planted in images, so that it is known what a classifier looks at."""

    kind = namespace = "cue"


@dataclass(frozen=True, kw_only=True)
class SuiteSpec(Spec):
    """A frozen benchmark. Its `implementation` is `package:folder`, the folder that `cfreg freeze`
    wrote.
    """

    kind = "suite"

    checksum: str
    """As `cfreg freeze` printed it. A suite that has changed since is refused."""
    caveat: str = ""
    """What a reader must know beside its scores. Every board shows it."""


@dataclass(frozen=True, kw_only=True)
class CommandSpec(Spec):
    """A subcommand of `cfreg`. Its `implementation` is `module:name` of a `click.Command`."""

    kind = namespace = "command"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.name in COMMANDS:
            raise ValueError(
                f"{self.name!r} is a command of the core, so a plugin's command needs another name"
            )


@dataclass(frozen=True, kw_only=True)
class PresetSpec(Spec):
    """A value for `--preset`. Its `implementation` is `module:NAME` of a dict of settings."""

    kind = namespace = "preset"

    budget: Budget = "quick"
    """The core's preset on which it builds, in the core and in every plugin."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_choice("budget", self.budget, BUDGETS)
        if self.name in (*BUDGETS, "check"):
            raise ValueError(
                f"{self.name!r} is a budget of the core, so a preset needs another name"
            )
