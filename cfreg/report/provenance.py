"""The command that repeats a run, derived from its log."""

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

_ALWAYS = ("preset", "data", "factuals", "seed")
_FLAGS = (
    *_ALWAYS,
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
"""Every other setting goes through `--set`."""
_NOT_SETTINGS = ("cnn", "imports", "sweep", *(f"{kind}s" for kind in SELECTED_KINDS))


def _option(name: str, text: str) -> str:
    return f"--{name}{'=' if text.startswith('-') else ' '}{shlex.quote(text)}"


def _assignment(key: str, value: Any) -> str:
    return _option(
        "set", f"{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
    )


def _on_a_suite(log: RunLog) -> dict[str, Any]:
    """The suite fixes all else."""
    own = {
        key: value
        for key, value in (log.plugin_settings or {}).items()
        if not _is_frozen(log, key.split(".")[0])
    }
    data = {} if is_named(log.settings["data"]) else {"data": log.settings["data"]}
    threads = {"threads": log.settings["threads"]} if log.settings["threads"] > 1 else {}
    repeats = {"repeats": count} if (count := len(log.tasks[0].repeats)) > 1 else {}
    return (
        {name: log.settings[name] for name in ("suite", "tier", "device")}
        | data
        | threads
        | repeats
        | own
    )


def _is_frozen(log: RunLog, name: str) -> bool:
    return (
        name in log.plugins
        and log.plugins[name].kind != "explainer"
        and not log.plugins[name].further
    )


def _changed_settings(log: RunLog) -> dict[str, Any]:
    if log.suite:
        return _on_a_suite(log)
    try:
        usual = resolve_config(None, {"preset": log.settings["preset"]})
    except UsageError:  # the plugin that has the preset is not installed
        usual = resolve_config(None, {})
    defaults = usual.run.model_dump(mode="json") | {
        f"cnn.{k}": v for k, v in usual.cnn.model_dump().items()
    }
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
    return {name: used[name] for name in _ALWAYS} | changed | (log.plugin_settings or {})


def _selector(name: str, plugin: PluginLog) -> str:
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
        yield _option(
            f"{kind}s", ",".join(dict.fromkeys(map(_selector, plugins, plugins.values()))) or "none"
        )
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
    return " ".join(["cfreg bench", *_options(log)])


def command_of_row(board: RunLog, label: str, suite_options: str) -> str:
    """What makes a row of a suite's board again. A submission does not say which settings are
    defaults, so all stand.

    It is empty for a row that no installed plugin made.
    """
    plugin, row = board.plugins[label], name_in_label(label)
    if not plugin.distribution:
        return ""
    selector = row if plugin.plugin in ("", row) else f"{row}={plugin.plugin}"
    options = [suite_options, _option("explainers", selector)]
    options += ["--tier small"] if board.tasks[0].explainers[label].only_first else []
    options += [
        _assignment(f"{row}.{key}", value)
        for key, value in plugin.settings.items()
        if value is not None
    ]
    return " ".join(["cfreg bench", *options])


def suite_flags(board: RunLog) -> tuple[str, str]:
    """The options that name a board's suite and, if it has no name, its data.

    The second begins with its space.
    """
    return _option("suite", board.settings["suite"]), "" if is_named(
        board.settings["data"]
    ) else f" --data {FOLDER}"


def command_gaps(log: RunLog) -> Iterator[str]:
    """What the command cannot say."""
    objects = [
        name
        for name, plugin in log.plugins.items()
        if not plugin.distribution and plugin.family != "imported"
    ]
    objects += [
        f"--{name}" for name in ("classifier", "train") if str(log.settings[name]).startswith("<")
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


BIB_FILE = "cfreg.bib"


def _misc(key: str, /, **fields: str) -> str:
    return "\n".join(
        [f"@misc{{{key},", *(f"  {name} = {{{value}}}," for name, value in fields.items()), "}"]
    )


def _bibtex_text(text: str) -> str:
    """BibTeX counts even an escaped brace, so one without a partner would swallow the next
    entry.
    """
    return escape_latex(text.replace("{", "(").replace("}", ")"))


def _from_citation(citation: str) -> str:
    """An entry that says no more than the citation does."""
    key = re.sub(r"\W", "", anyascii(citation).lower().replace(" et al", ""))[:40]
    if short := re.fullmatch(r"([^,\d(]+?),? \(?(\d{4})\)?", citation):
        return _misc(
            key, author=_bibtex_text(short[1]).replace(" et al.", " and others"), year=short[2]
        )
    return _misc(key, key=key, note=_bibtex_text(citation))


def _bibtex_entries(plugin: PluginLog) -> Iterator[str]:
    if plugin.bibtex:
        yield from filter(None, map(str.strip, re.split(r"(?m)^\s*(?=@)", plugin.bibtex)))
    else:
        yield from map(_from_citation, filter(None, map(str.strip, plugin.citation.split(";"))))


def unused_citation(plugin: PluginLog) -> str:
    """Says so if the citation has a name or a year that the BibTeX entries beside it lack."""
    # Accents are commands there.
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
    """Each entry once, under a comment that names the plugins that it is for."""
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
    software = _misc(
        "cfreg",
        author="{The cfreg developers}",
        title="{cfreg}: A Robustness Benchmark for Visual Counterfactual Explanations",
        note=f"Version {_bibtex_text(logs[0].versions.get('cfreg', 'unknown'))}",
    )
    return (
        "\n\n".join(
            [software, *(f"% {', '.join(users[key])}\n{entry}" for key, entry in entries.items())]
        )
        + "\n"
    )
