"""Users' own networks and weight files."""

import argparse
import copy
import io
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

import cfreg
from cfreg.classifier.classifier import Classifier
from cfreg.classifier.weights import load_weights
from cfreg.errors import UsageError
from support import bench, cell, cli, computed, read_csv, refused, standing, toy_arrays
from toy_networks import FACTORY, QUICK_JUDGES, USER, Then, audit, figures, trained


def test_logits_softmax_and_log_softmax_give_the_same_scores():
    expected = figures(trained())
    for ending in (nn.Softmax(1), nn.LogSoftmax(1), lambda logits: {"logits": logits}):
        assert figures(Then(trained(), ending)) == expected
    by_hand = Then(trained(), lambda logits: logits.exp() / logits.exp().sum(1, keepdim=True))
    assert figures(by_hand) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("target", ["0", "1"])
def test_a_single_output_gives_the_scores_of_its_two_logit_twin(target):
    images, labels = toy_arrays()
    np.savez("toy.npz", images=images[labels < 2], labels=labels[labels < 2])
    goal = {"target": target, "source": None}
    expected = figures(trained(2), **goal)
    for ending in (
        lambda z: z.diff(dim=1),
        lambda z: z.diff(dim=1)[:, 0],
        lambda z: z.diff(dim=1).sigmoid().squeeze(),
    ):
        assert figures(Then(trained(2), ending), **goal) == pytest.approx(expected, rel=0.02)


def test_a_saturated_sigmoid_keeps_its_gradient():
    network = Then(nn.Flatten(), lambda pixels: (100 * pixels.sum(1)).sigmoid())
    logits = Classifier(network, (1, 2, 2), outputs="probabilities")(torch.ones(1, 1, 2, 2))
    assert logits.tolist() == [[0, 400]]


def test_a_network_left_in_training_mode_is_evaluated_in_eval_mode_and_left_unchanged():
    network = trained().train()
    before = copy.deepcopy(network.state_dict())
    assert figures(network) == figures(trained().eval())
    assert network.training and all(weights.requires_grad for weights in network.parameters())
    assert all(torch.equal(before[name], tensor) for name, tensor in network.state_dict().items())


def test_missing_normalisation_stops_the_run_and_given_it_distances_stay_in_pixels():
    torch.save(trained(mean=0.9, std=0.02).state_dict(), "best.pt")
    result = audit()
    assert (
        refused(result, "chance is 33.3%", "--normalize", "--classes")
        and "test accuracy" in result.stderr
    )
    assert not Path("cache/fit").exists()
    assert (
        "outputs are logits; normalisation: mean [0.9], std [0.02]"
        in audit("--normalize=0.9/0.02").stderr
    )
    inside = nn.Sequential(
        Then(nn.Identity(), lambda x: (x - 0.9) / 0.02), trained(mean=0.9, std=0.02)
    )
    assert figures(inside) == pytest.approx(
        figures(trained(mean=0.9, std=0.02), normalize="0.9/0.02"), rel=0.02
    )


def prefixed(state, prefix):
    return {prefix + name: tensor for name, tensor in state.items()}


def save_as_on_a_gpu(state, path):
    file = io.BytesIO()
    torch.save(state, file)
    with zipfile.ZipFile(file) as saved, zipfile.ZipFile(path, "w") as archive:
        for name in saved.namelist():
            data = saved.read(name)
            moved = data.replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:0")
            assert (moved != data) == name.endswith("data.pkl")
            archive.writestr(name, moved)


class AttributeDict(dict):
    """As Lightning's."""


SAVERS = {
    "safetensors": save_file,
    "state dict": torch.save,
    "old format": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "gpu": save_as_on_a_gpu,
    "half": lambda state, path: torch.save(
        {name: tensor.double() for name, tensor in state.items()}, path
    ),
    "checkpoint": lambda state, path: torch.save(
        {
            "model_state_dict": state,
            "optimizer": {"state": {0: {"step": torch.ones(())}}},
            "best": np.float64(0.9),
            "history": np.arange(3),
            "args": argparse.Namespace(lr=0.1, out=Path("runs")),
        },
        path,
    ),
    "with counters": lambda state, path: torch.save(
        {**state, "epoch": torch.tensor(3), "criterion.pos_weight": torch.ones(3)}, path
    ),
    "data parallel": lambda state, path: torch.save({"net": prefixed(state, "module.")}, path),
    "compiled": lambda state, path: torch.save(prefixed(state, "_orig_mod."), path),
    "lightning": lambda state, path: torch.save(
        {
            "state_dict": {**prefixed(state, "model."), "loss.weight": torch.ones(3)},
            "hyper_parameters": AttributeDict(lr=0.1, args=argparse.Namespace(depth=2)),
        },
        path,
    ),
}


@pytest.mark.parametrize("form", SAVERS)
def test_weights_load_as_people_save_them(form):
    state, network = trained().state_dict(), USER["build"]()
    SAVERS[form](state, "weights.bin")
    load_weights(network, Path("weights.bin"))
    assert all(torch.equal(state[name], tensor) for name, tensor in network.state_dict().items())


def test_a_stated_key_takes_the_network_out_of_a_larger_one():
    state, network = trained().state_dict(), USER["build"]()
    torch.save({**prefixed(state, "net."), "projector.weight": torch.ones(4, 4)}, "w.pt")
    load_weights(network, Path("w.pt"), "net")
    assert torch.equal(network[-1].weight, state["6.weight"])


@pytest.mark.parametrize(
    "wrap", [lambda network: network, lambda network: {"model": network, "epoch": 3}]
)
def test_a_whole_pickled_module_is_refused_with_the_lines_that_convert_it(wrap):
    torch.save(wrap(trained()), "best.pt")
    result = audit()
    assert result.returncode == 2 and "whole pickled module" in result.stderr
    exec("\n".join(line.strip() for line in result.stderr.splitlines()[-2:]), {"torch": torch})
    load_weights(USER["build"](), Path("weights.pt"))


def test_nothing_that_a_checkpoint_names_is_run():
    class Trap:
        def __reduce__(self):
            return np.save, ("sprung.npy", 1)

    torch.save({"state_dict": trained().state_dict(), "extra": Trap()}, "best.pt")
    load_weights(USER["build"](), Path("best.pt"))
    assert not Path("sprung.npy").exists()


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda state: torch.save(trained(2).state_dict(), "w.pt"), "size mismatch for 6.weight"),
        (lambda state: torch.save({"fc.weight": torch.ones(2)}, "w.pt"), "lacks '0.weight'"),
        (
            lambda state: torch.save({**state, "7.weight": torch.ones(3, 3)}, "w.pt"),
            "no place for '7.weight'",
        ),
        (
            lambda state: torch.save({**state, "norm.weight": torch.ones(6)}, "w.pt"),
            "no place for 'norm.weight'",
        ),
        (
            lambda state: torch.save({**state, "temperature": torch.tensor(2.0)}, "w.pt"),
            "no place for 'temperature'",
        ),
        (
            lambda state: torch.save({**prefixed(state, "net."), "mean": torch.ones(1)}, "w.pt"),
            "holds 'mean' beside.*--weights-key net$",
        ),
        (
            lambda state: torch.save({"model": state, "ema": USER["build"]().state_dict()}, "w.pt"),
            "--weights-key: model, ema",
        ),
        (
            lambda state: Path("w.pt").write_text("version https://git-lfs.github.com/spec/v1"),
            "neither a safetensors",
        ),
        (lambda state: (torch.save(state, "w.pt"), os.truncate("w.pt", 900)), "cut short"),
    ],
)
def test_weights_that_do_not_fit_say_why(save, message):
    save(trained().state_dict())
    with pytest.raises(UsageError, match=message):
        load_weights(USER["build"](), Path("w.pt"))


def test_weights_overwritten_at_the_same_path_give_no_stale_result():
    tables = []
    for scale in (1, 0.2):
        network = trained()
        network[-1].weight.data *= scale
        network[-1].bias.data *= scale
        torch.save(network.state_dict(), "best.pt")
        assert audit("--out=run", metrics="relaxed-stability", perturbations="none").returncode == 0
        tables.append(float(read_csv("run/results.csv")[0]["mean"]))
    assert tables[1] < tables[0]


def test_a_network_in_a_file_is_tested_again_only_when_something_that_it_reads_has_changed():
    torch.save(trained().state_dict(), "best.pt")
    Path("scale.txt").write_text("1")
    Path("scaled.py").write_text(
        f"{FACTORY}\n"
        "def make():\n"
        "    network, scale = build(), float(open('scale.txt').read())\n"
        "    network.register_forward_hook(lambda _, __, logits: scale * logits)\n"
        "    return network"
    )

    def tested_and_stability():
        flags = ["--classifier=scaled.py:make", "--out=run"]
        assert audit(*flags, metrics="relaxed-stability", perturbations="none").returncode == 0
        return "multiclass/0/classifier" in computed("run"), float(
            read_csv("run/results.csv")[0]["mean"]
        )

    first, again = tested_and_stability(), tested_and_stability()
    Path("scale.txt").write_text("0.2")
    edited = tested_and_stability()
    assert (first[0], again[0], edited[0]) == (True, False, True) and edited[1] < first[1] == again[
        1
    ]


def test_a_network_that_loads_its_own_weights_is_tested_in_every_command():
    """It may read them through a compiled library, which cfreg cannot watch."""
    torch.save(trained().state_dict(), "best.pt")
    Path("whole.py").write_text(
        f"{FACTORY}\ndef make():\n    import torch\n    network = build()\n"
        "    network.load_state_dict(torch.load('best.pt'))\n    return network"
    )
    for _ in ("first", "again"):
        run = bench(
            "identity", classifier="whole.py:make", perturbations="none", metrics="validity"
        )
        assert "multiclass/0/classifier" in computed(run.path)


def test_without_a_gradient_the_plugins_that_need_one_are_skipped():
    network = Then(trained(), lambda logits: torch.from_numpy(logits.numpy()))
    tiny = {"black_box": True, "warmup_steps": 2, "steps": 2}
    run = bench(
        "wachter,nearest,countergan",
        classifier=network,
        perturbations="gaussian,gradient",
        countergan=tiny,
    )
    assert (
        standing(run, "wachter")["reason"]
        == "skipped: it needs a gradient, and the classifier has none"
    )
    assert cell(run, "nearest", "validity", "gradient")["status"] == "skipped" and not run.failed
    assert cell(run, "countergan", "validity")["status"] == "ok"


def test_changed_models_from_checkpoints_and_from_a_training_function():
    torch.save(trained().state_dict(), "best.pt")
    near, never_target = trained(), trained()
    near[-1].bias.data[2] += 0.01
    torch.save(near.state_dict(), "near.pt")
    never_target[-1].bias.data[2] = -1e3

    def rates(*more):
        result = audit(
            "--set=checkpoints.files=near.pt,other.pt",
            "--out=run",
            *more,
            perturbations="checkpoints,retrain",
        )
        rows = [row for row in read_csv("run/results.csv") if row["metric"] == "invalidation-rate"]
        return result.stdout, [(row["mean"], row["status"]) for row in rows]

    torch.save(never_target.state_dict(), "other.pt")
    table, found = rates()
    assert found == [("0", "ok"), ("", "skipped")] and "--train" in table
    assert "1 of the 2 models of checkpoints lost more" in table
    near[-1].bias.data[2] += 0.01
    torch.save(near.state_dict(), "other.pt")
    table, found = rates("--train=model.py:train")
    assert "models of checkpoints lost more" not in table
    assert found[0] == ("0", "ok") and found[1][1] == "ok"
    assert refused(cli("verify", "run", "--workers=0"), "--classifier")
    assert cli("verify", "run", "--workers=0", "--classifier=model.py:build").returncode == 0


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (nn.Conv2d(3, 3, 16), "--channels"),
        (
            nn.Sequential(nn.Flatten(), nn.Linear(256, 10)),
            r"\[\d+, 10\], but the data has 3 classes",
        ),
        (nn.Sequential(nn.Flatten(), nn.Linear(256, 3), nn.Sigmoid()), "--outputs"),
        (
            Then(nn.Flatten(), lambda x: nn.functional.dropout(1 + x[:, :3])),
            "random even in eval mode",
        ),
    ],
)
def test_a_network_that_does_not_suit_the_data_says_why(network, message):
    with pytest.raises(UsageError, match=message):
        bench("nearest", classifier=network)


def test_a_wrong_factory_is_one_line():
    torch.save(trained().state_dict(), "best.pt")
    assert refused(audit("--classifier=model.py:biuld"), "did you mean 'build'")
    assert refused(audit("--classifier=model.py:train"), "model.py:train raised TypeError")


def test_features_are_what_enters_the_hidden_layers_of_any_network():
    network = nn.Sequential(
        nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8, 5), nn.Tanh(), nn.Linear(5, 3)
    )
    classifier, images = Classifier(network, (1, 4, 4)), torch.rand(2, 1, 4, 4)
    assert torch.equal(classifier.features(images, 0), network[:3](images))
    assert torch.equal(classifier.features(images), network[:5](images))


def test_a_live_module_can_be_verified_exported_and_explained_from_python():
    task = {"data": "toy.npz", "target": 2, "classifier": trained(), "workers": 0, "device": "cpu"}
    assert cfreg.verify(bench("nearest", **task).path, classifier=trained(), workers=0) == []
    cfreg.export("task", perturbations="none", factuals=4, **task)
    assert np.load("task/inputs.npz")["images"].shape == (4, 1, 16, 16)
    Image.fromarray(toy_arrays()[0][0]).save("bar.png")
    (explanation,) = cfreg.explain("bar.png", "nearest", **task, **QUICK_JUDGES)
    assert explanation.before["2"] < 0.5 < explanation.after[
        "2"
    ] and explanation.counterfactual.shape == (1, 16, 16)
