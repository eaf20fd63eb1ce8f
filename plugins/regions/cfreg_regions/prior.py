"""`regions`: finds the subject and the marks of an image, from the patch features of a pretrained
network.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d, interpolate, normalize

import cfreg
from cfreg_regions.marks import learn_marks, outline, plain_edges
from cfreg_regions.subjects import learn_subject, subject_of

PATCH, FEWEST_PATCHES, MOST_PATCHES = 14, 8, 16
"""The side of the network's patches in pixels, and bounds on how many lie along a side."""
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
FEWEST_OF_A_CLASS, MOST_OF_A_CLASS = 12, 48


class Pretraining(cfreg.Settings):
    model: str = "facebook/dinov2-small"
    """A DINOv2 model on the Hugging Face hub, a folder that holds one, or `none`."""
    images: PositiveInt = 128
    """Training images to learn from. With many classes it takes 12 of each, up to three times as
    many in all.
    """


@cache
def _network(name: str, device: torch.device) -> Any:
    if name.lower() == "none":
        raise cfreg.Skip("regions.model is none")
    import transformers

    transformers.logging.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]):
            network = transformers.Dinov2Model.from_pretrained(
                name, use_safetensors=True, attn_implementation="sdpa"
            )
    except (OSError, ValueError) as error:
        raise cfreg.Skip(f"the model {name} could not be downloaded or read") from error
    return network.to(device).eval()


class Regions(cfreg.Prior):
    pretraining: Pretraining
    presets = {"check": {"images": 24}}

    @torch.no_grad()
    def _features(self, images: Tensor) -> Tensor:
        """`[N, rows, columns, D]`, of unit length."""
        grid = [min(MOST_PATCHES, max(FEWEST_PATCHES, side // 4)) for side in images.shape[2:]]
        mean, std = (images.new_tensor(values).view(3, 1, 1) for values in (MEAN, STD))
        resized = interpolate(
            images, [PATCH * count for count in grid], mode="bicubic", antialias=True
        )
        network = _network(self.pretraining.model, images.device)
        tokens = network((resized.clamp(0, 1) - mean) / std).last_hidden_state
        return torch.unflatten(normalize(tokens[:, 1:], dim=2), 1, grid)

    def _sample(self) -> cfreg.Images:
        train, most = self.task.train, self.pretraining.images
        labels, order = train.labels.cpu(), torch.randperm(len(train))
        classes = labels.unique()[: 3 * most // FEWEST_OF_A_CLASS]
        count = min(MOST_OF_A_CLASS, max(FEWEST_OF_A_CLASS, most // len(classes)))
        return train.subset(torch.cat([order[labels[order] == label][:count] for label in classes]))

    def pretrain(self) -> Mapping[str, Tensor]:
        sample = self._sample()
        features = torch.cat(
            [self._features(sample[rows]) for rows in torch.arange(len(sample)).split(8)]
        )
        state = learn_subject(features)
        subjects = torch.stack(
            [subject_of(sample[row], one, **state) for row, one in enumerate(features)]
        )
        # In scenes such as satellite images, a few patches pass for a subject by chance.
        has_subjects = subjects.flatten(1).any(1).float().mean() > 0.5
        grid = features.shape[1], features.shape[2]
        cover = adaptive_avg_pool2d((subjects & has_subjects).float(), grid)
        inside = (avg_pool2d(cover, 3, 1, 1) > 0.8).flatten(1)
        edges = plain_edges(sample[:], subjects & has_subjects, grid)
        kinds = learn_marks(features.flatten(1, 2), sample.labels, inside, edges)
        return {
            "centres": state["centres"],
            "is_subject": state["is_subject"] & has_subjects,
            "mark_centres": torch.cat(
                [state["centres"][:0], *(kind.centre[None] for kind in kinds)]
            ),
            "mark_thresholds": torch.tensor([float(kind.threshold) for kind in kinds]),
            "mark_classes": torch.tensor([kind.label for kind in kinds], dtype=torch.long),
            "classes": sample.labels.unique(),
        }

    @property
    def mark_classes(self) -> list[int]:
        """For each kind of mark, the class in which it recurs. The clearest kind comes first."""
        return self.pretrained["mark_classes"].tolist()

    @property
    def searched_classes(self) -> list[int]:
        """Those whose marks were looked for."""
        return self.pretrained["classes"].tolist()

    def find(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Masks of the subject as `[N, 1, H, W]`, and of each kind of mark as `[N, K, H, W]`.

        Either may be empty.
        """
        state, features = self.pretrained, self._features(images)
        subjects = [
            subject_of(*pair, state["centres"], state["is_subject"])
            for pair in zip(images, features, strict=True)
        ]
        leads = features @ state["mark_centres"].T - state["mark_thresholds"]
        marks = images.new_zeros(len(images), leads.shape[3], *images.shape[2:], dtype=torch.bool)
        for kind in range(leads.shape[3]):
            patches = (leads[..., kind] > 0) & (leads.argmax(3) == kind)
            marks[:, kind] = torch.stack(
                [outline(*one) for one in zip(images, subjects, patches, strict=True)]
            )
            marks[:, kind] &= ~marks[:, :kind].any(1)
        return torch.stack(subjects)[:, None], marks
