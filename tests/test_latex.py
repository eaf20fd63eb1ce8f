"""Names in a table must compile with pdfLaTeX and no package but booktabs."""

import shutil
import subprocess
from pathlib import Path

import pytest

from cfreg.report.tables import escape_latex


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("age ≥ 65", r"age \ensuremath{\geq} 65"),
        ("β-VAE", r"\ensuremath{\beta}-VAE"),
        ("猫", "Mao"),
        ("кот", "kot"),
        ("cafe\u0301", r"caf\'e"),
        ("dąb", "dab"),
        ("５０％", r"50\%"),  # noqa: RUF001
    ],
)
def test_a_name_is_set_with_what_plain_latex_has(name, expected):
    assert escape_latex(name) == expected


def test_no_character_is_left_for_latex_to_decode():
    assert escape_latex("".join(map(chr, range(0x3100)))).isascii()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdfLaTeX")
def test_such_names_compile():
    Path("names.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{escape_latex('≥ β 猫 кот')}\end{{document}}"
    )
    assert (
        subprocess.run(
            ["pdflatex", "-interaction=nonstopmode", "names"], capture_output=True
        ).returncode
        == 0
    )
