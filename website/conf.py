"""Sphinx's settings for the manual, whose sources are the repository's own Markdown files."""

import re
from importlib.metadata import version as installed_version
from pathlib import Path

from sphinx.application import Sphinx

project = "cfreg"
release = installed_version("cfreg")
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

root_doc = "website/contents"
include_patterns = ["*.md", "docs/*.md", "plugins/*/README.md", "website/*.md", "website/*.rst"]
myst_heading_anchors = 4
smartquotes = False  # They would turn the two hyphens of a flag into a dash.
highlight_language = "text"

default_role = "code"
napoleon_use_ivar = True
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "signature"
maximum_signature_line_length = 90
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = "The cfreg manual"
html_copy_source = False
html_show_copyright = False
html_show_search_summary = False  # A page that is opened from a disk may not fetch the excerpts.
html_sidebars = {
    "**": [
        "sidebar/brand.html",
        "sidebar/search.html",
        "sidebar/scroll-start.html",
        "to_the_boards.html",
        "sidebar/navigation.html",
        "sidebar/scroll-end.html",
    ]
}
templates_path = ["sidebar"]


def append_source(app: Sphinx, name: str, text: list[str]) -> None:
    """Show a plugin's source below its README, which is where a row's link to its code leads."""
    if not name.startswith("plugins/"):
        return

    folder = (Path(app.srcdir) / name).parent
    files = [file.relative_to(folder).as_posix() for file in folder.glob("cfreg_*/**/*.py")]
    text[0] += "\n\n## The package's source\n"
    for file in sorted(files):
        text[0] += f"\n### `{file}`\n\n```{{literalinclude}} {file}\n:language: python\n```\n"


def relink_folders(app: Sphinx, name: str, text: list[str]) -> None:
    """Lead a link to a folder to that folder's page, or leave only its text if there is none."""
    root = Path(app.srcdir)

    def relinked(link: re.Match[str]) -> str:
        target = ((root / name).parent / link["target"]).resolve()
        if not target.is_dir():
            return link[0]
        if target == root / "plugins":
            return f"[{link['text']}](/website/plugins.md)"
        if (target / "README.md").is_file():
            return f"[{link['text']}]({link['target']}/README.md)"
        return link["text"]

    text[0] = re.sub(r"\[(?P<text>[^\[\]]+)\]\((?P<target>[\w./-]+)\)", relinked, text[0])


def setup(app: Sphinx) -> None:
    app.connect("source-read", relink_folders)
    app.connect("source-read", append_source)
