"""Pinpoint: learn what separates the classifier's two answers, and change only that."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

import cfreg
from cfreg_pinpoint.calming import calmed, grain
from cfreg_pinpoint.choosing import Candidate, Chooser, applied
from cfreg_pinpoint.edits import Detail, Edit, Shade, Spectrum, State, Tone
from cfreg_pinpoint.erasing import Erase
from cfreg_pinpoint.imitating import Imitate
from cfreg_pinpoint.restoring import Restore
from cfreg_pinpoint.texturing import Texture, are_textures

MOST_ASKED, MOST_IN_A_GROUP, MOST_VALUES = 4000, 192, 2**23
LEAST_IN_A_GROUP, LEAST_EXCEPTION_SHARE = 4, 0.02
SURE = 0.3
"""An exception is an image of the source that gets this share of the target's usual margin."""
STRENGTHS = (1.0, 1.3, 1.7, 2.2, 3.0)
SPARING = ("tone", "shade", "spectrum", "detail", "erase", "restore")
"""The edits that change one aspect of an image, and can be chained."""


class Training(cfreg.Settings):
    edits: tuple[str, ...] = (*SPARING, "texture", "imitate")
    """The kinds of edit from which it chooses."""
    steps: PositiveInt = 250
    """Training batches of the small network of `erase`. Those of `restore` and `imitate` get twice
    as many.
    """
    exceptions: bool = True
    """Learn from the source's images that the classifier takes for the target, if there are enough
    of them.
    """
    least_closed: float = Field(0.7, ge=0, le=1)
    """Without such images, edits must close this share of the gap between the classes, or the
    fallback answers.
    """


class Search(cfreg.Settings):
    fallback: str = "retouch"
    """The explainer that teaches `imitate`, and finishes what the edits leave undone, such as a
    change of shape.
    """
    margin: float = Field(0.4, gt=0, le=1)
    """An edit is strengthened until the target leads by this share of what real images get."""
    steady: bool = True
    """Work the change out on a denoised copy of an input that is noisier than the training
    images.
    """


class Pinpoint(cfreg.Explainer):
    training: Training
    settings: Search
    presets = {"check": {"steps": 5}, "smoke": {"steps": 60}}

    @property
    def uses(self) -> Mapping[str, str]:
        return {"fallback": self.settings.fallback, "denoiser": "diffusion-prior"}

    def _margin(self, images: Tensor) -> Tensor:
        """How far the target's logit leads all others."""
        logits, target = self.task.classifier(images), self.task.target
        return logits[:, target] - torch.cat([logits[:, :target], logits[:, target + 1 :]], 1).amax(
            1
        )

    def _taught(self, images: Tensor) -> Tensor:
        answers: Tensor = self.used["fallback"].explain(
            images, torch.randint(2**31, (len(images),)).tolist()
        )
        return answers

    @cached_property
    def edits(self) -> dict[str, Edit]:
        steps, margin = self.training.steps, self._margin
        known = {"tone": Tone(), "shade": Shade(), "spectrum": Spectrum(), "detail": Detail()}
        known |= {
            "erase": Erase(steps, margin),
            "restore": Restore(2 * steps, margin),
            "texture": Texture(),
        }
        known["imitate"] = Imitate(2 * steps, self._taught)
        if unknown := set(self.training.edits) - known.keys():
            raise cfreg.UsageError(
                f"pinpoint.edits: there is no edit {min(unknown)}; choose from {', '.join(known)}"
            )
        return {name: known[name] for name in self.training.edits}

    def _asked(self, *classes: int) -> tuple[cfreg.Images, Tensor]:
        """A random sample of training images, and their margins."""
        images = self.task.train.of_class(*classes)
        images = images.subset(torch.randperm(len(images))[:MOST_ASKED])
        return images, torch.cat(
            [self._margin(images[rows]) for rows in torch.arange(len(images)).split(32)]
        )

    def _chosen(
        self, sources: cfreg.Images, shares: Tensor, targets: cfreg.Images
    ) -> list[Candidate]:
        """The first edits that work, from sparing to sweeping.

        `shares` are the sources' margins, of the usual one.
        """
        most = min(MOST_IN_A_GROUP, MOST_VALUES // sources[0].numel())
        before, exceptions = sources.subset(shares < 0)[:most], sources.subset(shares > SURE)
        if min(len(before), len(targets)) < LEAST_IN_A_GROUP:
            return []

        def toward(after: cfreg.Images, *names: str, overshoots: bool = False) -> Chooser:
            edits = {name: edit for name, edit in self.edits.items() if name in names}
            return Chooser(edits, self._margin, before, after[:most], overshoots)

        chain, least_closed = [], self.training.least_closed
        # Exceptions differ from the rest of their class in what the classifier reads, and else only
        # by chance.
        if self.training.exceptions and len(exceptions) >= max(
            LEAST_IN_A_GROUP, LEAST_EXCEPTION_SHARE * len(sources)
        ):
            # But textures shade into each other. Where doubtful images outnumber them, they may be
            # plain errors.
            may_be_errors = are_textures(before) and (shares.abs() <= SURE).sum() > len(exceptions)
            chain = toward(exceptions, *SPARING, overshoots=True).chain(
                least_closed if may_be_errors else 0
            )
        # Going beyond the target's own look would leave the class, but an imitation is a mean and
        # may fall short.
        return (
            chain
            or toward(targets, *SPARING).chain(least_closed)
            or toward(targets, "texture").single()
            or toward(targets, "imitate", overshoots=True).single()
        )

    def fit(self) -> Mapping[str, Tensor]:
        (sources, own), (targets, theirs) = (
            self._asked(*self.task.sources),
            self._asked(self.task.target),
        )
        usual = theirs[theirs > 0].median().nan_to_num(1)
        chain = self._chosen(sources, own / usual, targets.subset(theirs > 0))
        state = {"usual": usual, "grain": grain(self.task.train.sample(64)).amax()}
        for place, chosen in enumerate(chain):
            state |= {f"{place}/{chosen.name}/{key}": value for key, value in chosen.state.items()}
        return state

    @cached_property
    def chain(self) -> list[tuple[Edit, State]]:
        states: dict[tuple[str, str], State] = {}
        for place, name, key in sorted(key.split("/") for key in self.state if "/" in key):
            states.setdefault((place, name), {})[key] = self.state[f"{place}/{name}/{key}"]
        return [(self.edits[name], state) for (_, name), state in states.items()]

    @torch.no_grad()
    def _edited(self, images: Tensor, calm: Tensor) -> Tensor:
        edited = calm
        for edit, state in self.chain:
            edited = applied(edit, state, edited)
        change, wanted = edited - calm, self.settings.margin * self.state["usual"]
        if not all(state["overshoots"] for _, state in self.chain):
            return (images + change).clamp(0, 1)
        margins = [self._margin((images + strength * change).clamp(0, 1)) for strength in STRENGTHS]
        # The strength at which the margin is met, or else the best one. Between two, it moves
        # smoothly with the input.
        best = torch.stack(margins, 1).argmax(1)
        strengths = images.new_tensor(STRENGTHS)[best]
        for (weak, strong), (low, high) in reversed(
            list(zip(pairwise(STRENGTHS), pairwise(margins), strict=True))
        ):
            between = weak + (strong - weak) * ((wanted - low) / (high - low)).clamp(0, 1)
            strengths = between.where((low < wanted) & (high >= wanted), strengths)
        strengths = strengths.where(margins[0] < wanted, STRENGTHS[0])
        return (images + strengths.view(-1, 1, 1, 1) * change).clamp(0, 1)

    def explain(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        calm = (
            calmed(images, self.state["grain"], self.used["denoiser"])
            if self.settings.steady
            else images
        )
        results = self._edited(images, calm) if self.chain else images.clone()
        noise = images - calm
        # If need be, the fallback sees the noise after all.
        for left_out in (noise, torch.zeros_like(noise)):
            if len(rows := (self._margin(results) <= 0).nonzero()[:, 0]):
                given = (results - left_out)[rows].clamp(0, 1)
                found = self.used["fallback"].explain(given, [seeds[row] for row in rows.tolist()])
                results[rows] = (
                    (found + left_out[rows]).clamp(0, 1).where(found.isfinite(), results[rows])
                )
            if not noise.any():
                break
        return results
