"""The example notebook goes from a function to an ablation figure and a table of two data sets."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

from support import ROOT


def test_the_notebook_ends_in_a_figure_and_a_table(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # as in the other tests
    notebook = nbformat.read(ROOT / "examples/from_a_function_to_a_paper.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    assert not any(
        library in cell.source for cell in notebook.cells for library in ("pandas", "matplotlib")
    )
    NotebookClient(notebook, timeout=400).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    shown = [output.get("data", {}) for output in outputs]
    assert any("image/png" in data for data in shown) and Path(
        "ablation.pdf"
    ).read_bytes().startswith(b"%PDF")
    (table,) = [data["text/markdown"] for data in shown if "text/markdown" in data]
    for text in (table, outputs[-1]["text"]):
        assert all(word in text for word in ("crosses", "rings", "speckle", "nearest", "mine"))
    assert r"\begin{tabular}" in outputs[-1]["text"]
