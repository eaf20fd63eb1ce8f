"""These need a CUDA device, and skip without one."""

import json

import pytest
import torch
from safetensors.torch import load_file

import cfreg
from support import bench, cli

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def test_every_plugin_runs_on_the_gpu_and_the_run_verifies_on_the_cpu():
    run = bench("all", perturbations="all", metrics="all", device="cuda", workers=None)
    assert not run.failed, str(run)
    assert json.loads((run.path / "run.json").read_text())["hardware"]["devices"][0] == "cuda:0"
    plain = bench("nearest", device="cuda")
    assert cli("verify", plain.path, "--workers=0").returncode == 0


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_the_device_is_honoured(device):
    class Where(cfreg.Explainer):
        def fit(self):
            return {"image": self.task.train[0]}

        def explain(self, images, seeds):
            tensors = (images, self.state["image"], next(self.task.classifier.parameters()))
            assert {str(tensor.device) for tensor in tensors} == {device}
            return images

    assert not bench([Where], device=device).failed


def test_perturbations_draw_the_same_on_every_device():
    names = ("gaussian", "ball", "masking", "affine")
    runs = [bench("identity", perturbations=names, device=device) for device in ("cpu", "cuda")]
    for name in names:
        on_cpu, on_gpu = (
            load_file(run.path / f"evidence/multiclass/0/perturb/{name}/0.safetensors")
            for run in runs
        )
        torch.testing.assert_close(on_cpu["images"], on_gpu["images"])
