"""`hub-prior`: a pretrained `diffusers` model in the place of `diffusion-prior`, with no
training.
"""

import hashlib
from collections.abc import Mapping
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from pydantic import DirectoryPath, model_validator
from torch import Tensor
from torch.nn.functional import pad

import cfreg
from cfreg.nn import mixed_precision

FILES = ["*.json", "*diffusion_pytorch_model.safetensors"]
MORE_LIKE_DDPM = ("DDPMParallelScheduler", "DDIMParallelScheduler", "RePaintScheduler")


class Pretraining(cfreg.Settings):
    model: str | None = None
    """A model's name on huggingface.co, such as `google/ddpm-cifar10-32`. It is downloaded on first
    use.
    """
    revision: str = "main"
    """Its branch or commit. A branch is held at the commit that it had then, until the cache is
    pruned.
    """
    folder: DirectoryPath | None = None
    """A folder that `save_pretrained` wrote, in the place of `model`."""

    @model_validator(mode="after")
    def _one_place(self) -> "Pretraining":
        if self.model and self.folder:
            raise ValueError("give model or folder, not both")
        return self


def _downloaded(name: str, revision: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=FILES))
    except Exception as error:
        raise cfreg.UsageError(
            f"cannot download {name} ({type(error).__name__}). Check the name and the network; or "
            f"fetch it elsewhere with `hf download {name} --local-dir DIR`, and give --set "
            "hub-prior.folder=DIR"
        ) from None


def _weights_file(folder: Path) -> Path:
    for place in (folder / "unet", folder):
        if (file := place / "diffusion_pytorch_model.safetensors").is_file():
            return file
    raise cfreg.UsageError(
        f"{folder} holds no diffusion_pytorch_model.safetensors, and no other weights are loaded"
    )


def _schedule(diffusers: Any, folder: Path) -> Any:
    """Many schedulers sample one kind of model, which was trained on DDPM's noise.

    No other kind can be read so.
    """
    config = diffusers.DDPMScheduler.load_config(folder)
    kind, predicts = config.get("_class_name"), config.get("prediction_type", "epsilon")
    alike = {*diffusers.schedulers.KarrasDiffusionSchedulers.__members__, *MORE_LIKE_DDPM} - {
        "EDMEulerScheduler"
    }
    has_other_times = config.get("use_flow_sigmas") or config.get("timestep_type") == "continuous"
    if (
        kind not in alike
        or predicts not in ("epsilon", "v_prediction", "sample")
        or has_other_times
    ):
        raise cfreg.UsageError(
            f"the model's {kind} does not describe DDPM's noise; score SDE, consistency, EDM and "
            "flow matching models cannot be a prior"
        )
    return diffusers.DDPMScheduler.from_config(config)


@lru_cache(maxsize=1)
def _loaded(
    version: str, name: str | None, folder: Path | None, device: torch.device
) -> tuple[Any, Any]:
    """The network and its schedule.

    They are large and frozen, so a worker keeps them from step to step.
    """
    diffusers: Any = import_module("diffusers")  # an extra, and slow to import

    folder = folder or _downloaded(str(name), version)
    place = _weights_file(folder).parent
    kind = diffusers.UNet2DModel.load_config(place)["_class_name"]
    if kind != "UNet2DModel":
        raise cfreg.UsageError(
            f"{name or folder} is a {kind}; a prior must be a UNet2DModel that denoises pixels"
        )
    network = diffusers.UNet2DModel.from_pretrained(
        place, use_safetensors=True, low_cpu_mem_usage=False
    )
    if (
        network.config.in_channels not in (1, 3)
        or network.config.num_class_embeds
        or (folder / "vqvae").exists()
    ):
        raise cfreg.UsageError(
            f"{name or folder} is not an unconditional model of grey or colour pixels"
        )
    schedule = _schedule(
        diffusers, folder / "scheduler" if (folder / "scheduler").is_dir() else folder
    )
    return network.eval().requires_grad_(False).to(
        device, memory_format=torch.channels_last
    ), schedule


class HubPrior(cfreg.Prior):
    pretraining: Pretraining
    knows_classes = False

    def pretrain(self) -> Mapping[str, Tensor]:
        """Its state is only the model's version, through which that enters the cache key of every
        user.
        """
        chosen = self.pretraining
        if not (chosen.model or chosen.folder):
            raise cfreg.Skip(
                "no model was named (--set hub-prior.model=NAME, or hub-prior.folder=DIR)"
            )
        if not find_spec("diffusers"):
            raise cfreg.UsageError(
                "it needs diffusers: from a clone of cfreg, run `pip install 'plugins/dime[hub]'`"
            )
        if chosen.folder:
            files = [_weights_file(chosen.folder), *sorted(chosen.folder.rglob("*.json"))]
            version = hashlib.sha256(
                b"".join(hashlib.sha256(file.read_bytes()).digest() for file in files)
            ).hexdigest()
        else:
            # A snapshot is named after its commit.
            version = _downloaded(str(chosen.model), chosen.revision).name
        # Fails here, not in every block.
        _loaded(version, chosen.model, chosen.folder, self.task.device)
        return {"version": torch.tensor(list(version.encode()), dtype=torch.uint8)}

    def denoise(self, noisy: Tensor, deviation: float, labels: Tensor | None = None) -> Tensor:
        """As that of `diffusion-prior`, except that `labels` make no difference."""
        version = bytes(self.pretrained["version"].tolist()).decode()
        with torch.random.fork_rng(devices=[]):  # only a worker's first step builds the network
            network, schedule = _loaded(
                version, self.pretraining.model, self.pretraining.folder, self.task.device
            )
        signal = 1 / (1 + (2 * deviation) ** 2)  # the model's pixels span [-1, 1]
        time = int((schedule.alphas_cumprod - signal).abs().argmin())

        channels, height, width = noisy.shape[1:]
        wanted, unit = network.config.in_channels, 2 ** (len(network.config.block_out_channels) - 1)
        if wanted < channels:
            raise cfreg.Skip("the model is grey, and the images are in colour")
        sample = signal**0.5 * (2 * noisy - 1).expand(-1, wanted, -1, -1)
        sample = pad(sample, (0, -width % unit, 0, -height % unit), "reflect")
        with mixed_precision(noisy.device):
            output = (
                network(sample.contiguous(memory_format=torch.channels_last), time)
                .sample[:, :wanted]
                .float()
            )
        clean: Tensor = {
            "epsilon": (sample - (1 - signal) ** 0.5 * output) / signal**0.5,
            "v_prediction": signal**0.5 * sample - (1 - signal) ** 0.5 * output,
            "sample": output,
        }[schedule.config.prediction_type][..., :height, :width]
        return ((clean if wanted == channels else clean.mean(1, keepdim=True)) + 1) / 2
