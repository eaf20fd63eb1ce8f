"""Builds the manual with Sphinx, by the settings in `conf.py`."""

from collections.abc import Mapping
from functools import cache
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from sphinx.application import Sphinx
from sphinx.util.docutils import docutils_namespace, patch_docutils

from cfreg.errors import UsageError

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
FOLDER = "manual"


def manual_address(file: Path) -> str:
    """Return the address of a Markdown file's page, from the site's own folder."""
    return quote(f"{FOLDER}/{file.relative_to(ROOT).with_suffix('.html').as_posix()}")


@cache
def manual_files() -> Mapping[str, bytes]:
    """Return the manual's files by their paths on the site.

    Raises:
        UsageError: If Sphinx warns, as it does of a broken link or a page that no menu lists.
    """
    warnings = StringIO()
    with TemporaryDirectory() as scratch, patch_docutils(HERE), docutils_namespace():
        out, trees = Path(scratch, FOLDER), Path(scratch, "trees")
        Sphinx(ROOT, HERE, out, trees, "html", status=None, warning=warnings).build()
        if warnings.getvalue():
            raise UsageError(f"the manual has mistakes:\n{warnings.getvalue()}")

        files = (file for file in out.rglob("*") if file.is_file())
        return {file.relative_to(scratch).as_posix(): file.read_bytes() for file in files}
