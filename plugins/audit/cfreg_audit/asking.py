"""Shows a classifier edited test images, in growing rounds, until each aspect's answer is clear."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

import cfreg
from cfreg_audit.editing import BACKGROUND, BORDER, MARKS, SUBJECT, Batch, Edit, Editor
from cfreg_audit.shares import CLEAR, NOTABLE, RELIES, Flips

FIRST_ROUND, MOST_IMAGES = 64, 500
FEWEST_OF_A_CLASS = 16
"""A rare class adds images of its own to the first round. They count only in the figures of that
class.
"""
NARROW = 0.25
"""A share that is surely notable is known well enough once its interval is no wider."""
MOST = 0.5
"""An aspect that surely flips most predictions needs no more images."""
TELLING = 0.75
"""An aspect with a lower separation hardly tells the classes apart."""
EXAMPLES = 4
Track = Callable[[Sequence[Tensor], str], Iterator[Tensor]]


def first_of_each(order: Tensor, keys: Tensor, count: int) -> Tensor:
    """The first rows in `order` that have each key."""
    return torch.cat([order[keys[order] == key][:count] for key in keys[order].unique()])


class Sample:
    """The order in which test images are asked about, and what chance decides for each.

    All models get the same.
    """

    def __init__(
        self, labels: Tensor, sources: Sequence[int], targets: Sequence[int], seed: int
    ) -> None:
        chance = torch.Generator().manual_seed(seed % 2**63)
        self.labels, self.targets = labels, list(targets)
        self._shuffled = torch.randperm(len(labels), generator=chance)
        self._draws = torch.randint(2**31, (len(labels), 3), generator=chance)
        self.order = self._shuffled[torch.isin(labels[self._shuffled], torch.tensor(sources))]
        most, self.sizes = min(MOST_IMAGES, len(self.order)), [FIRST_ROUND]
        while self.sizes[-1] < most / 1.25:
            self.sizes.append(2 * self.sizes[-1])
        self.sizes[-1] = most

    def _of_each_class(self, round: int) -> int:
        return max(1, min(FEWEST_OF_A_CLASS, 256 // len(self.labels.unique()))) << round

    def drawn(self, round: int = -1) -> Tensor:
        """The images that are a random sample."""
        return self.order[: self.sizes[round]]

    def asked(self, round: int) -> Tensor:
        of_classes = first_of_each(self.order, self.labels, self._of_each_class(round))
        rows: Tensor = torch.cat([self.drawn(round), of_classes]).unique()
        return rows

    def donors(self, round: int) -> Tensor:
        """Test images, so that the page shows no training image.

        They are mostly those that are asked about.
        """
        count = self._of_each_class(min(round + 1, 2))
        return first_of_each(self._shuffled, self.labels, count)

    def surveyed(self) -> Tensor:
        """The images whose look is measured, to see how the classes differ."""
        count = max(self._of_each_class(1), MOST_IMAGES // len(self.labels.unique()))
        return first_of_each(self._shuffled, self.labels, count)

    def pick(self, row: int, choices: Tensor, draw: int) -> int:
        others = choices[choices != row] if len(choices) > 1 else choices
        return int(others[self._draws[row, draw] % len(others)])


@dataclass(frozen=True)
class Example:
    image: Tensor
    changed: Tensor
    before: int
    after: int


@dataclass
class Tally:
    """What one edit did to one model. Each tensor has an entry for each test image."""

    aspect: str
    kind: int | None
    """For a kind of mark, its place among the kinds."""
    are_probes: bool
    intervals: int
    sample: Sample
    predicted: Tensor
    round: int = 0
    examples: list[Example] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.asked, self.tested, self.flipped, self.control_flipped = torch.zeros(
            4, len(self.predicted), dtype=torch.bool
        )

    @property
    def name(self) -> str:
        return self.aspect if self.kind is None else f"mark-{self.kind + 1}"

    def rows(self, label: int | None = None) -> Tensor:
        """The random sample, or all the images that were asked about and predicted to have this
        class.
        """
        rows = (
            self.sample.drawn(self.round)
            if label is None
            else (self.predicted == label).nonzero()[:, 0]
        )
        return rows[self.asked[rows]]

    @property
    def classes(self) -> list[int]:
        return sorted(set(self.predicted[self.asked].tolist()))

    def flips(self, label: int | None = None) -> Flips | None:
        rows, intervals = (
            self.rows(label),
            self.intervals * (1 if label is None else len(self.classes)),
        )
        rows = rows[self.tested[rows]]
        return (
            Flips(self.flipped[rows], self.control_flipped[rows], intervals, self.are_probes)
            if len(rows)
            else None
        )

    @property
    def is_sure_reliance(self) -> bool:
        flips = self.flips()
        return flips is not None and flips.net.low >= NOTABLE

    def is_settled(self, limit: float | None, may_be_cleared: bool) -> bool:
        """Whether more images would change nothing that a reader acts on."""
        if (flips := self.flips()) is None:
            return False
        if limit is not None and flips.at_stake.low < limit <= flips.at_stake.high:
            return False
        if flips.verdict == CLEAR:  # unless one class may yet turn out to be touched
            of_classes = filter(None, map(self.flips, self.classes))
            return not any(
                one.at_stake.value >= 4 * NOTABLE and one.at_stake.low < NOTABLE
                for one in of_classes
            )
        if flips.net.low >= MOST:
            return True
        share = flips.net if flips.verdict == RELIES else flips.at_stake
        # Telling 5% from 10% takes hundreds of images, which is worth it only for a model that may
        # be cleared.
        is_suspect = flips.verdict != RELIES and flips.net.value >= NOTABLE and self.kind is None
        is_decided = share.low >= NOTABLE or (
            self.round > 0 and not may_be_cleared and not is_suspect
        )
        return is_decided and share.high - share.low <= NARROW


class Interview:
    """One model's answers. An image has the class that the model gives it, since that is the answer
    at stake.
    """

    def __init__(self, classifier: cfreg.Classifier, editor: Editor, sample: Sample) -> None:
        self._classifier, self._editor, self._sample = classifier, editor, sample
        self._known_bearers: dict[tuple[int, int], Tensor] = {}
        self.predicted = torch.full_like(sample.labels, -1)
        self.reached: Counter[int] = Counter()
        """How many edits flipped a prediction to each class."""
        looks, kinds = len(sample.sizes), range(len(editor.album.mark_classes))
        first = editor.album[sample.donors(0)[:: len(sample.donors(0)) // 16 + 1]]
        names = [*editor.looks, BORDER, *([BACKGROUND, SUBJECT] if first.has_subject.any() else [])]
        alike = {name for name, difference in editor.differences.items() if not difference.exists}
        self.tallies = [
            Tally(name, None, name in alike, looks, sample, self.predicted) for name in names
        ]
        self.tallies += [
            Tally(MARKS, kind, False, looks * len(kinds), sample, self.predicted) for kind in kinds
        ]

    def _predict(self, images: Tensor) -> Tensor:
        device = self._editor.album.images.labels.device
        probabilities = self._classifier.probabilities(images.to(device)).cpu()
        if not probabilities.isfinite().all():
            raise cfreg.UsageError(
                "the classifier returns NaN for a test image or its edit, so no flip can be counted"
            )
        return probabilities.argmax(1)

    def classify(self, rows: Tensor) -> None:
        if len(new := rows[self.predicted[rows] < 0].unique()):
            for batch in new.split(self._editor.album.batch_size):
                self.predicted[batch] = self._predict(self._editor.album.images[batch])

    @property
    def accuracy(self) -> float:
        rows = self._sample.drawn()
        return float((self.predicted[rows] == self._sample.labels[rows]).float().mean())

    def _batch(self, rows: Tensor, pool: Tensor) -> Batch:
        labels, pick = self._sample.labels, self._sample.pick
        # An output that stands for no class of the data has no images to give.
        own = self.predicted[rows].where(torch.isin(self.predicted[rows], labels), labels[rows])
        donors, kin = [], []
        for row, label in zip(rows.tolist(), own.tolist(), strict=True):
            others = torch.tensor(
                [target for target in self._sample.targets if target != label] or [label]
            )
            donors.append(pick(row, pool[torch.isin(labels[pool], others)], 0))
            kin.append(pick(row, pool[labels[pool] == label], 1))
        return Batch(self._editor.album[rows], own, torch.tensor(donors), torch.tensor(kin))

    def _bearers(self, kind: int, pool: Tensor) -> Tensor:
        """The donors that have the mark: those of its class, or else any, as in a test set that was
        balanced.
        """
        album = self._editor.album
        has_it = torch.cat(
            [album[rows].marks[:, kind].flatten(1).any(1) for rows in pool.split(album.batch_size)]
        )
        of_its_class = has_it & (album.labels[pool] == album.mark_classes[kind])
        return pool[of_its_class if of_its_class.any() else has_it]

    def edits(
        self, tallies: Sequence[Tally], rows: Tensor, pool: Tensor
    ) -> Iterator[tuple[Tally, Edit]]:
        """The edit of each tally for these images, with donors from the pool."""
        editor, batch = self._editor, self._batch(rows, pool)
        names = [tally.aspect for tally in tallies if tally.aspect in (BORDER, BACKGROUND, SUBJECT)]
        of_parts = editor.of_parts(names, batch) if names else {}
        for tally in tallies:
            if tally.kind is None:
                edit = of_parts.get(tally.aspect)
                yield tally, edit or editor.of_look(tally.aspect, batch, tally.are_probes)
                continue
            if (key := (tally.kind, len(pool))) not in self._known_bearers:
                self._known_bearers[key] = self._bearers(tally.kind, pool)
            if len(bearers := self._known_bearers[key]):
                donors = torch.tensor([self._sample.pick(row, bearers, 2) for row in rows.tolist()])
                yield tally, editor.of_mark(tally.kind, replace(batch, donors=donors))

    def _show(self, tally: Tally, edit: Edit, rows: Tensor, images: Tensor) -> None:
        before, changed = self.predicted[rows], edit.both
        tested = edit.is_test
        after, is_new = before.repeat(2, 1), tested & (changed != images).flatten(2).any(2)
        if is_new.any():
            after[is_new] = self._predict(changed[is_new])
        flipped = after != before
        tally.tested[rows] = tested
        tally.flipped[rows], tally.control_flipped[rows] = flipped
        self.reached.update(after[0, flipped[0]].tolist())
        shown = flipped if tally.are_probes else flipped & torch.tensor([[True], [False]])
        for which, row in shown.nonzero()[: EXAMPLES - len(tally.examples)].tolist():
            tally.examples.append(
                Example(
                    images[row].clone(),
                    changed[which, row].clone(),
                    int(before[row]),
                    int(after[which, row]),
                )
            )

    def run(self, limits: Mapping[str, float], track: Track) -> None:
        """`limits` are those of the gate: an aspect is asked about until it is surely on one side
        of its limit.
        """
        self.classify(self._sample.drawn())
        self._ask(self.tallies, limits, track)
        # Where the classes hardly differ, their donors change little, which is too weak a test to
        # clear a model.
        faint = {
            name
            for name, one in self._editor.differences.items()
            if one.exists and one.separation < TELLING
        }
        cleared = [one for one in self.tallies if (flips := one.flips()) and flips.verdict == CLEAR]
        probes = [
            replace(one, are_probes=True, round=0, examples=[])
            for one in cleared
            if one.aspect in faint
        ]
        self.tallies += probes
        if probes:
            self._ask(probes, limits, track)

    def _ask(self, tallies: Sequence[Tally], limits: Mapping[str, float], track: Track) -> None:
        sample, done = self._sample, torch.empty(0, dtype=torch.long)
        for round in range(len(sample.sizes)):
            rows, pool = sample.asked(round), sample.donors(round)
            rows, done = rows[~torch.isin(rows, done)], rows
            self.classify(rows)
            # An image that has the only target already has no other class to go to.
            if len(sample.targets) == 1:
                rows = rows[self.predicted[rows] != sample.targets[0]]
            for tally in tallies:
                tally.round, tally.asked[rows] = round, True
            names = ", ".join(dict.fromkeys(tally.aspect for tally in tallies))
            for batch in track(
                rows.split(self._editor.album.batch_size) if len(rows) else (),
                f"asking about {len(done)} images: {names}",
            ):
                images = self._editor.album.images[batch].cpu()
                for tally, edit in self.edits(tallies, batch, pool):
                    self._show(tally, edit, batch, images)
            may_be_cleared = not any(
                one.is_sure_reliance for one in self.tallies if one.aspect != SUBJECT
            )
            tallies = [
                one for one in tallies if not one.is_settled(limits.get(one.aspect), may_be_cleared)
            ]
            if not tallies:
                return
