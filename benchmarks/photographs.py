"""Follows the README of `retouch`, and measures methods on small photographs.

It needs the folders `leaves` and `eurosat-sample` in CFREG_DATA, laid out as that page says.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import load_file

from cfreg.data.images import as_bytes
from cfreg.stored.open import read_report
from cfreg_datasets.files import data_folder
from publishing import (
    DOCS,
    ROOT,
    RUNS,
    bench,
    cfreg_command,
    chosen,
    keep_run,
    publish_file,
    show,
)

PAGE = "../plugins/retouch/README.md"
HERE = RUNS / "photographs"
CONFIG = "--config leaves.toml"
HEALTHY = f"{CONFIG} --target healthy"
ZOOM = 2
SATELLITE_TASKS = [("Industrial", "Residential"), ("Highway", "River")]
SOUND_TASKS = [
    ("HerbaceousVegetation", "Residential"),
    ("Pasture", "Industrial"),
]
"""The judges are sound on these, and `pinpoint` was developed on others."""
AUDITED = ("retouch", "nearest", "wachter")


def lay_out():
    """The reader's working directory."""
    HERE.mkdir(parents=True, exist_ok=True)
    os.chdir(HERE)
    for folder in (ROOT / "examples", data_folder() / "leaves", data_folder() / "eurosat-sample"):
        if not folder.is_dir():
            sys.exit(f"there is no folder {folder}; see plugins/retouch/README.md")
        (HERE / folder.name).unlink(missing_ok=True)
        (HERE / folder.name).symlink_to(folder)
    (HERE / "leaves.toml").write_text(
        re.findall(r"```toml\n(.*?)```", (DOCS / PAGE).read_text(), re.S)[0]
    )


def example(name, source, made, *options):
    """Runs one of the tutorial's scripts, unless it has finished since it or its source last
    changed.
    """
    script, done = Path(f"examples/{name}.py"), Path(f"{made}.done")
    if not done.exists() or done.stat().st_mtime < max(
        script.stat().st_mtime, Path(source).stat().st_mtime
    ):
        shutil.rmtree(made, ignore_errors=True)
        subprocess.run([sys.executable, script, source, made, *options], check=True)
        done.touch()


def save_picture(name, *rows):
    """Each row is `[N, 3, H, W]` bytes."""
    sheet = np.concatenate([np.concatenate(list(row), 2) for row in rows], 1).transpose(1, 2, 0)
    Image.fromarray(sheet.repeat(ZOOM, 0).repeat(ZOOM, 1)).save(HERE / name)
    publish_file(HERE / name, DOCS / "figures" / name)


def counterfactuals(run, task, row):
    evidence = RUNS / run / "evidence" / task / "0"
    made = load_file(evidence / f"explain/{row}/none/0.safetensors")["images"][:, 0, 0]
    return load_file(evidence / "factuals.safetensors")["images"], as_bytes(made)


def timings():
    example("fine_tune", "leaves", "leaves.safetensors")
    empty_cache = tempfile.TemporaryDirectory()
    options = {"cwd": HERE, "env": os.environ | {"CFREG_CACHE": empty_cache.name}}
    rows = [
        [
            "`--preset audit`, from an empty cache",
            *bench("timed", f"--preset audit {HEALTHY}", **options),
        ]
    ]
    files = sorted((HERE / "leaves/test/spotted").iterdir())
    for label, some in (("one leaf", files[:1]), ("21 leaves", files[1:22])):
        names = " ".join(f"'{file.relative_to(HERE)}'" for file in some)
        command = f"explain {names} --explainer retouch --preset audit {HEALTHY}"
        rows.append([f"then `cfreg explain` of {label}", *cfreg_command(command, **options)])
    empty_cache.cleanup()
    show("findings.md", "photographs", ["On leaves of 64 pixels", "Time", "Memory"], rows)


def leaves():
    example("fine_tune", "leaves", "leaves.safetensors")
    bench(
        "leaves",
        f"--preset audit --explainers steex,{','.join(AUDITED)} {HEALTHY}",
        cwd=HERE,
    )
    keep_run("leaves")


def satellite():
    example("fine_tune", "eurosat-sample", "eurosat.safetensors", "--steps", "250")
    network = (
        "--data eurosat-sample --classifier examples/fine_tune.py:ten_classes --weights "
        "eurosat.safetensors"
    )
    rows, pictures = [], []
    for source, target in SATELLITE_TASKS:
        bench(
            target,
            f"--preset audit {CONFIG} {network} --source {source} --target {target}",
            cwd=HERE,
        )
        (board,) = read_report(RUNS / target).boards
        scores = [f"{board.cards[name].score.mean:.1f}" for name in AUDITED]
        rows.append([f"`{source}` → `{target}`", *scores, f"{board.results.real_share:.2f}"])
        pictures += [images[:8] for images in counterfactuals(target, board.task.name, "retouch")]
    header = ["Task", *(f"`{name}`" for name in AUDITED), "Real images that the judges confirm"]
    show(PAGE, "satellite", header, rows)
    save_picture("eurosat.png", *pictures)


def textures():
    """`pinpoint` on satellite images, with the built-in network."""
    names, rows, pictures = ("pinpoint", "nearest"), [], []
    cheaply = (
        "--preset audit --perturbations gaussian,weight-noise,execution-noise --explainers "
        f"{','.join(names)}"
    )
    for source, target in SOUND_TASKS:
        bench(
            source, f"{cheaply} --data eurosat-sample --source {source} --target {target}", cwd=HERE
        )
        (board,) = read_report(RUNS / source).boards
        for name in names:
            card = board.cards[name]
            parts = [f"{card.parts[part]:.2f}" for part in ("confirmed", "closeness", "input")]
            rows.append([f"`{source}` → `{target}`, `{name}`", f"{card.score.mean:.1f}", *parts])
        pictures += [images[:8] for images in counterfactuals(source, board.task.name, "pinpoint")]
    header = ["Task and method", "Score", "Confirmed", "Closeness", "Input"]
    show("../plugins/pinpoint/README.md", "textures", header, rows)
    save_picture("eurosat-pinpoint.png", *pictures)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (timings, leaves, satellite, textures)}
    names = chosen(parts)
    lay_out()
    for name in names:
        parts[name]()
