"""The example notebook runs, and ends in a picture."""

import base64
import io

import nbformat
from nbclient import NotebookClient
from PIL import Image

from support import ROOT


def test_the_notebook_goes_from_a_torchvision_model_to_a_picture(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # as in the other tests
    notebook = nbformat.read(ROOT / "examples/explain_an_image.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    NotebookClient(notebook, timeout=400).execute()
    shown = [
        output["data"]
        for cell in notebook.cells
        for output in cell.get("outputs", ())
        if "data" in output
    ]
    pictures = [data for data in shown if "image/png" in data]
    assert pictures and not any("not valid" in data["text/plain"] for data in pictures)
    for data in pictures:
        picture = Image.open(io.BytesIO(base64.b64decode(data["image/png"])))
        assert picture.width > 2 * picture.height  # three panels, so there is a counterfactual
