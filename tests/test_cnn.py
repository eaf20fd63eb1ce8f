"""The built-in classifier is the study's, however it is computed, and bfloat16 stays where it belongs."""

import pytest
import torch
from torch import nn

from cfreg.nn import mixed_precision
from cfreg.task.classifier import Classifier
from cfreg.task.cnn import StudyCNN

CPU = torch.device("cpu")


def written_plainly(cnn):
    layers = []
    for own in cnn.convolutions:
        convolution = nn.Conv2d(own.in_channels, own.out_channels, own.kernel_size, padding="same")
        convolution.load_state_dict(own.state_dict())
        layers += [convolution, nn.ReLU(), nn.MaxPool2d(2), nn.Dropout2d(0.1)]
    return nn.Sequential(*layers, nn.Flatten(), cnn.hidden, cnn.output).double().train(cnn.training)


def test_the_built_in_network_is_the_studys():
    ours, images = StudyCNN((1, 28, 28), 10).double(), torch.rand(8, 1, 28, 28).double()
    assert [tuple(weights.shape) for weights in ours.parameters() if weights.ndim > 1] == [
        (8, 1, 5, 5), (16, 8, 5, 5), (32, 16, 3, 3), (128, 288), (10, 128)
    ]  # fmt: skip
    outputs = []
    for network in (ours, written_plainly(ours)):  # in training, so that the dropout is compared too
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
    torch.testing.assert_close(*(torch.autograd.grad(logits[:, 1].sum(), images) for logits in (found, expected)))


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
