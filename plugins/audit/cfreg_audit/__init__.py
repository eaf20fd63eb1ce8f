import cfreg


def _built_in(*names: str) -> str:
    """Qualified, so that the preset means these plugins whatever else is installed."""
    return ",".join(f"cfreg-{name}" for name in names)


SETTINGS = {
    "explainers": _built_in("nearest", "retouch", "wachter"),
    "perturbations": _built_in(
        "gaussian", "gradient", "retrain", "checkpoints", "weight-noise", "execution-noise", "jpeg"
    ),
    "metrics": _built_in(
        "validity",
        "specificity",
        "confirmed",
        "closeness",
        "steadiness",
        "proximity-l1",
        "sparsity",
    ),
}


@cfreg.hookimpl
def cfreg_presets() -> list[cfreg.PresetSpec]:
    return [
        cfreg.PresetSpec(
            "audit",
            "cfreg_audit:SETTINGS",
            summary="Few methods, for photographs and a heavy classifier",
        )
    ]


@cfreg.hookimpl
def cfreg_commands() -> list[cfreg.CommandSpec]:
    return [
        cfreg.CommandSpec(
            "audit",
            "cfreg_audit.command:command",
            summary="Say what a classifier relies on, and how many predictions that touches.",
        ),
        cfreg.CommandSpec(
            "repair",
            "cfreg_audit.command:repair_command",
            summary="Fit a classifier's last layer again, so that it ignores a shortcut.",
        ),
    ]
