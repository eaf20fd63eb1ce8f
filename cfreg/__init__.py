"""A robustness benchmark for visual counterfactual explanations.

Names load on first use, so that a plugin's hook module can `import cfreg` without importing torch.
A plugin adds a function here with an entry point in the group `cfreg_functions`.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from cfreg.errors import Skip, UsageError
from cfreg.plugin.hookspecs import hookimpl
from cfreg.plugin.specs import (
    CommandSpec,
    CueSpec,
    DatasetSpec,
    ExplainerSpec,
    MetricSpec,
    PerturbationSpec,
    PresetSpec,
    PriorSpec,
    SuiteSpec,
)

if TYPE_CHECKING:
    from cfreg.api import bench, explain, export, load_explainer, load_task, score, verify
    from cfreg.classifier.classifier import Classifier
    from cfreg.classifier.images import Images
    from cfreg.cli.options import task_options
    from cfreg.commands.open_run import Run, load_run
    from cfreg.data.contract import Dataset
    from cfreg.files import OutputFolder
    from cfreg.plugin.contracts import Cue, Explainer, Metric, Perturbation, Prior, Record
    from cfreg.plugin.settings import PerturbationSettings, Settings
    from cfreg.plugin.view import Task

__all__ = [
    "Classifier",
    "CommandSpec",
    "Cue",
    "CueSpec",
    "Dataset",
    "DatasetSpec",
    "Explainer",
    "ExplainerSpec",
    "Images",
    "Metric",
    "MetricSpec",
    "OutputFolder",
    "Perturbation",
    "PerturbationSettings",
    "PerturbationSpec",
    "PresetSpec",
    "Prior",
    "PriorSpec",
    "Record",
    "Run",
    "Settings",
    "Skip",
    "SuiteSpec",
    "Task",
    "UsageError",
    "bench",
    "explain",
    "export",
    "hookimpl",
    "load_explainer",
    "load_run",
    "load_task",
    "score",
    "task_options",
    "verify",
]

_MODULES = {
    "cfreg.plugin.contracts": ("Cue", "Explainer", "Metric", "Perturbation", "Prior", "Record"),
    "cfreg.plugin.settings": ("PerturbationSettings", "Settings"),
    "cfreg.commands.open_run": ("Run", "load_run"),
    "cfreg.api": ("bench", "explain", "export", "load_explainer", "load_task", "score", "verify"),
    "cfreg.classifier.classifier": ("Classifier",),
    "cfreg.classifier.images": ("Images",),
    "cfreg.cli.options": ("task_options",),
    "cfreg.data.contract": ("Dataset",),
    "cfreg.files": ("OutputFolder",),
    "cfreg.plugin.view": ("Task",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(module), name)
        if not name.startswith("_") and not find_spec(f"cfreg.{name}"):
            from importlib.metadata import entry_points

            offered = entry_points(group="cfreg_functions", name=name)
            if len(offered) > 1:
                rivals = " and ".join(sorted(one.dist.name for one in offered))
                raise AttributeError(f"{rivals} both offer cfreg.{name}; uninstall one")
            if offered:
                return offered[name].load()
        raise AttributeError(f"module 'cfreg' has no attribute {name!r}")
