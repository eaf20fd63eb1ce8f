"""Builds a timm or transformers classifier from its folder, running only the library's own code."""

from pathlib import Path
from typing import Any

from torch import nn

from cfreg.classifier.hub_files import model_folder, read_config
from cfreg.errors import UsageError


def _names_code(key: str, value: Any) -> bool:
    """transformers downloads an implementation that it lacks, even one with a plain name such as flash attention."""
    if isinstance(value, dict) and key != "auto_map":
        return any(_names_code(key if key.endswith("implementation") else name, one) for name, one in value.items())
    return key == "auto_map" or (key.endswith("implementation") and value not in (None, "eager", "sdpa"))


def refuse_remote_code(folder: Path, config: dict[str, Any]) -> None:
    if _names_code("", config):
        raise UsageError(
            f"the model in {folder} brings code of its own, which cfreg never runs; if you trust it, "
            "load it in a function of yours and give --classifier FILE.py:name"
        )


def load_hub_network(name: str) -> nn.Module:
    folder = model_folder(name)
    library, config = read_config(folder)
    refuse_remote_code(folder, config)
    network: nn.Module
    if library == "timm":
        import timm

        network = timm.create_model(f"local-dir:{folder}", pretrained=True)
        return network
    import transformers

    transformers.logging.disable_progress_bar()
    network, report = transformers.AutoModelForImageClassification.from_pretrained(
        folder, use_safetensors=True, trust_remote_code=False, local_files_only=True, output_loading_info=True
    )
    if missing := sorted(key for key in report["missing_keys"] if not key.endswith("num_batches_tracked")):
        raise UsageError(f"hub:{name} is no trained classifier: its weights lack {missing[0]}")
    return network
