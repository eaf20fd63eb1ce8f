"""Times REVISE and relaxed stability against plain baselines on the same networks, on one thread.

A plain baseline takes one image at a time, in the default memory layout and float32, through
networks written the usual way. REVISE's is the study's search: 700 steps of torch's Adam at rate
0.1.
"""

import copy
import time
from types import SimpleNamespace

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from cfreg.classifier.built_in import Recipe, train_cnn
from cfreg.classifier.classifier import Classifier
from cfreg.classifier.images import Images
from cfreg.data import open_data
from cfreg.data.dataset import DataSettings
from cfreg.plugin.building import instantiate, resolve_settings
from cfreg.plugin.registry import Registry
from cfreg.plugin.settings import GivenSettings
from cfreg_metrics.relaxed_stability import RelaxedStability
from cfreg_revise.explainer import Revise
from cfreg_revise.prior import VaePrior
from publishing import show

SOURCES, TARGET = (0, 3, 4, 5, 9), 8
# Both searches get every image: among 20, one that ends in another local minimum moves the mean
# objective by 3%.
FACTUALS, STABILITY_FACTUALS = 100, 20


def timed(work):
    began = time.perf_counter()
    result = work()
    return result, time.perf_counter() - began


class FlopCounter(TorchDispatchMode):
    """Counts convolutions and matrix products. torch's own counter cannot follow
    `autograd.grad`.
    """

    total = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if formula := flop_registry.get(func.overloadpacket):
            self.total += formula(*args, **(kwargs or {}), out_val=result)
        return result


def flops(work):
    with FlopCounter() as counter:
        work()
    return counter.total


def plain(network):
    network = copy.deepcopy(network)
    for weights in network.parameters():
        weights.data = torch.empty(weights.shape).copy_(weights)
    return network


def plain_classifier(cnn):
    blocks = [
        layer
        for convolution in cnn.convolutions
        for layer in (convolution, nn.ReLU(), nn.MaxPool2d(2))
    ]
    return plain(nn.Sequential(*blocks, nn.Flatten(), cnn.hidden, cnn.output))


def objective(classifier, candidates, images, search):
    logits = classifier(candidates)
    distance = (candidates - images).abs().flatten(1).sum(1)
    loss = (
        search.distance_weight * distance - (logits / search.temperature).log_softmax(1)[:, TARGET]
    )
    return loss, logits.argmax(1) == TARGET


def plain_revise(revise, vae, classifier, image):
    code = vae.encode(image[None]).requires_grad_()
    optimizer, best, best_loss = torch.optim.Adam([code], 0.1), image, torch.inf
    for _ in range(700):
        candidate = vae.decode(code)
        loss, valid = objective(classifier, candidate, image[None], revise.settings)
        if valid and loss < best_loss:
            best, best_loss = candidate[0].detach(), loss.item()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        code.data = code.data.renorm(2, 0, revise.settings.radius * revise.used["vae"].typical_norm)
    return best


def settings_of(name, preset, **values):
    return resolve_settings(GivenSettings(Registry().find(name).spec, name, (preset,), values))


def compare_revise(task, reference, images):
    revise = instantiate(Revise, task=task, **settings_of("revise", "quick"))
    prior = instantiate(VaePrior, task=task, **settings_of("vae-prior", "quick"))
    prior.pretrained = {name: tensor.detach() for name, tensor in prior.pretrain().items()}
    revise.used, vae = {"vae": prior}, plain(prior.vae)
    torch.optim.Adam([torch.zeros(1)])  # its first use imports for seconds
    fast, fast_seconds = timed(lambda: revise.explain(images, []))
    slow, slow_seconds = timed(
        lambda: torch.stack([plain_revise(revise, vae, reference, image) for image in images])
    )
    _, single_seconds = timed(lambda: [revise.explain(image[None], []) for image in images])
    fast_each, slow_each = fast_seconds / len(images), slow_seconds / len(images)
    results = []
    for found in (fast, slow):
        loss, valid = objective(reference, found, images, revise.settings)
        results.append(f"validity {valid.float().mean():.2f}, mean objective {loss.mean():.4f}")
    times = f"{fast_each * 1e3:.1f} ms against {slow_each * 1e3:,.0f} ms an image"
    speedup = (
        f"{slow_each / fast_each:.0f}× ({times}; batching alone gives "
        f"{single_seconds / fast_seconds:.1f}×)"
    )
    rate = flops(lambda: revise.explain(images, [])) / fast_seconds / 1e9
    return fast, [f"REVISE, {len(images)} images", speedup, f"{rate:.0f}", *results]


def plain_stability(classifier, centre, samples, deviation):
    def m(image):
        return classifier(image[None]).softmax(1)[0, TARGET].item()

    at_centre, around = (
        m(centre),
        [m(centre + deviation * torch.randn_like(centre)) for _ in range(samples)],
    )
    return sum(value - abs(at_centre - value) for value in around) / samples


def compare_stability(task, reference, counterfactuals):
    metric = instantiate(
        RelaxedStability, task=task, **settings_of("relaxed-stability", "paper", tolerance=0)
    )
    few = counterfactuals[:STABILITY_FACTUALS]
    everything = torch.ones(len(few), 1, dtype=torch.bool)
    record = SimpleNamespace(
        counterfactuals=few,
        valid=everything[:, 0],
        counted=everything,
        seeds=range(len(few)),
        classifiers_after=[task.classifier],
    )
    fast, fast_seconds = timed(lambda: metric.score(record))
    samples, deviation = metric.settings.samples, metric.settings.variance**0.5
    slow, slow_seconds = timed(
        lambda: [plain_stability(reference, image, samples, deviation) for image in few]
    )
    rate = flops(lambda: metric.score(record)) / fast_seconds / 1e9
    means = [f"mean {fast.mean():.4f}", f"mean {sum(slow) / len(slow):.4f}, from other draws"]
    return [
        f"`relaxed-stability`, {len(few)} images, all points",
        f"{slow_seconds / fast_seconds:.1f}×",
        f"{rate:.0f}",
        *means,
    ]


def matrix_rate(dtype):
    matrix = torch.rand(1024, 1024, dtype=dtype)
    best = min(timed(lambda: matrix @ matrix)[1] for _ in range(20))
    return [
        f"a product of matrices in {str(dtype).removeprefix('torch.')}",
        "",
        f"{2 * 1024**3 / best / 1e9:.0f}",
        "",
        "",
    ]


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    arrays = {name: torch.tensor(array) for name, array in open_data(DataSettings()).load().items()}
    digits = Images(arrays["train_images"], arrays["train_labels"], torch.device("cpu"))
    order = torch.randperm(len(digits))
    train, held_out = digits.subset(order[400:]), digits.subset(order[:400])
    cnn = train_cnn(train, 10, Recipe(1, 375, 6e-3, "one-cycle"))
    classifier = Classifier(cnn, (1, 28, 28), channels_last=True)
    task = SimpleNamespace(train=train, classifier=classifier, target=TARGET, shape=(1, 28, 28))

    reference = plain_classifier(cnn)
    factuals = held_out.of_class(*SOURCES)[:FACTUALS]
    counterfactuals, search = compare_revise(task, reference, factuals)
    rows = [
        search,
        # Halfway, the classifier is in doubt. At the counterfactuals, any way of counting would
        # give 1.
        compare_stability(task, reference, (factuals + counterfactuals) / 2),
        *map(matrix_rate, (torch.float32, torch.bfloat16)),
    ]
    show("findings.md", "speed", ["Work", "Speedup", "GFLOP/s", "Result", "Plain result"], rows)


if __name__ == "__main__":
    main()
