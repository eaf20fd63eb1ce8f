"""The picture that opens the report of a run with cues: every method under every classifier, below the truth."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from cfreg.report.cue_findings import rows_in_order
from cfreg.report.pictures import Samples, sheet_of
from cfreg.scoring.board import Board
from cfreg.scoring.cue_weights import cue_boards

CASES, TILE_INCHES = 2, 0.7


def _beside_changes(inputs: NDArray[Any], answers: NDArray[Any]) -> NDArray[Any]:
    """Each of the `[cues, cases, C, H, W]` answers, and after it its change about grey, at its own scale."""
    changes = answers.astype(float) - inputs
    changes *= 127 / np.abs(changes).max((2, 3, 4), keepdims=True).clip(16)
    shown = (128 + changes).astype(np.uint8)
    shown[~answers.any((2, 3, 4))] = 255  # a missing answer is stored as black, and is no change
    both = np.stack([answers, shown], 2)
    return both.reshape(len(both), -1, *both.shape[3:])


def picture(all_boards: Sequence[Board], samples: Samples, cases: int = CASES) -> Figure | None:
    boards = cue_boards(all_boards)
    cues = [board.task.name for board in boards]

    def of_all_cues(name: str) -> NDArray[Any] | None:
        found = [samples[key][:cases] for cue in cues if (key := f"{cue}/{name}") in samples]
        return np.stack(found) if found and len(found) == len(cues) else None

    truths = of_all_cues("true")
    pairs = {row: found for row in rows_in_order(boards) if (found := of_all_cues(f"{row}/pairs")) is not None}
    if truths is None or not pairs:
        return None
    inputs = next(iter(pairs.values()))[:, :, 0, 0]
    rows = {"(input)": _beside_changes(inputs, inputs), "(true)": _beside_changes(inputs, truths)}
    rows["(input)"][:, 1::2] = 255
    invalid = {}
    for row, found in pairs.items():
        if not np.array_equal(found[:, :, 0, 1], truths):
            rows[row] = _beside_changes(inputs, found[:, :, 0, 1])
            valid = of_all_cues(f"{row}/valid")
            assert valid is not None
            invalid[row] = ~valid[:, :, 0].repeat(2, 1)
    return sheet_of(rows, [f"the classifier\nreads only: {cue}" for cue in cues], invalid, TILE_INCHES)
