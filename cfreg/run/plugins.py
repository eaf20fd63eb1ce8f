"""Chooses the plugins and rows of a run, and finds out what each needs.

This takes two passes. `choose_plugins` reads only the specs, and decides which plugins run and
under which names. `describe_plugins` then runs a step for each, in which a worker imports the
plugin, validates its settings, and reports what the planner must know of it and which other plugins
it uses.
"""

import re
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from cfreg.engine.engine import Engine
from cfreg.engine.job import Outcome, Step
from cfreg.errors import UsageError, first_problem, unknown
from cfreg.files import digest, file_digest, user_path
from cfreg.log import StepId
from cfreg.plugin.registry import HOW_TO_GET_PLUGINS, QUALIFIER, SELECTED_KINDS, Offer, Registry
from cfreg.plugin.settings import MASK, STAGES, GivenSettings, masked_names
from cfreg.plugin.specs import (
    LONGEST_NAME,
    ExplainerSpec,
    MetricSpec,
    Origin,
    PerturbationSpec,
    Site,
    Spec,
    check_name,
)
from cfreg.settings import Config, grids, preset_layers
from cfreg.steps.actions import Describe, LiveObjects, PluginFacts, UsedPlugin

IMPORT_SECONDS = 60
"""The step that first imports a plugin may take this much longer than `--timeout`."""


@dataclass(frozen=True)
class ChosenPlugin:
    """A plugin in a run. An explainer may be there several times, as rows of different names."""

    name: str
    offer: Offer
    code: str = ""
    """A digest of its code."""
    settings_from: tuple[str, ...] = ()
    """The names under which the user can give it settings. Later ones win."""
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """Settings that win over the user's: a sweep's values, or what another plugin asks of it."""
    handed_by: tuple[GivenSettings, str] | None = None
    """If another plugin hands it a secret setting: that plugin's settings, and the role."""
    swept: Mapping[str, str] = field(default_factory=dict)
    """Each `row.setting` that is swept, and this row's value."""
    imported: Path | None = None
    """For a row that was made outside cfreg, the file or folder with its counterfactuals."""
    problem: Outcome | None = None
    """Why it cannot run. This stands in for the outcome of every step that it would have had."""

    # `describe_plugins` fills in the fields below.
    given: GivenSettings | None = None
    facts: PluginFacts = field(default_factory=PluginFacts)
    files: tuple[str, ...] = ()
    """Digests of the files that its settings name."""
    uses: Mapping[str, "ChosenPlugin"] = field(default_factory=dict)
    """The plugins that it uses, by role."""

    @property
    def spec(self) -> Spec:
        return self.offer.spec

    @property
    def as_metric(self) -> MetricSpec:
        assert isinstance(self.spec, MetricSpec)
        return self.spec

    @property
    def is_reference(self) -> bool:
        """Whether it is a control that may see the truths of a run with cues.

        No row that can have a rank may see them.
        """
        return (
            isinstance(self.spec, ExplainerSpec)
            and self.spec.needs_cues
            and self.spec.family == "control"
        )

    @property
    def adaptive(self) -> bool:
        """Whether it is a perturbation that queries the explainer."""
        return isinstance(self.spec, PerturbationSpec) and self.spec.adaptive

    @property
    def site(self) -> Site:
        """What it changes. Only a perturbation has a site."""
        assert isinstance(self.spec, PerturbationSpec)
        return self.spec.site

    def for_images_of(self, shape: Sequence[int]) -> "ChosenPlugin":
        """Return this plugin without the plugins that it uses only on larger images."""
        uses = {
            role: used.for_images_of(shape)
            for role, used in self.uses.items()
            if min(shape[1:]) >= self.facts.uses[role].least_side
        }
        return replace(self, uses=uses)

    def with_all_used(self) -> Iterator["ChosenPlugin"]:
        """Yield this plugin, and all that it uses directly or through others."""
        yield self
        for used in self.uses.values():
            yield from used.with_all_used()

    @property
    def secret_settings(self) -> list[str]:
        """The names of those of its settings that are secret."""
        return [name for values in self.facts.settings.values() for name in masked_names(values)]

    @property
    def all_code(self) -> str:
        """A digest of the code and the secrets of this plugin and of all that it uses.

        No action holds a secret, so this is how secrets get into the cache key. They must, for a
        setting that is only named like a secret may change a result.
        """
        plugins = list(self.with_all_used())
        secrets = [
            one.given.fingerprint(one.secret_settings)
            for one in plugins
            if one.given and one.secret_settings
        ]
        return digest([plugin.code for plugin in plugins], secrets)

    def live(self, user_code: Mapping[str, Any] = {}) -> LiveObjects:
        """Return the objects from which a worker builds this plugin."""
        uses = {role: used.live() for role, used in self.uses.items()}
        return LiveObjects(
            plugin=self.offer, code=self.code, uses=uses, user_code=user_code, given=self.given
        )

    def configuration(self, last_stage: str = "settings") -> dict[str, Any]:
        """Return the plugin's part of an action's parameters.

        The settings of the stages after `last_stage` are left out, so that what a step cannot read
        stays out of its cache key.
        """
        stages = STAGES[: STAGES.index(last_stage) + 1]
        return {
            "settings": {stage: self.facts.settings[stage] for stage in stages},
            "files": self.files,
            "uses": {
                role: UsedPlugin(plugin=used.offer.name, **used.configuration())
                for role, used in self.uses.items()
            },
        }


def installed(offer: Offer, row: str = "") -> ChosenPlugin:
    """Return an installed plugin as a plugin of the run, named `row` if that is given."""
    name = row or offer.name
    if offer.problem:
        return ChosenPlugin(
            name, offer, problem=Outcome("failed", reason=offer.problem, culprit=name)
        )
    # If a suite has given its name to another plugin, the settings under that name are not its own.
    lost_its_name = offer.outranked and not offer.built_in
    settings_from = (name,) if lost_its_name else (offer.name, name)
    return ChosenPlugin(name, offer, offer.code_digest(), settings_from)


def _checked_name(name: str, option: str) -> str:
    """Return the name of a row in lower case, or refuse it as a mistake in `option`."""
    try:
        check_name(name.lower())
    except ValueError as error:
        raise UsageError(f"{option}: {error}") from None
    return name.lower()


def _named_row(text: str, registry: Registry) -> ChosenPlugin:
    """Return the row that `--explainers ROW=PLUGIN` asks for."""
    row, _, plugin = (part.strip() for part in text.partition("="))
    offer = registry.find(plugin, "explainer")
    if registry.lookup(_checked_name(row, "--explainers")) not in (None, offer):
        raise UsageError(
            f"--explainers {text}: {row!r} is the name of another plugin; give the row a name of "
            "its own"
        )
    return installed(offer, row)


def _needs_cues(offer: Offer) -> bool:
    return isinstance(offer.spec, ExplainerSpec | MetricSpec) and offer.spec.needs_cues


def is_screen(offer: Offer) -> bool:
    """Say whether a plugin is a screen: a metric that looks for attacks on the judges.

    A suite runs the screen unasked. Elsewhere it runs only if it is named.
    """
    return isinstance(offer.spec, MetricSpec) and offer.spec.role == "screen"


def _selected(
    registry: Registry, kind: str, names: Sequence[str], has_cues: bool
) -> list[ChosenPlugin]:
    """Return the plugins of one kind that `names` asks for, which may hold `all` or `none`."""
    rows = [name for name in names if "=" in name and kind == "explainer"]
    named = [
        registry.find(name, kind, ("all", "none"))
        for name in names
        if name not in ("all", "none", *rows)
    ]
    usual = [
        offer
        for offer in registry.of_kind(kind)
        if (has_cues or not _needs_cues(offer)) and not is_screen(offer)
    ]
    offers = [*usual, *named] if "all" in names else named
    plugins = {offer.name: installed(offer) for offer in offers}
    return [*plugins.values(), *(_named_row(row, registry) for row in rows)]


class _MethodFile(BaseModel):
    """The `method.json` in an imported folder, which holds the texts of an `ExplainerSpec`."""

    model_config = ConfigDict(extra="forbid", str_max_length=10_000)

    summary: str = "Counterfactuals made outside cfreg"
    family: str = "imported"
    citation: str = ""
    bibtex: str = ""
    origin: Origin = ""
    departure: str = ""
    paper_url: str = ""
    code_url: str = ""


def _imported(name: str, answers: str) -> ChosenPlugin:
    """Return the row for `--import NAME=ANSWERS`, whose counterfactuals were made outside cfreg."""
    path = user_path(answers)
    name = _checked_name(name, "--import")
    file = path / "method.json"
    try:
        texts = _MethodFile.model_validate_json(file.read_bytes() if file.is_file() else "{}")
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    except ValidationError as error:
        fields = ", ".join(_MethodFile.model_fields)
        raise UsageError(f"{file}: {first_problem(error)}; it may hold {fields}") from None
    spec = ExplainerSpec(name, object, **texts.model_dump())
    return ChosenPlugin(spec.name, Offer(spec), imported=path)


def _value_label(value: str) -> str:
    """Return a swept value, or the stem of a path, in the letters that a name may have."""
    label = Path(value).stem if "/" in value or "\\" in value else value
    return re.sub("[^a-z0-9-]", "_", label.lower())


def _sweep_names(name: str, points: Sequence[Sequence[str]]) -> list[str]:
    """Name each row of a sweep after its values, or number the rows if those names do not serve."""
    rows = ["-".join([name, *map(_value_label, values)]) for values in points]
    if len(set(rows)) < len(rows) or max(map(len, rows)) > LONGEST_NAME:
        rows = [f"{name}-{number}" for number in range(1, len(points) + 1)]
    return [_checked_name(row, "--sweep") for row in rows]


def _with_sweep(
    plugins: list[ChosenPlugin], name: str, grid: Mapping[str, Sequence[str]], registry: Registry
) -> list[ChosenPlugin]:
    """Return the plugins, with the row `name` replaced by a row for each combination of values."""
    base = next((plugin for plugin in plugins if plugin.name == name), None)
    base = base or installed(registry.find(name, "explainer"))
    if base.spec.kind != "explainer" or base.imported:
        raise UsageError(
            f"--sweep {next(iter(grid))}: only the settings of an installed explainer can be swept"
        )

    points = list(product(*grid.values()))
    rows = []
    for row, values in zip(_sweep_names(base.name, points), points, strict=True):
        swept = dict(zip(grid, values, strict=True))
        fixed = {key.partition(".")[2]: value for key, value in swept.items()}
        rows.append(
            replace(
                base, name=row, settings_from=(*base.settings_from, row), fixed=fixed, swept=swept
            )
        )
    return [plugin for plugin in plugins if plugin.name != base.name] + rows


def cue_label(name: str) -> str:
    """Return what a cue is called in a run in which another plugin or a row has its name.

    On a suite a cue is always called so, since a row with its name may come later.
    """
    return f"cue-{name}"


def _cue(name: str, registry: Registry, taken: Collection[str]) -> ChosenPlugin:
    offer = registry.find(name, "cue")
    is_taken = offer.name in taken or registry.lookup(offer.name)
    if offer.name != name:
        raise UsageError(f"--cues: call the cue {name} by its name, {offer.name}")
    label = cue_label(name) if is_taken else name
    return replace(installed(offer, label), settings_from=(label,))


def choose_plugins(
    config: Config, registry: Registry, unpackaged: Sequence[Offer]
) -> dict[str, ChosenPlugin]:
    """Return the run's plugins and rows, sorted by name.

    `unpackaged` holds the plugins that were given as Python objects, and are not installed.
    """
    settings = config.run
    registry.pin({offer.name: offer.distribution for offer in unpackaged})

    plugins = []
    for kind in SELECTED_KINDS:
        objects = [offer.name for offer in unpackaged if offer.spec.kind == kind]
        names = [name for name in getattr(settings, f"{kind}s") if name not in objects]
        plugins += [
            plugin
            for plugin in _selected(registry, kind, names, bool(settings.cues))
            if plugin.name not in objects
        ]
    # A live object can change without any file changing, so its results are never reused.
    plugins += [
        ChosenPlugin(offer.spec.name, offer, uuid.uuid4().hex, (offer.spec.name,))
        for offer in unpackaged
    ]
    plugins += [_imported(name, file) for name, file in settings.imports.items()]
    for name, grid in grids(settings.sweep).items():
        plugins = _with_sweep(plugins, name, grid, registry)
    taken = settings.cue_names if settings.suite else {plugin.name for plugin in plugins}
    plugins += [_cue(name, registry, taken) for name in settings.cue_names]

    for plugin in plugins:
        if not settings.cues and _needs_cues(plugin.offer):
            raise UsageError(
                f"{plugin.name} is for a run with cues; add --cues, as in --cues tag,dim,blur"
            )

    chosen: dict[str, ChosenPlugin] = {}
    for plugin in plugins:
        if plugin.name in chosen:
            advice = (
                "rename one"
                if plugin.imported
                else f"rename a row, as in --explainers mine={plugin.name}"
            )
            raise UsageError(f"two entries of this run are named {plugin.name!r}; {advice}")
        chosen[plugin.name] = plugin
    return dict(sorted(chosen.items()))


def require_something_to_score(chosen: Mapping[str, ChosenPlugin], registry: Registry) -> None:
    """Refuse a run that has no explainer or no metric."""
    for kind in ("explainer", "metric"):
        if not any(plugin.spec.kind == kind for plugin in chosen.values()):
            if registry.of_kind(kind):
                raise UsageError(f"no {kind} is selected; name some with --{kind}s")
            raise UsageError(f"no {kind} is installed; {HOW_TO_GET_PLUGINS}")


def settings_to_write(
    config: Config, chosen: Mapping[str, ChosenPlugin]
) -> dict[str, dict[str, Any]]:
    """Return the settings that the user gave for plugins, with a mask for each secret.

    A plugin that never validated its settings is left out, for any of them may be a secret.
    """
    described = [
        plugin for row in chosen.values() for plugin in row.with_all_used() if plugin.facts.settings
    ]
    written = {}
    for owner, values in config.plugins.items():
        name = owner.removeprefix(QUALIFIER)
        readers = [
            one for one in described if owner in one.settings_from or name in one.offer.spec_names
        ]
        secret = {setting for reader in readers for setting in reader.secret_settings}
        if readers:
            written[owner] = {
                setting: MASK if setting in secret else value for setting, value in values.items()
            }
    return written


def _file_digests(name: str, facts: PluginFacts) -> Iterator[str]:
    """Yield a digest of each file that a plugin's settings name, or that lies in such a folder."""
    for path in map(Path, facts.files):
        try:
            files = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
            yield from map(file_digest, files)
        except OSError as error:
            raise UsageError(
                f"cannot read {path}, which a setting of {name} names: {error.strerror}"
            ) from None


def _with_problem(plugin: ChosenPlugin, reason: str, failed: bool = False) -> ChosenPlugin:
    """Return the plugin marked as skipped, or as failed, for this reason."""
    problem = Outcome("failed" if failed else "skipped", reason=reason, culprit=plugin.name)
    return replace(plugin, problem=problem)


class _SettingsByPlugin:
    """Sorts the settings of a run by the plugin or row that they are for."""

    def __init__(
        self, chosen: Mapping[str, ChosenPlugin], config: Config, registry: Registry
    ) -> None:
        self._registry = registry
        self._presets = preset_layers(config.run.preset, registry)
        self._rows = {
            name
            for plugin in chosen.values()
            if not plugin.imported
            for name in plugin.settings_from
        }
        self._values: dict[str, dict[str, Any]] = defaultdict(dict)
        self._folders: dict[str, dict[str, str]] = defaultdict(dict)
        self.without_rows: list[ChosenPlugin] = []
        """The plugins that have settings but no row. A mistake in those is reported too."""
        for owner, values in config.plugins.items():
            name = owner if owner in self._rows else self._installed_name(owner, next(iter(values)))
            self._values[name] |= values
            self._folders[name] |= config.folders.get(owner, {})

    def _installed_name(self, owner: str, setting: str) -> str:
        offer = self._registry.lookup(owner)
        if offer is None:
            installed_names = [offer.name for offer in self._registry.in_namespace("plugin")]
            raise UsageError(
                f"in {owner}.{setting}: "
                f"{unknown('plugin', owner, {'cnn', *self._rows, *installed_names})}"
            )
        if offer.name not in self._rows and not offer.problem:
            self.without_rows.append(installed(offer))
        return offer.name

    def of(self, plugin: ChosenPlugin) -> GivenSettings:
        """Return the settings that apply to one plugin or row."""
        values: dict[str, Any] = {}
        folders: dict[str, str] = {}
        for owner in plugin.settings_from:
            values |= self._values[owner]
            folders |= self._folders[owner]
        return GivenSettings(
            plugin.spec,
            plugin.name,
            self._presets,
            values | dict(plugin.fixed),
            folders,
            plugin.handed_by,
            plugin.code,
        )


class _Describer:
    """Runs the `describe` step of a plugin, and then those of the plugins that it uses."""

    def __init__(
        self, chosen: Mapping[str, ChosenPlugin], config: Config, registry: Registry, engine: Engine
    ) -> None:
        self._chosen = chosen
        self._registry = registry
        self._engine = engine
        self._timeout = config.run.timeout and config.run.timeout + IMPORT_SECONDS
        self.settings = _SettingsByPlugin(chosen, config, registry)

    def step(self, plugin: ChosenPlugin) -> Step:
        """Return the step in which a plugin validates its settings and reports its facts."""
        given = self.settings.of(plugin)
        return Step(
            StepId("describe", plugin=plugin.name),
            Describe(name=plugin.name),
            code=given.fingerprint(),
            live=replace(plugin, given=given).live(),
            owner=plugin.name,
            timeout=self._timeout,
        )

    def described(self, plugin: ChosenPlugin, chain: tuple[str, ...]) -> ChosenPlugin:
        """Return the plugin with its facts and the plugins that it uses, or with its problem.

        `chain` holds the names of the plugins that led to this one, with its own name last.
        """
        if plugin.problem or plugin.imported:
            return plugin

        step = self.step(plugin)
        self._engine.run([step])
        outcome = self._engine.history.outcomes[step.id]
        if outcome.entry is None:
            return replace(plugin, problem=outcome)
        facts = outcome.entry.facts(PluginFacts)
        plugin = replace(
            plugin,
            given=step.live.given,
            facts=facts,
            files=tuple(_file_digests(plugin.name, facts)),
        )

        for key in plugin.swept:
            if key.partition(".")[2] in plugin.secret_settings:
                raise UsageError(
                    f"--sweep {key}: it is a secret, and a sweep prints its values; add a row for "
                    "each instead"
                )
        if facts.skip is not None:
            plugin = _with_problem(plugin, facts.skip)
        return self._with_used(plugin, chain)

    def _with_used(self, user: ChosenPlugin, chain: tuple[str, ...]) -> ChosenPlugin:
        """Return `user` with the plugins that it uses. A problem of theirs becomes its own."""
        uses = {}
        for role, use in user.facts.uses.items():
            # A name that came from a setting is the user's mistake if no plugin has it.
            was_typed = use.name in self.settings.of(user).values.values()
            name = use.name.lower() if was_typed else self._registry.name_for(user.offer, use.name)
            if name in chain:
                raise UsageError(f"{name} would use itself: {' uses '.join([*chain, name])}")
            try:
                found = self._find(name)
            except UsageError as error:
                if was_typed:
                    raise UsageError(f"{user.name} uses {name}: {error}") from None
                return _with_problem(
                    user, f"it uses the plugin {name}, which is not installed or is broken"
                )

            used = self.described(self._as_asked_for(found, user, role), (*chain, name))
            if used.problem:
                reason = f"it uses {name}: {used.problem.reason}"
                return _with_problem(user, reason, failed=used.problem.status != "skipped")
            uses[role] = used
        return replace(user, uses=uses)

    def _find(self, name: str) -> ChosenPlugin:
        """Return the run's row of this name, or else the installed plugin."""
        found = self._chosen.get(name) or installed(self._registry.find(name))
        if found.imported:
            raise UsageError(f"{name} was imported, so it cannot be asked for more counterfactuals")
        return found

    def _as_asked_for(self, used: ChosenPlugin, user: ChosenPlugin, role: str) -> ChosenPlugin:
        """Return `used` with the settings that `user` asks for in this role.

        If it asks for any, it gets a copy of its own, named `user/role`.
        """
        settings = user.facts.uses[role].settings
        if not settings:
            return used
        handed_by = (user.given, role) if user.given and masked_names(settings) else None
        return replace(
            used,
            name=f"{user.name}/{role}",
            fixed={**used.fixed, **settings},
            handed_by=handed_by,
            swept={},
        )


def describe_plugins(
    chosen: Mapping[str, ChosenPlugin], config: Config, registry: Registry, engine: Engine
) -> dict[str, ChosenPlugin]:
    """Have each plugin validate its settings, and return the plugins with what they reported."""
    describer = _Describer(chosen, config, registry, engine)
    usable = [plugin for plugin in chosen.values() if not plugin.problem and not plugin.imported]
    # Run these steps side by side first, so that `described` finds them done.
    engine.run(map(describer.step, [*usable, *describer.settings.without_rows]))
    return {name: describer.described(plugin, (name,)) for name, plugin in chosen.items()}
