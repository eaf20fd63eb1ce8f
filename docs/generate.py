"""Rewrites those parts of the docs that follow from the code, the submissions and the runs kept in
`runs/`.
"""

import runpy
from pathlib import Path

import click

from cfreg.cli import cli
from cfreg.plugin.building import plugin_class, settings_models
from cfreg.plugin.registry import Registry
from cfreg.report.formats import render
from cfreg.report.tables import update_block
from cfreg.settings import CnnSettings, RunSettings, preset_settings
from cfreg.stored.open import read_report
from cfreg.suites.board import board_of, with_further
from cfreg.suites.suite import open_suite

DOCS = Path(__file__).parent
ROOT = DOCS.parent
CUE_SUITES = ("digit-cues-2", "hand-cues-2", "digit-cues-1", "hand-cues-1")
OTHER_PRESETS = ("smoke", "paper", "audit")
WITH_SETTINGS = ("explainer", "perturbation", "metric", "prior", "cue")


def _command_help(command, parent=None, name="cfreg"):
    context = click.Context(
        command, parent, name, terminal_width=110, help_option_names=["-h", "--help"]
    )
    yield f"## {context.command_path}\n\n```\n{command.get_help(context)}\n```"
    for child in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from _command_help(command.get_command(context, child), context, child)


def _shown(value):
    if isinstance(value, tuple | list):
        value = ",".join(map(str, value))
    return (
        ""
        if value in (None, "", {})
        else f"`{str(value).lower() if isinstance(value, bool) else value}`"
    )


def _settings_table(models, presets):
    """`models` holds pairs of a prefix and a model."""
    shown = [name for name in OTHER_PRESETS if presets[name]]
    headers = ["Setting", "Default", *(f"`{name}`" for name in shown), "Meaning"]
    lines = [f"| {' | '.join(headers)} |", "|---" * len(headers) + "|"]
    for prefix, model in models:
        for name, field in model.model_fields.items():
            values = [field.default, *(presets[preset].get(prefix + name) for preset in shown)]
            lines.append(
                f"| `{prefix}{name}` | {' | '.join(map(_shown, values))} | "
                f"{' '.join(field.description.split())} |"
            )
    return "\n".join(lines)


def _plugin_settings(offers):
    models, presets = [], {name: {} for name in OTHER_PRESETS}
    for offer in offers:
        plugin, prefix = plugin_class(offer.spec), f"{offer.spec.name}."
        models += [(prefix, model) for model in settings_models(plugin).values()]
        for preset, values in presets.items():
            values |= {
                prefix + name: value for name, value in plugin.presets.get(preset, {}).items()
            }
    return _settings_table(models, presets)


def _methods_table(registry):
    lines = ["| Explainer | Origin | Paper | Departure |", "|---|---|---|---|"]
    own = [
        offer
        for offer in registry.of_kind("explainer")
        if offer.built_in and offer.spec.family != "control"
    ]
    for offer in sorted(own, key=lambda offer: (not offer.spec.citation, offer.spec.name)):
        spec, folder = offer.spec, offer.distribution.removeprefix("cfreg-")
        paper = f"[{spec.citation}]({spec.paper_url})" if spec.citation else ""
        lines.append(
            f"| [`{spec.name}`](../plugins/{folder}/README.md) | {spec.origin} | {paper} | "
            f"{spec.departure} |"
        )
    return "\n".join(lines)


def _cue_blocks(runs, suite):
    tables = runpy.run_path(str(DOCS / "prediction.py"))
    for name in CUE_SUITES:
        yield DOCS / "leaderboard.md", name, tables["ranks"](runs[name])
    digits, hands, older, _ = (runs[name] for name in CUE_SUITES)
    yield ROOT / "README.md", "scores", tables["beside"](digits, hands, suite)
    with_metrics = with_further(digits, runs["digit-cues"])
    yield DOCS / "findings.md", "prediction", tables["prediction"](with_metrics, older, suite)


def blocks():
    """Each page, the name of a marked block in it, and what belongs there."""
    yield DOCS / "cli.md", "commands", "\n\n".join(_command_help(cli))
    presets = {name: preset_settings(name) for name in OTHER_PRESETS}
    yield (
        DOCS / "cli.md",
        "settings",
        _settings_table([("", RunSettings), ("cnn.", CnnSettings)], presets),
    )
    registry = Registry()
    yield DOCS / "leaderboard.md", "methods", _methods_table(registry)
    for readme in sorted(ROOT.glob("plugins/*/README.md")):
        own = [
            offer
            for offer in registry.offers
            if offer.distribution == f"cfreg-{readme.parent.name}"
        ]
        if configurable := [offer for offer in own if offer.spec.kind in WITH_SETTINGS]:
            yield readme, "settings", _plugin_settings(configurable)
    suite = open_suite("mnist-1", registry)
    runs = {folder.name: read_report(folder) for folder in (DOCS / "runs").iterdir()}
    runs[suite.name] = board_of(suite, suite.published)
    for name in CUE_SUITES:
        cued = open_suite(name, registry)
        runs[name] = board_of(cued, cued.published)
    for name in (suite.name, "leaves"):
        yield DOCS / "leaderboard.md", name, render(runs[name], "markdown", headline=True)
    yield (
        DOCS / "metrics.md",
        "walk",
        runpy.run_path(str(DOCS / "walk.py"))["walk"](runs[suite.name]),
    )
    findings = runpy.run_path(str(DOCS / "claims.py"))
    for table, name in {"claims": "study", "price": suite.name, "directions": "directions"}.items():
        yield DOCS / "findings.md", table, findings[table](runs[name])
    for name in ("objectives", "sweep", "wrappers"):
        yield DOCS / "findings.md", name, findings["rows"](runs[name])
    yield from _cue_blocks(runs, runs[suite.name])


def main():
    for page, name, content in blocks():
        update_block(page, content, name)


if __name__ == "__main__":
    main()
