"""One reader gives a trial's images, from files or from arrays."""

import numpy as np
from safetensors.numpy import save_file

from cfreg.engine.store import Entry
from cfreg.log import StepId
from cfreg.stored.images import TrialImages
from cfreg.stored.open import read_log
from support import ROOT


def test_cases_are_found_across_blocks_of_files_and_arrays(tmp_path):
    log, trial = read_log(ROOT / "tests/runs/format-2"), "multiclass/0"
    # Each image is one pixel: 100 times its factual, plus 10 times its level, plus its draw.
    case, level, draw = np.indices((5, 2, 3), np.float32)
    images = (100 * case + 10 * level + draw)[..., None, None, None]
    save_file({"images": images[:3].copy()}, tmp_path / "first")
    outputs = {
        StepId("factuals", trial): {
            "images": np.array([0, 51, 102, 153, 255], np.uint8).reshape(5, 1, 1, 1)
        },
        StepId("explain", trial, "row", "gaussian", numbers=(0,)): Entry(
            tmp_path / "first", "", {}
        ),
        StepId("explain", trial, "row", "gaussian", numbers=(1,)): {"images": images[3:]},
        StepId("perturb", trial, plugin="gaussian", numbers=(0,)): {"images": -images},
    }
    reader = TrialImages(outputs.get, log, "multiclass")
    assert reader.answers("row", "gaussian", [4, 0, 2], level=1, draw=2).ravel().tolist() == [
        412,
        12,
        212,
    ]
    assert reader.inputs("row", "gaussian", [3], level=1).ravel().tolist() == [-310]
    assert reader.inputs("row", "none", [4, 0]).ravel().tolist() == [1, 0]
    assert reader.verdicts("row", "gaussian") is None
