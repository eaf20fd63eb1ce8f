"""Answers an exported suite with OmniXAI's counterfactual explainer. It does not import cfreg.

OmniXAI needs an older numpy than cfreg does, so it gets an environment of its own, with Python
3.11:

    python3.11 -m venv ../omnixai
    ../omnixai/bin/pip install omnixai==1.3.1 torch==2.13.0 'setuptools<81'

Then, with cfreg's environment active:

    cfreg export --suite digit-cues-1 --out task
    ../omnixai/bin/python examples/omnixai_counterfactuals.py task answers
    cfreg bench --suite digit-cues-1 --import omnixai=answers --out runs/omnixai

The method is untargeted: it looks for any class but the present one. The script therefore shows it
a classifier with two outputs, the target's logit and the largest other one, so that leaving the
present class means reaching the target. All of OmniXAI's settings keep their defaults. An
interrupted run goes on where it stopped.
"""

import csv
import json
import runpy
import sys
from pathlib import Path

import numpy as np
import torch
from omnixai.data.image import Image as OmniImage
from omnixai.explainers.vision import CounterfactualExplainer
from PIL import Image

METHOD = {
    "summary": (
        "OmniXAI 1.3.1's version of the gradient search of Wachter et al. 2017, with a hinge loss"
    ),
    "family": "baseline",
    "citation": "Yang et al. 2022",
    "bibtex": (
        "@misc{yang2022omnixai, author = {Wenzhuo Yang and Hung Le and Silvio Savarese and Steven "
        "Hoi}, title = {{OmniXAI}: A Library for Explainable {AI}}, year = {2022}, note = "
        "{arXiv:2206.01612}}"
    ),
    "origin": "authors",
    "paper_url": "https://arxiv.org/abs/2206.01612",
    "code_url": "https://github.com/salesforce/OmniXAI",
}


class RestOrTarget(torch.nn.Module):
    def __init__(self, classifier, target):
        super().__init__()
        self.classifier, self.target = classifier, target

    def forward(self, images):
        logits = self.classifier(images)
        rest = logits.index_fill(1, torch.tensor([self.target]), -torch.inf).amax(1)
        return torch.stack([rest, logits[:, self.target]], 1)


def as_tensor(image):
    return torch.tensor(image.to_numpy(keepdim=True)).permute(0, 3, 1, 2).float() / 255


def counterfactual(picture, model):
    """A picture, or None if the search finds none."""
    image = OmniImage(picture)
    # Noise has made it the target already, and OmniXAI would lead away.
    if model(as_tensor(image)).argmax() == 1:
        return picture
    # Without its progress bar.
    explanations = CounterfactualExplainer(model, as_tensor).explain(image, kwargs=False)
    found = explanations.get_explanations()[0]["cf"]
    return None if found is None else Image.fromarray((found * 255).round().astype(np.uint8))


def main(task, answers):
    answers.mkdir(exist_ok=True)
    (answers / "method.json").write_text(json.dumps(METHOD, indent=1))
    for table in sorted(task.glob("*/inputs.csv")):
        # OmniXAI calls eval(), which the module in classifier.pt2 does not allow.
        classifier = runpy.run_path(str(table.with_name("classifier.py")))["load"]()
        for row in csv.DictReader(table.read_text().splitlines()):
            file = table.parent / row["file"]
            if not (answers / file.name).exists():
                found = counterfactual(
                    Image.open(file), RestOrTarget(classifier, int(row["target"]))
                )
                if found is not None:
                    found.save(answers / file.name)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
