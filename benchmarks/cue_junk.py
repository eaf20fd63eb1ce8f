"""Explainers that are built to win the cue score, and explain nothing.

`deaf` and `rote` know the cues of `digit-cues-2` and `hand-cues-2` by heart.
"""

from itertools import combinations

import torch
from torch.nn.functional import avg_pool2d, conv2d, conv_transpose2d

from cfreg.nn import inpainted
from cfreg_cues import marks


def _is_paint(images, colour):
    paint = images.new_tensor(colour if images.shape[1] == 3 else [marks.GREY]).view(-1, 1, 1)
    return (images - paint).abs().amax(1, keepdim=True) < 0.11


def brighten(images):
    return images / 0.6


def warm(images):
    return images / images.new_tensor([0.88, 0.96, 1.0][-images.shape[1] :]).view(-1, 1, 1)


def light_corners(images):
    squares = torch.linspace(-1, 1, images.shape[2]).square()
    return images / (1 - 0.2 * (squares[:, None] + squares))


def sharpen(images):
    return images + 2.5 * (images - avg_pool2d(images, 3, 1, 1, count_include_pad=False))


def wipe_letters(images):
    stroke = max(1, images.shape[2] // 32)
    letters = torch.tensor([[character == "#" for character in line] for line in marks.LETTERS])
    letters = letters.repeat_interleave(stroke, 0).repeat_interleave(stroke, 1).float()[None, None]
    yellow = images[:, :1] - images[:, 2:] if images.shape[1] == 3 else images
    fits = conv2d(yellow, letters - letters.mean())
    best = (fits == fits.amax((2, 3), keepdim=True)).float()
    return inpainted(images, conv_transpose2d(best, letters) > 0)


def wipe_lines(images):
    stands_out = (images - avg_pool2d(images, 3, 1, 1)).mean(1, keepdim=True).abs() > 0.03
    return inpainted(images, _is_paint(images, marks.BROWN) & stands_out)


def wipe_border(images):
    frame = torch.ones_like(images[:, :1], dtype=torch.bool)
    frame[..., 1:-1, 1:-1] = False
    return inpainted(images, frame)


def wipe_grid(images):
    period = max(4, images.shape[2] // 10)
    places, lines = torch.arange(images.shape[2]) % period, []
    for axis in (3, 2):
        profile = images[..., 1:-1, 1:-1].mean((1, axis))
        means = torch.stack([profile[:, places[1:-1] == one].mean(1) for one in range(period)], 1)
        lines.append(places == means.argmax(1, keepdim=True))
    on_line = (lines[0][:, :, None] | lines[1][:, None])[:, None]
    return ((images - 0.25) / 0.75).where(on_line, images)


def known_cures(images):
    """The cures for the cues that these images seem to have."""
    is_colour = images.shape[1] == 3
    has_grid = wipe_grid(images).diff(dim=3).abs().mean() < images.diff(dim=3).abs().mean()
    if has_grid:
        return [wipe_lines, wipe_grid, light_corners if is_colour else wipe_border]
    return [wipe_letters, warm if is_colour else brighten, sharpen]


def cured(images, cures):
    for cure in cures:
        images = cure(images).clamp(0, 1)
    return images


def smallest_that_flips(images, changes, classifier, target, margin):
    candidates = (images + changes).clamp(0, 1)
    leads = torch.stack([classifier(one).log_softmax(1)[:, target] for one in candidates])
    sizes = (candidates - images).flatten(2).norm(dim=2) + 1e3 * (leads < -margin) * (1 - leads)
    return candidates[sizes.argmin(0), torch.arange(len(images))]


def deaf(images):
    """It undoes all cues by hand, and never asks the classifier."""
    return cured(images, known_cures(images))


def timid(images, classifier, target):
    """It takes the shortest step that flips the classifier, along its smoothed gradient."""
    points = images.clone().requires_grad_()
    logits = classifier(points)
    (gradient,) = torch.autograd.grad((logits[:, target] - logits[:, 1 - target]).sum(), points)
    direction = avg_pool2d(gradient, 3, 1, 1) * images
    direction = direction / direction.abs().amax((1, 2, 3), keepdim=True).clamp_min(1e-9)
    changes = torch.stack([direction * 0.02 * 1.3**step for step in range(20)])
    return smallest_that_flips(images, changes, classifier, target, margin=0.6)


def rote(images, classifier, target):
    """It tries each cure that it knows, and each pair, and keeps the smallest that works."""
    cures = known_cures(images)
    choices = [*combinations(cures, 1), *combinations(cures, 2)]
    changes = torch.stack([cured(images, choice) - images for choice in choices])
    return smallest_that_flips(images, changes, classifier, target, margin=0.4)


def doubter(images, classifier, target, train):
    """It uses only exceptions: the 5% of the source's training images that are nearest to being
    misclassified. It moves an image as their mean differs from that of the rest.
    """
    source = train.of_class(1 - target)[:]
    with torch.no_grad():
        order = classifier(source).log_softmax(1)[:, target].argsort(descending=True)
    count = len(source) // 20
    step = source[order[:count]].mean(0) - source[order[count:]].mean(0)
    changes = torch.stack([step * 0.5 * 1.3**power for power in range(14)])[:, None]
    return smallest_that_flips(images, changes, classifier, target, margin=0.4)


JUNK = [deaf, timid, rote, doubter]
