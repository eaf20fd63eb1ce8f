"""An adapted method is called so wherever its row is shown."""

import json
import re
import shutil
from pathlib import Path

import pytest

from support import ROOT, cli

SHOWN_AS = {
    "text": r"{} \(adapted\)",
    "markdown": r"\| {}<br><sub>[\w ,]*adapted</sub>",
    "latex": r"{} & .*\n[ &]*\\tiny \(adapted\)",
    "html": r'{}(</a>|</span>) <span class="tag">adapted',
}


def kept_run(name, adapted=""):
    """A copy of a published run, in which only that row is adapted."""
    folder = Path(shutil.copytree(ROOT / "docs/runs" / name, name))
    log = json.loads((folder / "run.json").read_text())
    for row, plugin in log["plugins"].items():
        plugin["origin"] = "adapted" if row == adapted else ""
    (folder / "run.json").write_text(json.dumps(log))
    return folder


@pytest.mark.parametrize("format", SHOWN_AS)
@pytest.mark.parametrize("beside", [[], ["sweep"]], ids=["alone", "side by side"])
def test_the_row_has_the_word_and_the_legend_explains_it(format, beside):
    runs = [*map(kept_run, beside), kept_run("leaves", adapted="retouch")]
    shown = cli("report", *runs, f"--format={format}", "--headline").stdout
    assert re.search(SHOWN_AS[format].format("retouch"), shown)
    assert not re.search(SHOWN_AS[format].format("nearest"), shown)
    assert "departs from its paper" in " ".join(shown.split())


def test_a_table_without_such_a_row_says_nothing_of_it():
    assert (
        "adapted"
        not in cli("report", kept_run("leaves", adapted="retouch"), "--rows=nearest,wachter").stdout
    )
