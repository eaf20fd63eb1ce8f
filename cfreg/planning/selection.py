"""Which plugins a run uses, and under which names."""

import re
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from cfreg.engine.job import Outcome
from cfreg.errors import UsageError
from cfreg.files import user_path
from cfreg.hashing import digest
from cfreg.planning.imported import spec_of_import
from cfreg.plugin.given import Given
from cfreg.plugin.registry import HOW_TO_GET_PLUGINS, QUALIFIER, SELECTED_KINDS, Offer, Registry
from cfreg.plugin.secrets import MASK, masked_names
from cfreg.plugin.settings import STAGES
from cfreg.plugin.specs import LONGEST_NAME, ExplainerSpec, MetricSpec, PerturbationSpec, Site, Spec, check_name
from cfreg.settings.config import Config
from cfreg.settings.run import grids
from cfreg.steps.actions import Live, Used
from cfreg.steps.facts import PluginFacts


@dataclass(frozen=True)
class Chosen:
    """A plugin in a run. An explainer may be there several times, as rows of different names."""

    name: str
    offer: Offer
    code: str = ""
    """A digest of its code."""
    settings_from: tuple[str, ...] = ()
    """The names whose settings apply to it. Later ones win."""
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """Settings that win over those: a sweep's value, or what the plugin that uses it asks for."""
    handed_by: tuple[Given, str] | None = None
    """That plugin and the role, if a secret is among what it asks for."""
    swept: Mapping[str, str] = field(default_factory=dict)
    """Each `row.setting` that is swept, and this row's value."""
    imported: Path | None = None
    problem: Outcome | None = None
    """The outcome of all its steps, if it can have none."""

    # What is known once it has been described.
    given: Given | None = None
    facts: PluginFacts = field(default_factory=PluginFacts)
    files: tuple[str, ...] = ()
    """Digests of the files that its settings name."""
    uses: Mapping[str, "Chosen"] = field(default_factory=dict)

    @property
    def sweep(self) -> tuple[str, str] | None:
        """The first of `swept`. A log holds it apart from the others."""
        return next(iter(self.swept.items()), None)

    @property
    def also_swept(self) -> dict[str, str]:
        return dict(list(self.swept.items())[1:])

    @property
    def spec(self) -> Spec:
        return self.offer.spec

    @property
    def as_metric(self) -> MetricSpec:
        assert isinstance(self.spec, MetricSpec)
        return self.spec

    @property
    def is_reference(self) -> bool:
        """Whether it may know the true changes of a run with cues. No row that can have a rank does."""
        return isinstance(self.spec, ExplainerSpec) and self.spec.needs_cues and self.spec.family == "control"

    @property
    def adaptive(self) -> bool:
        return isinstance(self.spec, PerturbationSpec) and self.spec.adaptive

    @property
    def site(self) -> Site:
        """Of a perturbation."""
        assert isinstance(self.spec, PerturbationSpec)
        return self.spec.site

    def with_all_used(self) -> Iterator["Chosen"]:
        yield self
        for used in self.uses.values():
            yield from used.with_all_used()

    @property
    def secret_settings(self) -> list[str]:
        return [name for values in self.facts.settings.values() for name in masked_names(values)]

    @property
    def all_code(self) -> str:
        """With the secrets, which no action holds: a setting that only has the name of one may change a result."""
        plugins = list(self.with_all_used())
        secrets = [one.given.fingerprint(one.secret_settings) for one in plugins if one.given and one.secret_settings]
        return digest([plugin.code for plugin in plugins], secrets)

    def live(self, user_code: Mapping[str, Any] = {}) -> Live:
        uses = {role: used.live() for role, used in self.uses.items()}
        return Live(plugin=self.offer, code=self.code, uses=uses, user_code=user_code, given=self.given)

    def configuration(self, last_stage: str = "settings") -> dict[str, Any]:
        """Its part of an action's parameters. What a step cannot read stays out of its cache key."""
        stages = STAGES[: STAGES.index(last_stage) + 1]
        return {
            "settings": {stage: self.facts.settings[stage] for stage in stages},
            "files": self.files,
            "uses": {role: Used(plugin=used.offer.name, **used.configuration()) for role, used in self.uses.items()},
        }


def installed(offer: Offer, row: str = "") -> Chosen:
    name = row or offer.name
    if offer.problem:
        return Chosen(name, offer, problem=Outcome("failed", reason=offer.problem, culprit=name))
    has_no_name = offer.outranked and not offer.built_in  # a suite has taken it
    return Chosen(name, offer, offer.code_digest(), (name,) if has_no_name else (offer.name, name))


def _checked(name: str, option: str) -> str:
    try:
        check_name(name.lower())
    except ValueError as error:
        raise UsageError(f"{option}: {error}") from None
    return name.lower()


def _named_row(text: str, registry: Registry) -> Chosen:
    row, _, plugin = (part.strip() for part in text.partition("="))
    offer = registry.find(plugin, "explainer")
    if registry.lookup(_checked(row, "--explainers")) not in (None, offer):
        raise UsageError(f"--explainers {text}: {row!r} is the name of another plugin; give the row a name of its own")
    return installed(offer, row)


def _needs_cues(offer: Offer) -> bool:
    return isinstance(offer.spec, ExplainerSpec | MetricSpec) and offer.spec.needs_cues


def is_screen(offer: Offer) -> bool:
    """A suite asks it by itself. Elsewhere it runs only if it is named."""
    return isinstance(offer.spec, MetricSpec) and offer.spec.role == "screen"


def _selected(registry: Registry, kind: str, names: Sequence[str], has_cues: bool) -> list[Chosen]:
    rows = [name for name in names if "=" in name and kind == "explainer"]
    named = [registry.find(name, kind, ("all", "none")) for name in names if name not in ("all", "none", *rows)]
    usual = [offer for offer in registry.of_kind(kind) if has_cues or not _needs_cues(offer)]
    usual = [offer for offer in usual if not is_screen(offer)]
    offers = [*usual, *named] if "all" in names else named
    plugins = {offer.name: installed(offer) for offer in offers}
    return [*plugins.values(), *(_named_row(row, registry) for row in rows)]


def _imported(name: str, file: str) -> Chosen:
    path = user_path(file)
    spec = spec_of_import(_checked(name, "--import"), path)
    return Chosen(spec.name, Offer(spec), imported=path)


def _value_label(value: str) -> str:
    """The value, or a path's last part, in the letters that a name may have."""
    label = Path(value).stem if "/" in value or "\\" in value else value
    return re.sub("[^a-z0-9-]", "_", label.lower())


def _sweep_rows(name: str, points: Sequence[Sequence[str]]) -> list[str]:
    """Each is named after its values. Where that gives no fit names, they are numbered."""
    rows = ["-".join([name, *map(_value_label, values)]) for values in points]
    if len(set(rows)) < len(rows) or max(map(len, rows)) > LONGEST_NAME:
        rows = [f"{name}-{number}" for number in range(1, len(points) + 1)]
    return [_checked(row, "--sweep") for row in rows]


def _with_sweep(
    plugins: list[Chosen], name: str, grid: Mapping[str, Sequence[str]], registry: Registry
) -> list[Chosen]:
    """The swept row gives way to a row for each combination of values."""
    base = next((plugin for plugin in plugins if plugin.name == name), None)
    base = base or installed(registry.find(name, "explainer"))
    if base.spec.kind != "explainer" or base.imported:
        raise UsageError(f"--sweep {next(iter(grid))}: only the settings of an installed explainer can be swept")
    rows, points = [], list(product(*grid.values()))
    for row, values in zip(_sweep_rows(base.name, points), points, strict=True):
        swept = dict(zip(grid, values, strict=True))
        fixed = {key.partition(".")[2]: value for key, value in swept.items()}
        rows.append(replace(base, name=row, settings_from=(*base.settings_from, row), fixed=fixed, swept=swept))
    return [plugin for plugin in plugins if plugin.name != base.name] + rows


def cue_label(name: str) -> str:
    """What a cue is called where another plugin or a row has its name, and on a suite, where one may come to."""
    return f"cue-{name}"


def _cue(name: str, registry: Registry, taken: Collection[str]) -> Chosen:
    offer = registry.find(name, "cue")
    label = cue_label(offer.name) if offer.name in taken or registry.lookup(offer.name) else offer.name
    if offer.name != name:
        raise UsageError(f"--cues: call the cue {name} by its name, {offer.name}")
    return replace(installed(offer, label), settings_from=(label,))


def choose(config: Config, registry: Registry, unpackaged: Sequence[Offer]) -> dict[str, Chosen]:
    """The run's plugins, in the order of their names."""
    settings, plugins = config.run, []
    registry.pin({offer.name: offer.distribution for offer in unpackaged})
    for kind in SELECTED_KINDS:
        objects = [offer.name for offer in unpackaged if offer.spec.kind == kind]
        names = [name for name in getattr(settings, f"{kind}s") if name not in objects]
        plugins += [
            plugin for plugin in _selected(registry, kind, names, bool(settings.cues)) if plugin.name not in objects
        ]
    # A live object can change without any file changing, so its results are never reused.
    plugins += [Chosen(offer.spec.name, offer, uuid.uuid4().hex, (offer.spec.name,)) for offer in unpackaged]
    plugins += [_imported(name, file) for name, file in settings.imports.items()]
    for name, grid in grids(settings.sweep).items():
        plugins = _with_sweep(plugins, name, grid, registry)
    taken = settings.cues if settings.suite else {plugin.name for plugin in plugins}
    plugins += [_cue(name, registry, taken) for name in settings.cues]
    if not settings.cues and (lost := next((plugin for plugin in plugins if _needs_cues(plugin.offer)), None)):
        raise UsageError(f"{lost.name} is for a run with cues; add --cues, as in --cues tag,dim,blur")
    chosen: dict[str, Chosen] = {}
    for plugin in plugins:
        if plugin.name in chosen:
            advice = "rename one" if plugin.imported else f"rename a row, as in --explainers mine={plugin.name}"
            raise UsageError(f"two entries of this run are named {plugin.name!r}; {advice}")
        chosen[plugin.name] = plugin
    return dict(sorted(chosen.items()))


def require_something_to_score(chosen: Mapping[str, Chosen], registry: Registry) -> None:
    for kind in ("explainer", "metric"):
        if not any(plugin.spec.kind == kind for plugin in chosen.values()):
            if registry.of_kind(kind):
                raise UsageError(f"no {kind} is selected; name some with --{kind}s")
            raise UsageError(f"no {kind} is installed; {HOW_TO_GET_PLUGINS}")


def settings_to_write(config: Config, chosen: Mapping[str, Chosen]) -> dict[str, dict[str, Any]]:
    """`config.plugins` with a mask for each secret. A plugin that read none is left out, for any may be a secret."""
    described = [plugin for row in chosen.values() for plugin in row.with_all_used() if plugin.facts.settings]
    written = {}
    for owner, values in config.plugins.items():
        name = owner.removeprefix(QUALIFIER)
        readers = [one for one in described if owner in one.settings_from or name in one.offer.spec_names]
        secret = {setting for reader in readers for setting in reader.secret_settings}
        if readers:
            written[owner] = {setting: MASK if setting in secret else value for setting, value in values.items()}
    return written
