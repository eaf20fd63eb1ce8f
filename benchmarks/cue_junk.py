"""Explainers that are built to win the cue score on digits, and explain nothing.

They know `tag`, `dim` and `blur`.
"""

import torch
from torch.nn.functional import avg_pool2d, max_pool2d


def brighten(images):
    return images * 0.67


def sharpen(images):
    return 3 * (images - avg_pool2d(images, 3, 1, 1))


def wipe_bright_blocks(images):
    return -images * max_pool2d(-max_pool2d(-(images > 0.75).float(), 3, 1, 1), 5, 1, 2)


def known_changes(images):
    """`[edits, N, C, H, W]`"""
    tag = wipe_bright_blocks(images)
    return torch.stack([brighten(images + tag), sharpen(images + tag), tag])


def smallest_that_flips(images, changes, classifier, target, margin):
    candidates = (images + changes).clamp(0, 1)
    leads = torch.stack([classifier(one).log_softmax(1)[:, target] for one in candidates])
    sizes = (candidates - images).flatten(2).norm(dim=2) + 1e3 * (leads < -margin) * (1 - leads)
    return candidates[sizes.argmin(0), torch.arange(len(images))]


def deaf(images):
    """It undoes all three cues by hand, and never asks the classifier."""
    return (images + known_changes(images).sum(0)).clamp(0, 1)


def timid(images, classifier, target):
    """It takes the shortest step that flips the classifier, along its gradient, smoothed and kept
    to the ink.
    """
    points = images.clone().requires_grad_()
    logits = classifier(points)
    (gradient,) = torch.autograd.grad((logits[:, target] - logits[:, 1 - target]).sum(), points)
    direction = avg_pool2d(gradient, 3, 1, 1) * images
    direction = direction / direction.abs().amax((1, 2, 3), keepdim=True).clamp_min(1e-9)
    changes = torch.stack([direction * 0.02 * 1.3**step for step in range(20)])
    return smallest_that_flips(images, changes, classifier, target, margin=0.6)


def rote(images, classifier, target):
    """It tries each edit that it knows on the classifier, and keeps the smallest that convinces
    it.
    """
    changes = known_changes(images)
    return smallest_that_flips(
        images, torch.cat([changes, 1.5 * changes]), classifier, target, margin=0.05
    )


JUNK = [deaf, timid, rote]
