import pytest
import torch
from hypothesis import settings

from cfreg.classifier.torch_state import known_state
from known_cases import SEED

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def scratch_folders(tmp_path, monkeypatch):
    """No test touches the user's cache, data or working directory."""
    monkeypatch.setenv("CFREG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CFREG_DATA", str(tmp_path / "data"))
    # Tables fit the terminal, whose width is no test's business.
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def chosen_seed(request, monkeypatch):
    """`CFREG_TEST_SEED` moves what a plugin's test draws, and the trainings of `fitted` and
    `check_plugin`.
    """
    if request.path.is_relative_to(request.config.rootpath / "plugins"):
        torch.manual_seed(SEED)
        monkeypatch.setattr("cfreg.testing.toy.known_state", lambda seed: known_state(seed + SEED))


@pytest.fixture(autouse=True)
def figures_only_on_request(request, monkeypatch):
    """Drawing takes longer than the rest of a toy run."""
    if not request.node.get_closest_marker("figures"):
        monkeypatch.setattr("cfreg.report.pictures.draw", lambda boards, samples: {})
