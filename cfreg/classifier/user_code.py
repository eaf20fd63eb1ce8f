"""From a network as a user hands it over to one that can be copied, stored and changed."""

import copy
import sys
import types
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cfreg.classifier.hub import HUB_PREFIX, is_hub_name, model_folder, read_config
from cfreg.classifier.torch_state import precision_restored
from cfreg.errors import UsageError, one_line, unknown
from cfreg.sources.recording import recorder


def _inner(network: nn.Module) -> nn.Module:
    """cfreg chooses the device itself, and compiling each copy would cost more than it saves."""
    if isinstance(network, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _inner(network.module)
    return (
        _inner(network._modules["_orig_mod"] or network)
        if "_orig_mod" in network._modules
        else network
    )


def _refuse_unusable(network: nn.Module) -> None:
    if any(
        not isinstance(value, Tensor) or value.is_quantized
        for value in network.state_dict().values()
    ):
        raise UsageError(
            "the classifier is quantised, or keeps other things than plain tensors in its "
            "state_dict, so it can be neither stored nor differentiated; return the float network "
            "that it was made from"
        )
    if isinstance(network, torch.fx.GraphModule) and hasattr(network, "range_constraints"):
        raise UsageError(
            "the classifier is a torch.export program, whose mode and shapes were fixed when it "
            "was traced; return the network that it was exported from, and give the .pt2 file as "
            "--weights to see how to convert it"
        )


def private_copy(network: nn.Module) -> nn.Module:
    network = _inner(network)
    _refuse_unusable(network)
    # `weight_norm` and pruning keep a computed weight as an attribute, and torch copies no such
    # tensor.
    computed = [
        value
        for layer in network.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor)
    ]
    try:
        with torch.no_grad():
            copied = copy.deepcopy(
                network, {id(value): value.clone() for value in computed if not value.is_leaf}
            )
    except Exception as error:
        raise UsageError(
            f"the classifier cannot be copied with copy.deepcopy: {one_line(error)}"
        ) from error
    for layer in list(copied.modules()):
        for name, child in layer.named_children():
            if "_orig_mod" in child._modules:
                setattr(layer, name, _inner(child))
    return copied


def with_weights(network: nn.Module, state: Mapping[str, Tensor]) -> nn.Module:
    """`state` is that of a network in eval mode."""
    # Some layers, such as LoRA's, fold weights together on eval(). In `state` that has happened
    # already.
    network.float().eval()
    # The evidence of older runs has the prefixes of compiled and parallel networks.
    state = {name.replace("_orig_mod.", ""): tensor for name, tensor in state.items()}
    if state.keys() != network.state_dict().keys():
        state = {name.removeprefix("module."): tensor for name, tensor in state.items()}
    network.load_state_dict(state)
    return network


def _names_code(key: str, value: Any) -> bool:
    """transformers downloads an implementation that it lacks, even one with a plain name such as
    flash attention.
    """
    if isinstance(value, dict) and key != "auto_map":
        return any(
            _names_code(key if key.endswith("implementation") else name, one)
            for name, one in value.items()
        )
    return key == "auto_map" or (
        key.endswith("implementation") and value not in (None, "eager", "sdpa")
    )


def refuse_remote_code(folder: Path, config: dict[str, Any]) -> None:
    if _names_code("", config):
        raise UsageError(
            f"the model in {folder} brings code of its own, which cfreg never runs; if you trust "
            "it, load it in a function of yours and give --classifier FILE.py:name"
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
        folder,
        use_safetensors=True,
        trust_remote_code=False,
        local_files_only=True,
        output_loading_info=True,
    )
    if missing := sorted(
        key for key in report["missing_keys"] if not key.endswith("num_batches_tracked")
    ):
        raise UsageError(f"hub:{name} is no trained classifier: its weights lack {missing[0]}")
    return network


def _package_of(file: Path) -> tuple[Path, str]:
    """The folder from which `file` would be imported, and its package there; empty if it stands
    alone.
    """
    root = folder = file.resolve().parent
    while (root / "__init__.py").is_file():
        root = root.parent
    if root == folder and folder.is_relative_to(Path.cwd()):  # a package needs no __init__.py
        root = Path.cwd()
    parts = folder.relative_to(root).parts
    return (root, ".".join(parts)) if all(map(str.isidentifier, parts)) else (folder, "")


def depend_on(function: Any) -> None:
    """Count the code of a user's function among the sources of this step, and let it find its
    neighbours.
    """
    if not isinstance(function, str) or is_hub_name(function):
        return
    place = function.rpartition(":")[0]
    file = Path(place).resolve()
    roots = (
        [file.parent, _package_of(file)[0], Path.cwd()] if place.endswith(".py") else [Path.cwd()]
    )
    sys.path += [str(root) for root in dict.fromkeys(roots) if str(root) not in sys.path]
    if place.endswith(".py"):
        recorder.runs_file(Path(place).absolute())
    else:
        recorder.runs_module(place)


def _module(place: str) -> types.ModuleType:
    if not place.endswith(".py"):
        return import_module(place)
    # Run the source afresh: neither an earlier import nor a .pyc may hide an edit.
    file = Path(place).resolve()
    module = sys.modules["_cfreg_user_code"] = types.ModuleType("_cfreg_user_code")
    module.__file__, module.__package__ = place, _package_of(file)[1]
    exec(compile(file.read_bytes(), place, "exec"), vars(module))
    return module


def _named(text: str) -> Any:
    if is_hub_name(text):
        return load_hub_network(text.removeprefix(HUB_PREFIX))
    place, _, name = text.rpartition(":")
    names = vars(_module(place))
    if name not in names:
        raise UsageError(f"{place}: {unknown('name', name, (n for n in names if n[0] != '_'))}")
    return names[name]


def call_for_network(
    function: Any, *arguments: object, after_import: Callable[[], None] = lambda: None
) -> nn.Module:
    """A private copy of what `function` returns, or of `function` itself if that is a network."""
    label = function if isinstance(function, str) else getattr(function, "__name__", "the function")
    try:
        with recorder.watching():
            depend_on(function)
            with precision_restored():
                function = _named(function) if isinstance(function, str) else function
            after_import()
            with precision_restored():
                network = function if isinstance(function, nn.Module) else function(*arguments)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"{label} raised {one_line(error)}") from error
    if not isinstance(network, nn.Module):
        raise UsageError(f"{label} must return a torch.nn.Module, not a {type(network).__name__}")
    return private_copy(network)
