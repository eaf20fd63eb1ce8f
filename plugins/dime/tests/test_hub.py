"""A pretrained prior, with a tiny local model."""

from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

import cfreg
from cfreg.testing import fitted
from cfreg_dime import hub
from support import bench, cell, computed, toy_arrays


def save_model(folder="model", seed=0, **options):
    torch.manual_seed(seed)
    blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
    network = UNet2DModel(
        block_out_channels=(4, 4),
        layers_per_block=1,
        norm_num_groups=2,
        add_attention=False,
        **blocks,
    )
    DDPMPipeline(network, DDPMScheduler(clip_sample=False)).save_pretrained(folder, **options)
    return network


def run(explainer="dime", **model):
    np.savez("toy.npz", **dict(zip(("images", "labels"), toy_arrays(), strict=True)))
    settings = {explainer: {"prior": "hub-prior", "steps": 2}, "hub-prior": model}
    return bench(explainer, perturbations="gaussian", metrics="validity", **settings)


def test_its_estimate_is_that_of_diffusers_own_scheduler():
    network, schedule, time = save_model(), DDPMScheduler(clip_sample=False), 200
    images, noise = torch.rand(2, 3, 16, 16), torch.randn(2, 3, 16, 16)
    sample = schedule.add_noise(2 * images - 1, noise, torch.tensor(time))
    expected = schedule.step(network(sample, time).sample, time, sample).pred_original_sample
    deviation = float((1 / schedule.alphas_cumprod[time] - 1).sqrt() / 2)
    found = fitted("hub-prior", {"folder": "model"}).denoise(images + deviation * noise, deviation)
    # It may compute in bfloat16.
    torch.testing.assert_close(2 * found - 1, expected, atol=0.05, rtol=0)


def test_a_worker_loads_it_once_and_other_weights_give_other_rows():
    save_model()
    hub._loaded.cache_clear()
    first = run(folder="model")
    assert not first.failed and cell(first, "dime", "validity")["n"] == 10
    assert not run("retouch", folder="model").failed and hub._loaded.cache_info().misses == 1
    save_model(seed=1)
    assert "multiclass/0/explain/dime/none/0" in computed(run(folder="model").path)


def test_a_named_model_is_held_at_its_commit(monkeypatch):
    save_model("snapshots/abc123")
    asked = []

    def download(name, revision, allow_patterns):
        asked.append((name, revision))
        return str(Path("snapshots/abc123").absolute())

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert not run(model="someone/tiny").failed
    assert asked == [("someone/tiny", "main"), ("someone/tiny", "abc123")]


def test_what_cannot_be_loaded_says_what_to_do(monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)
    assert "hub-prior.folder=DIR" in cell(run(model="someone/absent"), "dime", "validity")["reason"]
    assert "no model was named" in cell(run(), "dime", "validity")["reason"]
    save_model(safe_serialization=False)
    assert "no other weights are loaded" in cell(run(folder="model"), "dime", "validity")["reason"]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ScoreSdeVeScheduler", {}),
        ("CMStochasticIterativeScheduler", {}),
        ("FlowMatchEulerDiscreteScheduler", {}),
        ("EDMEulerScheduler", {}),
        (
            "DPMSolverMultistepScheduler",
            {"use_flow_sigmas": True, "prediction_type": "flow_prediction"},
        ),
    ],
)
def test_a_model_of_other_noise_than_ddpms_is_refused(kind, options):
    save_model()
    getattr(diffusers, kind)(**options).save_pretrained("model/scheduler")
    with pytest.raises(cfreg.UsageError, match=f"{kind} does not describe DDPM's noise"):
        fitted("hub-prior", {"folder": "model"})


def test_another_sampler_of_ddpms_noise_gives_the_same_estimate():
    save_model()
    images = torch.rand(2, 3, 16, 16)
    expected = fitted("hub-prior", {"folder": "model"}).denoise(images, 0.3)
    diffusers.DDIMScheduler().save_pretrained("model/scheduler")
    assert torch.equal(fitted("hub-prior", {"folder": "model"}).denoise(images, 0.3), expected)
