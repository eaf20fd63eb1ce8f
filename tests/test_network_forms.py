"""However a network is wrapped, it gives the results of its plain twin, or a message with the true
cause.
"""

import collections
import functools
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn

import cfreg
from cfreg.classifier.classifier import Classifier
from cfreg.classifier.probe import Probe
from cfreg.classifier.torch_state import known_state
from cfreg.classifier.user_code import call_for_network
from cfreg.classifier.weights import load_weights
from cfreg.errors import UsageError
from saved_data import write_folder
from support import bench, cell, cli, computed, refused, toy_arrays, toy_flags
from toy_networks import FACTORY, QUICK_JUDGES, USER, Then, audit, figures, trained

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
IMAGES, LABELS = toy_arrays()
BATCH = torch.tensor(IMAGES[:8, None]) / 255
TASK = {"data": "toy.npz", "workers": 0, "device": "cpu", "quiet": True}


def before(function, network):
    return nn.Sequential(Then(nn.Identity(), function), network)


def standardized(images):
    images = images - 0.1 * images.mean((1, 2, 3), keepdim=True)
    return images / (1 + 0.1 * images.std((1, 2, 3), keepdim=True))


def standardized_in_place(images):
    images -= 0.1 * images.mean((1, 2, 3), keepdim=True)
    images /= 1 + 0.1 * images.std((1, 2, 3), keepdim=True)
    return images


def test_a_network_that_overwrites_its_input_has_the_scores_of_its_twin():
    assert figures(before(standardized_in_place, trained())) == pytest.approx(
        figures(before(standardized, trained()))
    )


def with_weight_norm(network):
    nn.utils.weight_norm(network[-1])
    return network


ENDINGS = [
    lambda z: z,
    lambda z: z.squeeze(),
    lambda z: z.softmax(1).squeeze(),
    lambda z: z.squeeze().log_softmax(1),
    lambda z: z[:, :, None, None],
    lambda z: {"logits": z},
]


@given(
    inner=st.sampled_from(
        [lambda n: n, with_weight_norm, lambda n: torch.jit.trace(n.eval(), BATCH)]
    ),
    start=st.sampled_from([standardized, standardized_in_place]),
    ending=st.sampled_from(ENDINGS),
    outer=st.sampled_from(
        [lambda n: n, nn.DataParallel, functools.partial(torch.compile, backend="eager")]
    ),
    rows=st.integers(1, 3),
)
def test_any_way_of_wrapping_a_network_gives_the_same_probabilities_and_gradients(
    inner, start, ending, outer, rows
):
    def results(network):
        network, images = call_for_network(network), BATCH[:rows].clone().requires_grad_()
        classifier = Classifier(
            network, BATCH.shape[1:], **Probe(network, BATCH, None, False).wrapping("auto")
        )
        logits = classifier(images)
        return (
            logits.softmax(1),
            torch.autograd.grad(logits.log_softmax(1)[:, 2].sum(), images),
            images,
        )

    wrapped = outer(Then(before(start, inner(trained())), ending))
    torch.testing.assert_close(
        results(wrapped), results(before(standardized, trained())), rtol=1e-3, atol=1e-4
    )


def explained(network, **settings):
    Image.fromarray(IMAGES[0]).save("bar.png")
    return cfreg.explain(
        "bar.png", "nearest", classifier=network, **TASK | QUICK_JUDGES | settings
    )[0]


def test_one_image_behaves_like_any_batch():
    assert explained(Then(trained(), torch.squeeze), target=2).before == pytest.approx(
        explained(trained(), target=2).before, abs=1e-6
    )


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (
            lambda: before(lambda x: x - x.mean(), trained()),
            "depend on the other images in its batch",
        ),
        (lambda: Then(trained(), lambda z: z.T), "not a row for each"),
        (lambda: before(lambda x: x.half(), trained()).half(), "casts to another precision"),
        (lambda: torch.ao.quantization.quantize_dynamic(trained(), {nn.Linear}), "is quantised"),
        (
            lambda: torch.export.export(trained().eval(), (BATCH,)).module(),
            "is a torch.export program",
        ),
    ],
)
def test_a_form_that_cannot_work_is_refused_with_its_true_cause(build, cause):
    with pytest.raises(UsageError, match=cause):
        Probe(call_for_network(build), BATCH, None, False).wrapping("auto")


def follow(error, lines, **names):
    exec(
        "\n".join(line.strip() for line in str(error.value).splitlines()[-lines:]),
        {"torch": torch, **names},
    )


def test_the_line_that_picks_the_scores_from_a_tuple_works():
    network = Then(trained(), lambda z: (z, z.sum()))
    with pytest.raises(UsageError, match="returns a tuple") as error:
        Probe(network, BATCH, None, False)
    follow(error, 1, network=network)
    assert torch.equal(Probe(network, BATCH, None, False).scores, trained().eval()(BATCH))


@pytest.mark.parametrize("form", ["torch.jit.script", "torch.nn.DataParallel", "with_weight_norm"])
def test_a_factory_in_a_package_may_return_a_wrapped_network(form, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    package = Path(f"models_{form.rpartition('.')[2]}")
    package.mkdir()
    (package / "net.py").write_text(FACTORY)
    torch.save(trained().state_dict(), "best.pt")
    (package / "make.py").write_text(
        f"import torch\nfrom .net import build\nfrom {package} import net\n"
        "def with_weight_norm(n): torch.nn.utils.weight_norm(n[-1]); return n\n"
        f"def make(): n = build(); n.load_state_dict(torch.load('best.pt')); return {form}(n)"
    )
    changed = {
        "perturbations": "weight-noise",
        "metrics": "validity,proximity-l1,invalidation-rate",
    }
    runs = [
        bench("wachter", classifier=network, **changed)
        for network in (f"{package}/make.py:make", trained())
    ]
    assert not runs[0].failed
    for metric in ("validity", "proximity-l1"):
        assert cell(runs[0], "wachter", metric)["mean"] == pytest.approx(
            cell(runs[1], "wachter", metric)["mean"], 0.02
        )


class Config(dict):
    def __init__(self, **values):
        super().__init__(values)
        self.frozen = True


def holds(state, path):
    network = USER["build"]()
    load_weights(network, Path(path))
    return all(torch.equal(state[name], tensor) for name, tensor in network.state_dict().items())


def beside_containers(state):
    history = collections.defaultdict(list, loss=[0.5], best=[np.float64(1)])
    return {"history": history, "cfg": Config(a=Config(b=1)), "model": state}


def test_weights_load_beside_and_inside_other_containers():
    state = trained().state_dict()
    for content in (
        beside_containers(state),
        Config(model=state, epoch=3),
        {"model": state, "recent": collections.deque([1])},
    ):
        torch.save(content, "best.pt")
        assert holds(state, "best.pt")


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda n: torch.jit.trace(n, BATCH).save("best.pt2"), "TorchScript"),
        (
            lambda n: torch.export.save(torch.export.export(n, (BATCH,)), "best.pt2"),
            "torch.export program",
        ),
        (
            lambda n: torch.save(
                beside_containers(n), "best.pt2", _use_new_zipfile_serialization=False
            ),
            "objects",
        ),
        (
            lambda n: torch.save(beside_containers(n.state_dict()), "best.pt2", pickle_protocol=4),
            "pickled in a form",
        ),
    ],
)
def test_the_lines_that_convert_a_weights_file_work(save, cause):
    save(trained().eval())
    with pytest.raises(UsageError, match=cause) as error:
        holds({}, "best.pt2")
    follow(error, 2)
    assert holds(trained().state_dict(), "weights.pt")


@pytest.mark.parametrize("outputs", ["auto", "probabilities", "logits"])
def test_sigmoids_are_never_taken_for_a_softmax(outputs):
    with pytest.raises(UsageError, match="--outputs multilabel --label NAME"):
        Probe(Then(trained(), torch.sigmoid), BATCH, None, False).wrapping(outputs)


def test_one_output_of_a_multi_label_network_is_a_binary_task():
    def one_against_rest(logits):
        return logits - (logits[:, None] - 1e4 * torch.eye(3)).logsumexp(2)

    sigmoids = Then(trained(), lambda z: one_against_rest(z).sigmoid())
    np.savez("matrix.npz", images=IMAGES, labels=np.eye(3)[LABELS])
    np.savez("binary.npz", images=IMAGES, labels=LABELS == 2)
    twin = Then(trained(), lambda z: one_against_rest(z)[:, 2])
    expected = figures(twin, data="binary.npz", source=None, target=1)
    chosen = {"outputs": "multilabel", "label": 2}
    for network in (sigmoids, Then(trained(), one_against_rest)):
        assert figures(
            network, data="matrix.npz", source=None, target=None, **chosen
        ) == pytest.approx(expected)
    found = explained(sigmoids, **chosen)
    own = sigmoids.eval()(torch.tensor(found.counterfactual[None]) / 255)[0, 2].item()
    assert found.target == "2" and found.after == pytest.approx(
        {"not 2": 1 - own, "2": own}, abs=1e-6
    )
    with pytest.raises(UsageError, match="--outputs multilabel"):
        explained(trained(), label=2)


def among_a_thousand(logits):
    """The three classes as ImageNet's goldfish, tabby and second crane."""
    return logits.new_full((len(logits), 1000), -3.0).index_copy(
        1, torch.tensor([1, 281, 517]), logits
    )


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        (("Goldfish", "tabby", "crane"), "imagenet"),
        (("1", "281", "517"), "imagenet"),
        (("n00000001", "Tabby_cat", "c"), "names.txt"),
        (("a", "b", "c"), "1=a,281=b,517=c"),
    ],
)
def test_folders_map_to_some_outputs_of_a_larger_network(folders, classes, capsys):
    lines = {1: "n00000001 goldfish", 281: "tabby, tabby cat", 517: "c"}
    Path("names.txt").write_text("\n".join(lines.get(output, "twin") for output in range(1000)))
    network, root = Then(trained(), among_a_thousand), write_folder("set", names=folders)
    target = 517 if folders[2].isdecimal() else folders[2]
    settings = {"data": root, "size": 16, "classes": classes, "target": target, "quiet": False}
    found = explained(network, **settings)
    assert list(found.before.values()) == pytest.approx(
        network.eval()(BATCH[:1]).softmax(1)[0].tolist(), abs=1e-6
    )
    assert list(found.after).index(found.target) == np.argmax(list(found.after.values())) == 517
    assert max(map(len, capsys.readouterr().err.splitlines())) < 200


def test_the_numbering_that_a_larger_network_asks_for_works_and_a_shared_name_is_not_guessed():
    settings = {
        "data": write_folder("set", names=("1", "281", "517")),
        "size": 16,
        "source": None,
        "target": "517",
    }
    network = Then(trained(), among_a_thousand)
    with pytest.raises(UsageError, match="but the data has 3 classes") as error:
        bench("nearest", classifier=network, **settings)
    run = bench("nearest", classifier=network, classes=str(error.value).split("'")[-2], **settings)
    assert not run.failed and cfreg.verify(run.path, classifier=network, workers=0) == []
    Path("names.txt").write_text("1\n281\n517\n517\n")
    with pytest.raises(UsageError, match="outputs 2, 3 of the classifier are all called '517'"):
        bench("nearest", classifier=network, classes="names.txt", **settings)


@pytest.mark.parametrize(
    ("expects", "options"),
    [("x[:, :1] / 255", "--normalize 0-255"), ("x[:, 2:]", "--normalize none --channel-order bgr")],
)
def test_poor_accuracy_names_a_preprocessing_that_mends_it(expects, options):
    np.savez("toy.npz", images=np.stack([IMAGES, 0 * IMAGES, 0 * IMAGES], 1), labels=LABELS)
    torch.save(trained().state_dict(), "best.pt")
    Path("own.py").write_text(
        f"{FACTORY}\n"
        "def make():\n"
        "    n = build()\n"
        f"    n.register_forward_pre_hook(lambda _, given: (lambda x: {expects})(*given))\n"
        "    return n"
    )
    command = ["--classifier=own.py:make", "--dry-run", "--min-accuracy=0"]
    stopped = audit(*command)
    assert refused(stopped, "seems to expect other input")
    advised = re.search(r"With (.*) its balanced accuracy", stopped.stderr)[1]
    assert audit(*command, "--normalize=none").returncode == 0
    warned = audit(*command[:2], "--min-accuracy=0.01", "--normalize=none")
    assert warned.returncode == 0 and f"than were stated. With {options}" in warned.stderr
    mended = audit(*command, *advised.split()).stderr
    assert advised == options and "other input" not in mended and "test accuracy 100.00%" in mended


def test_a_stated_preprocessing_that_is_clearly_worse_is_named_in_the_report():
    network = before(lambda x: x / 255, trained())
    settings = {
        "normalize": "none",
        "min_accuracy": 0.01,
        "perturbations": "none",
        "metrics": "validity",
    }
    run = bench("identity", classifier=network, source="all", **settings)
    for report in ("report.html", "leaderboard.md"):
        assert (
            "the classifier may expect other input or other classes than were stated"
            in (run.path / report).read_text()
        )


def test_grey_images_for_a_colour_network_are_told_to_get_three_channels():
    network = before(
        lambda x: (x * torch.ones(3, 1, 1)).mean(1, keepdim=True) * 0.226 + 0.449, trained()
    )
    with pytest.raises(UsageError, match="add --channels 3"):
        bench("nearest", classifier=network, normalize="imagenet")
    assert explained(network, normalize="imagenet", channels=3, target=2).after["2"] > 0.5


def precision():
    backends = torch.backends
    switches = (
        backends,
        backends.cuda.matmul,
        backends.cudnn.conv,
        backends.mkldnn.matmul,
        backends.mkldnn.conv,
    )
    return [s.fp32_precision for s in switches], torch.get_default_dtype(), torch.is_grad_enabled()


@pytest.mark.parametrize(
    "line",
    [
        "torch.backends.fp32_precision = 'tf32'",
        "torch.backends.cudnn.conv.fp32_precision = 'ieee'; "
        "torch.backends.mkldnn.conv.fp32_precision = 'bf16'",
        "torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True",
        "torch.set_float32_matmul_precision('medium'); torch.set_grad_enabled(False)",
    ],
)
def test_precision_is_cfregs_whatever_the_users_file_or_program_sets(line):
    Path("model.py").write_text(f"import torch\n{line}\n{FACTORY}")
    outside = precision()
    with known_state(0):
        ours = precision()
        call_for_network("model.py:build")
        assert precision() == ours
        exec(line)
        callers = precision()
        with known_state(0):
            assert precision() == ours
        assert precision() == callers
    assert precision() == outside


def test_an_edited_module_that_the_training_file_imports_is_trained_with():
    torch.save(trained().state_dict(), "best.pt")
    Path("recipe.py").write_text(
        "def train(dataset, seed):\n"
        "    from edited import core\n"
        "    return core.train(dataset, seed)"
    )
    Path("edited").mkdir()

    def retrains(source):
        Path("edited/core.py").write_text(source)
        flags = ["--train=recipe.py:train", "--out=run", "--set=retrain.draws=1"]
        assert audit(*flags, perturbations="retrain", metrics="invalidation-rate").returncode == 0
        step = "multiclass/0/change/retrain/0/0"
        return step in computed("run"), Path(f"run/evidence/{step}.safetensors").read_bytes()

    first, again, edited = (
        retrains(FACTORY),
        retrains(FACTORY),
        retrains(FACTORY.replace("range(60)", "range(100)")),
    )
    assert (first[0], again[0], edited[0]) == (True, False, True) and edited[1] != first[1]


def test_features_carry_the_whole_signal_of_a_network_with_gates_and_skips():
    network = torchvision.models.efficientnet_b0(num_classes=3)
    classifier = Classifier(network, (3, 64, 64))
    assert min(classifier.features(torch.rand(2, 3, 64, 64), 0.4).shape[2:]) > 1
    blocks = [block for block in network.modules() if getattr(block, "use_res_connect", False)]
    branches = {layer for block in blocks for layer in list(block.block[1:].modules())}
    gates = {layer for name, layer in network.named_modules() if name.endswith(("fc1", "fc2"))}
    assert len(classifier._hidden_layers) > 10 and not (branches | gates) & set(
        classifier._hidden_layers
    )


def test_the_built_in_network_learns_a_rare_target_and_shows_its_balanced_accuracy():
    images, labels = toy_arrays(1800)
    rows = np.r_[np.flatnonzero(labels != 1), np.flatnonzero(labels == 1)[:20]]
    np.savez("toy.npz", images=images[rows], labels=labels[rows] == 1)
    result = cli(
        "bench", "--explainers=nearest", *toy_flags(source="0", target="1", perturbations="none")
    )
    assert float(re.search(r"balanced ([\d.]+)%", result.stderr)[1]) > 90


def test_multilabel_without_a_label_is_one_line():
    torch.save(trained().state_dict(), "best.pt")
    assert refused(audit("--outputs=multilabel"), "--label")
