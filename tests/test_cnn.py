"""The built-in classifier is the study's, however it is computed, and bfloat16 stays where it
belongs.
"""

import json

import pytest
import torch
from torch import nn

import cfreg
from cfreg.classifier.built_in import Adam, StudyCNN
from cfreg.classifier.classifier import Classifier
from cfreg.classifier.torch_state import mixed_precision
from support import bench

CPU = torch.device("cpu")


def written_plainly(cnn):
    layers = []
    for convolution in cnn.convolutions:
        layers += [convolution, nn.ReLU(), nn.MaxPool2d(2), nn.Dropout2d(0.1)]
    return nn.Sequential(*layers, nn.Flatten(), cnn.hidden, cnn.output).train(cnn.training)


def test_our_adam_takes_torchs_steps_and_leaves_unreached_weights_alone():
    ours, theirs, unreached = (torch.linspace(-1, 1, 6).requires_grad_() for _ in range(3))
    adam, reference = (
        Adam([unreached, ours], (0.5, 0.99)),
        torch.optim.Adam([theirs], betas=(0.5, 0.99)),
    )
    for rate in (0.1, 0.3, 0.05):
        adam.descend(ours.pow(4).sum(), rate)
        reference.param_groups[0]["lr"] = rate
        reference.zero_grad()
        theirs.pow(4).sum().backward()
        reference.step()
    assert torch.allclose(ours, theirs, atol=1e-6)
    assert torch.equal(unreached, torch.linspace(-1, 1, 6))


def test_the_built_in_network_is_the_studys():
    ours, images = StudyCNN((1, 28, 28), 10).double(), torch.rand(8, 1, 28, 28).double()
    assert [tuple(weights.shape) for weights in ours.parameters() if weights.ndim > 1] == [
        (8, 1, 5, 5),
        (16, 8, 5, 5),
        (32, 16, 3, 3),
        (128, 288),
        (10, 128),
    ]
    outputs = []
    # In training, so that the dropout is compared too.
    for network in (ours, written_plainly(ours)):
        torch.manual_seed(0)
        outputs.append(network(images))
    torch.testing.assert_close(*outputs)


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 16, 36), (3, 18, 21)])
def test_the_cnn_gives_the_logits_and_gradients_of_the_studys_layers(shape):
    torch.manual_seed(0)
    cnn = StudyCNN(shape, 4).double().eval()
    images = (torch.rand(5, *shape).double() - 0.5).relu().requires_grad_()
    found, expected = cnn(images), written_plainly(cnn)(images)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(cnn(images.detach()), expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(logits[:, 1].sum(), images) for logits in (found, expected))
    )


def test_a_hook_on_the_first_layer_sees_its_whole_output():
    cnn, seen = StudyCNN((1, 28, 28), 4), []
    cnn.convolutions[0].register_forward_hook(
        lambda layer, inputs, output: seen.append(output.shape)
    )
    cnn(torch.rand(2, 1, 28, 28).requires_grad_())
    assert seen == [(2, 8, 28, 28)]


def test_a_users_network_computes_in_float32_within_mixed_precision():
    classifier = Classifier(nn.Sequential(nn.Flatten(), nn.Linear(256, 3)), (1, 16, 16))
    images = torch.rand(4, 1, 16, 16).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        inside = classifier(images)
    assert torch.equal(inside, classifier(images.float()))


def test_a_network_that_trains_within_mixed_precision_uses_its_new_weights():
    layer = nn.Linear(1, 1, bias=False)
    with mixed_precision(CPU):
        layer(torch.ones(1, 1))
        layer.weight.data.fill_(2)
        assert layer(torch.ones(1, 1)).item() == 2


def test_a_perturbation_gets_the_classifier_that_it_asked_for_and_may_change_it():
    class Silenced(cfreg.Perturbation):
        needs_recipe = True
        draws = 3

        def change(self, level, draw, seed):
            data = self.task.train.of_class(0, 1) if draw == 2 else self.task.train
            trained = self.task.train_classifier(data, seed)
            if draw == 1:
                trained.get_parameter("network.output.weight").zero_()
            return trained

    run = bench(
        "nearest", perturbations=[cfreg.PerturbationSpec("silenced", Silenced, site="model")]
    )
    (repeat,) = json.loads(run.render("json"))["tasks"][0]["repeats"]
    whole, zeroed, without_discs = repeat["changed"]["silenced"][0]
    assert whole > 0.9 and zeroed < 0.4 and 0.55 < without_discs < 0.7
