"""What a plugin is, and how plugins are found. Only `contracts` imports torch."""

from collections.abc import Sequence

import pluggy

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

hookspec = pluggy.HookspecMarker("cfreg")
hookimpl = pluggy.HookimplMarker("cfreg")


@hookspec
def cfreg_explainers() -> Sequence[ExplainerSpec]:
    """Describe the explainers that this plugin offers."""
    return ()


@hookspec
def cfreg_perturbations() -> Sequence[PerturbationSpec]:
    """Describe the perturbations that this plugin offers."""
    return ()


@hookspec
def cfreg_metrics() -> Sequence[MetricSpec]:
    """Describe the metrics that this plugin offers."""
    return ()


@hookspec
def cfreg_priors() -> Sequence[PriorSpec]:
    """Describe the priors that this plugin offers to others."""
    return ()


@hookspec
def cfreg_datasets() -> Sequence[DatasetSpec]:
    """Describe the data sets that this plugin offers."""
    return ()


@hookspec
def cfreg_cues() -> Sequence[CueSpec]:
    """Describe the cues that this plugin offers."""
    return ()


@hookspec
def cfreg_suites() -> Sequence[SuiteSpec]:
    """Describe the frozen benchmarks that this plugin offers."""
    return ()


@hookspec
def cfreg_presets() -> Sequence[PresetSpec]:
    """Describe the values that this plugin adds to `--preset`."""
    return ()


@hookspec
def cfreg_commands() -> Sequence[CommandSpec]:
    """Describe the subcommands that this plugin adds to `cfreg`."""
    return ()
