"""Derives from a run's log the command that repeats the run, and the run's `.bib` file.

The `.bib` file cites cfreg itself, and the papers behind the plugins that the run used.
"""

import json
import re
import shlex
from collections.abc import Iterator
from typing import Any

from anyascii import anyascii

from cfreg.classifier.hub import is_hub_name
from cfreg.data import is_named
from cfreg.errors import UsageError
from cfreg.log import FOLDER, PluginLog, RunLog, name_in_label
from cfreg.plugin.registry import SELECTED_KINDS
from cfreg.plugin.settings import MASK, Trait
from cfreg.report.tables import escape_latex
from cfreg.results.leaderboard import joined
from cfreg.settings import resolve_config, settings_with

BIB_FILE = "cfreg.bib"

_ALWAYS_STATED = ("preset", "data", "factuals", "seed")
"""The settings that the command states even if they have their defaults."""
_FLAGS = (
    *_ALWAYS_STATED,
    "suite",
    "tier",
    "tasks",
    "cues",
    "source",
    "target",
    "repeats",
    "size",
    "classifier",
    "weights",
    "train",
    "device",
)
"""The settings that have a flag of their own. Every other one goes through `--set`."""
_NOT_SETTINGS = ("cnn", "imports", "sweep", *(f"{kind}s" for kind in SELECTED_KINDS))
"""The keys of `log.settings` that hold several values, and are written out separately."""


def _option(name: str, text: str) -> str:
    return f"--{name}{'=' if text.startswith('-') else ' '}{shlex.quote(text)}"


def _assignment(key: str, value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return _option("set", f"{key}={text}")


def _suite_settings(log: RunLog) -> dict[str, Any]:
    """Return the settings that a run on a suite must state. The suite fixes all others."""
    stated = {name: log.settings[name] for name in ("suite", "tier", "device")}
    if not is_named(log.settings["data"]):
        stated["data"] = log.settings["data"]
    if log.settings["threads"] > 1:
        stated["threads"] = log.settings["threads"]
    if (repeats := len(log.tasks[0].repeats)) > 1:
        stated["repeats"] = repeats

    for key, value in (log.plugin_settings or {}).items():
        plugin = log.plugins.get(key.split(".")[0])
        if plugin is None or plugin.kind == "explainer" or plugin.further:
            stated[key] = value
    return stated


def _changed_settings(log: RunLog) -> dict[str, Any]:
    """Return the settings that the command must state, by their keys in `--set`."""
    if log.suite:
        return _suite_settings(log)

    try:
        usual = resolve_config(None, {"preset": log.settings["preset"]})
    except UsageError:  # the plugin that has the preset is not installed
        usual = resolve_config(None, {})
    defaults = usual.run.model_dump(mode="json")
    defaults |= {f"cnn.{name}": value for name, value in usual.cnn.model_dump().items()}

    used = {
        name: value
        for name, value in log.settings.items()
        if name not in (*_NOT_SETTINGS, *settings_with(Trait.NO_EFFECT))
    }
    used |= {f"cnn.{name}": value for name, value in log.settings["cnn"].items()}

    changed = {name: value for name, value in used.items() if value != defaults.get(name)}
    if used["classifier"] and not is_hub_name(used["classifier"]) and not used.get("normalize"):
        # Unless it is stated, a run stops where another would do better.
        changed["normalize"] = "none"
    return {name: used[name] for name in _ALWAYS_STATED} | changed | (log.plugin_settings or {})


def _selector(name: str, plugin: PluginLog) -> str:
    """Return the word that chooses a plugin in a flag. The rows of a sweep share one."""
    row = plugin.sweep[0].partition(".")[0] if plugin.sweep else name
    return row if plugin.plugin in ("", row) else f"{row}={plugin.plugin}"


def _options(log: RunLog) -> Iterator[str]:
    imports = {name.lower(): file for name, file in log.settings["imports"].items()}
    kinds = ["explainer"] if log.suite else SELECTED_KINDS
    for kind in kinds:  # by name, since `all` means whatever is installed
        plugins = {
            name: plugin
            for name, plugin in log.plugins.items()
            if plugin.kind == kind and name not in imports
        }
        selectors = dict.fromkeys(map(_selector, plugins, plugins.values()))
        yield _option(f"{kind}s", ",".join(selectors) or "none")

    if "metric" not in kinds and (further := log.further_metrics):
        yield _option("metrics", ",".join(further))
    for name, file in imports.items():
        yield _option("import", f"{name}={file}")
    for key, values in log.settings.get("sweep", {}).items():
        yield _option("sweep", f"{key}={','.join(values)}")

    for name, value in _changed_settings(log).items():
        if name in _FLAGS:
            yield _option(
                name, ",".join(map(str, value)) if isinstance(value, list) else str(value)
            )
        elif value is not None:
            yield _assignment(name, value)


def repeat_command(log: RunLog) -> str:
    """Return the `cfreg bench` command that repeats a run."""
    return " ".join(["cfreg bench", *_options(log)])


def command_of_row(board: RunLog, label: str, suite_options: str) -> str:
    """Return the command that makes one row of a suite's board again.

    A submission does not say which settings are defaults, so the command states them all. It is
    empty for a row that no installed plugin made.
    """
    plugin = board.plugins[label]
    if not plugin.distribution:
        return ""

    row = name_in_label(label)
    selector = row if plugin.plugin in ("", row) else f"{row}={plugin.plugin}"
    options = [suite_options, _option("explainers", selector)]
    if board.tasks[0].explainers[label].only_first:
        options.append("--tier small")
    options += [
        _assignment(f"{row}.{key}", value)
        for key, value in plugin.settings.items()
        if value is not None
    ]
    return " ".join(["cfreg bench", *options])


def suite_flags(board: RunLog) -> tuple[str, str]:
    """Return the option that names a board's suite, and the one that names its data.

    The second is empty if the data has a name, and otherwise begins with a space.
    """
    data = "" if is_named(board.settings["data"]) else f" --data {FOLDER}"
    return _option("suite", board.settings["suite"]), data


def command_gaps(log: RunLog) -> Iterator[str]:
    """Yield a sentence for each thing about a run that `repeat_command` cannot express."""
    objects = [
        name
        for name, plugin in log.plugins.items()
        if not plugin.distribution and plugin.family != "imported"
    ]
    objects += [
        f"--{name}"
        for name in ("data", "classifier", "train")
        if str(log.settings[name]).startswith("<")
    ]
    if objects:
        yield (
            f"This run was given Python objects for {joined(objects)}, so repeat it with "
            "cfreg.bench() in Python."
        )
    if FOLDER in repeat_command(log) or MASK in repeat_command(log):
        yield (
            f"A report names no folder and holds no secret, so put yours in place of {FOLDER} or "
            f"{MASK}."
        )
    if log.plugin_settings is None:
        yield (
            "This run did not record which settings of its plugins were changed. Compare those "
            "listed below with the preset's, and add any that differ with --set."
        )
    if unset := [name for name, value in _changed_settings(log).items() if value is None]:
        yield f"It also set {joined(unset)} to None, which only Python can do."


def _misc_entry(key: str, /, **fields: str) -> str:
    return "\n".join(
        [f"@misc{{{key},", *(f"  {name} = {{{value}}}," for name, value in fields.items()), "}"]
    )


def _bibtex_text(text: str) -> str:
    """Escape text for a BibTeX field, with parentheses in place of braces.

    BibTeX counts even an escaped brace, so one without a partner would swallow the next entry.
    """
    return escape_latex(text.replace("{", "(").replace("}", ")"))


def _from_citation(citation: str) -> str:
    """Make a BibTeX entry that says no more than a plain citation does."""
    key = re.sub(r"\W", "", anyascii(citation).lower().replace(" et al", ""))[:40]
    if short := re.fullmatch(r"([^,\d(]+?),? \(?(\d{4})\)?", citation):
        return _misc_entry(
            key, author=_bibtex_text(short[1]).replace(" et al.", " and others"), year=short[2]
        )
    return _misc_entry(key, key=key, note=_bibtex_text(citation))


def _bibtex_entries(plugin: PluginLog) -> Iterator[str]:
    if plugin.bibtex:
        yield from filter(None, map(str.strip, re.split(r"(?m)^\s*(?=@)", plugin.bibtex)))
    else:
        yield from map(_from_citation, filter(None, map(str.strip, plugin.citation.split(";"))))


def unused_citation(plugin: PluginLog) -> str:
    """Return a warning if a plugin's citation has a name or a year that its BibTeX lacks."""
    # BibTeX writes accents as commands, which are dropped here.
    entries = re.sub(r"\\[a-z]\b|\W", "", anyascii(plugin.bibtex).lower())
    words = set(re.findall(r"[a-z]+|\d+", anyascii(plugin.citation).lower())) - {"et", "al", "and"}
    if not plugin.bibtex or all(word in entries for word in words):
        return ""
    return (
        f"the citation {plugin.citation!r} does not match the bibtex beside it, which is what "
        f"{BIB_FILE} holds"
    )


def _used_plugins(log: RunLog) -> set[str]:
    ran = [series for series in log.series if series.status != "skipped"]
    return {
        name for series in ran for name in (series.explainer, series.perturbation, series.metric)
    }


def bibliography(*logs: RunLog) -> str:
    """Return the content of `cfreg.bib` for these runs.

    Each entry stands once, under a comment that names the plugins that it is for.
    """
    entries: dict[str, str] = {}
    users: dict[str, list[str]] = {}
    plugins = {
        name: log.plugins[name] for log in logs for name in _used_plugins(log) & log.plugins.keys()
    }
    for name in sorted(plugins):
        for entry in _bibtex_entries(plugins[name]):
            key = entry.partition("{")[2].partition(",")[0].strip().lower()
            entries.setdefault(key, entry)
            users.setdefault(key, []).append(name)

    software = _misc_entry(
        "cfreg",
        author="{The cfreg developers}",
        title="{cfreg}: A Robustness Benchmark for Visual Counterfactual Explanations",
        note=f"Version {_bibtex_text(logs[0].versions.get('cfreg', 'unknown'))}",
    )
    commented = [f"% {', '.join(users[key])}\n{entry}" for key, entry in entries.items()]
    return "\n\n".join([software, *commented]) + "\n"
