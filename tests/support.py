"""Toy data, toy plugins, and ways to run cfreg as a user does."""

import csv
import importlib.metadata
import io
import json
import subprocess
import sys
import textwrap
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import cfreg
from cfreg.cli import main

ROOT = Path(__file__).parent.parent
TOY = {
    "data": "toy.npz",
    "source": "0,1",
    "target": "2",
    "preset": "smoke",
    "factuals": 10,
    "device": "cpu",
    "perturbations": "gaussian,weight-noise,execution-noise",
    "metrics": "validity,specificity,proximity-l1,instability-l1,invalidation-rate",
}
SCORED = {
    "metrics": "validity,specificity,confirmed,closeness,steadiness",
    "confirmed": {"steps": 60},
}
TOY_CNN = {"min_steps": 30, "rate": 0.01}


def toy_arrays(count=150, size=16):
    """Horizontal bars, vertical bars and discs, as uint8 `[N, H, W]`, and their labels."""
    random, labels = np.random.RandomState(0), np.arange(count) % 3
    down, across = random.uniform(-0.45, 0.45, (2, count, 1, 1))
    y, x = np.linspace(-1, 1, size)[:, None] - down, np.linspace(-1, 1, size) - across
    distance = np.stack([abs(y) + 0 * x, abs(x) + 0 * y, np.hypot(x, y) / 2.5])[
        labels, np.arange(count)
    ]
    return (255 / (1 + np.exp(20 * (distance - 0.22)))).astype(np.uint8), labels


def bench(explainers, **settings):
    return cfreg.bench(
        **{**TOY, "cnn": TOY_CNN, "workers": 0, "quiet": True, "explainers": explainers, **settings}
    )


def toy_flags(*without, **changes):
    flags = [
        f"--{name}={value}"
        for name, value in {**TOY, "workers": 0, **changes}.items()
        if name not in without
    ]
    return flags + [f"--set=cnn.{name}={value}" for name, value in TOY_CNN.items()]


def cli(*arguments):
    """The command, in this process."""
    out, err = io.StringIO(), io.StringIO()
    argv = mock.patch.object(sys, "argv", ["cfreg", *map(str, arguments)])
    with argv, redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as exit:
        main()
    return SimpleNamespace(
        returncode=exit.value.code or 0, stdout=out.getvalue(), stderr=err.getvalue()
    )


def start(*arguments, **options):
    """The command, in a process of its own."""
    words = [sys.executable, "-m", "cfreg", *map(str, arguments)]
    return subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def finish(process):
    stdout, stderr = process.communicate(timeout=400)
    return SimpleNamespace(returncode=process.returncode, stdout=stdout, stderr=stderr)


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def refused(result, *words):
    """A user's mistake: exit status 2 and one line that has these words."""
    assert result.returncode == 2, result.stderr
    last = result.stderr.splitlines()[-1]
    assert last.startswith("error: ") and "Traceback" not in result.stderr
    assert all(word in last for word in words), last
    return True


def cell(run, explainer, metric, perturbation="none"):
    """The result at the last level."""
    key = (explainer, metric, perturbation)
    return [
        row for row in run.results if (row["explainer"], row["metric"], row["perturbation"]) == key
    ][-1]


def rows_of(run, explainer):
    return [row for row in run.results if row["explainer"] == explainer]


def standing(run, explainer):
    return next(row for row in run.ranking if row["explainer"] == explainer)


def computed(folder):
    """The steps that a run did not take from the cache."""
    steps = json.loads((Path(folder) / "run.json").read_text())["steps"]
    return {
        name for name, step in steps.items() if step["status"] == "ok" and not step.get("cached")
    }


def read_csv(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


FADE = """
import torch, cfreg

class Plugin(cfreg.Explainer):
    def fit(self):
        return {"mean": self.task.train.of_class(self.task.target)[:].mean(0)}

    def explain(self, images, seeds):
        result = 0.1 * images + 0.9 * self.state["mean"]
        # more
        return result
"""


def fade(more=""):
    """The source of a small valid explainer, with `more` run just before it returns."""
    return FADE.replace("        # more", textwrap.indent(textwrap.dedent(more), " " * 8))


class Site:
    """A folder on the path, into which distributions are laid as pip would lay them."""

    def __init__(self, path):
        self.path = path

    def install(
        self,
        name,
        source=None,
        *,
        spec=None,
        hook=None,
        kind="explainer",
        distribution=None,
        requires=(),
    ):
        distribution = distribution or f"cfreg-{name}"
        package = self.path / distribution.replace("-", "_")
        info = self.path / f"{package.name}-1.0.dist-info"
        for folder in (package, info):
            folder.mkdir(exist_ok=True)
        made = f"cfreg.{kind.title()}Spec({name!r}, '{package.name}.code:Plugin', {spec or ''})"
        default_hook = f"import cfreg\n@cfreg.hookimpl\ndef cfreg_{kind}s():\n    return [{made}]\n"
        (package / "__init__.py").write_text(hook or default_hook)
        (package / "code.py").write_text(textwrap.dedent(source or fade()))
        needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
        (info / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.0\n{needs}"
        )
        (info / "entry_points.txt").write_text(f"[cfreg]\n{name} = {package.name}\n")
        self.forget()
        return info

    def forget(self):
        """As if Python had been started again."""
        for name, module in list(sys.modules.items()):
            if str(vars(module).get("__file__")).startswith(str(self.path)):
                del sys.modules[name]
        importlib.invalidate_caches()
        importlib.metadata.FastPath.__new__.cache_clear()
