"""The repository's Markdown files as pages of the site, with all that they link to.

A plugin's page has its source.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

ROOT = Path(__file__).resolve().parent.parent
_MARKDOWN = MarkdownIt("commonmark").enable("table")


@dataclass(frozen=True)
class Page:
    title: str
    body: Markup
    sources: dict[str, str]
    """The text of each file of a plugin's package."""


def _path_on_site(file: Path) -> str:
    return (
        "source/"
        + (file.with_suffix(".html") if file.suffix == ".md" else file).relative_to(ROOT).as_posix()
    )


def _anchor(heading: str) -> str:
    """As GitHub makes it, so that the files' own links to sections work."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def _sources(readme: Path) -> dict[str, str]:
    files = sorted(readme.parent.glob("cfreg_*/**/*.py"))
    return {file.relative_to(readme.parent).as_posix(): file.read_text("utf-8") for file in files}


class RepositoryPages:
    def __init__(self) -> None:
        self._files: list[Path] = []

    def address(self, file: Path) -> str:
        """From the site's own folder. The file is then among those `linked`."""
        if file not in self._files:
            self._files.append(file)
        return quote(_path_on_site(file))

    def _relink(self, token: Token, page: Path) -> None:
        attribute = "src" if token.type == "image" else "href"
        url = urlsplit(str(token.attrs[attribute]))
        if url.scheme or url.netloc or not url.path:
            return
        file = (page.parent / unquote(url.path)).resolve()
        file = file / "README.md" if file.is_dir() else file
        if file.is_file() and file.is_relative_to(ROOT):
            address = Path(
                os.path.relpath(self.address(file), Path(_path_on_site(page)).parent)
            ).as_posix()
            token.attrs[attribute] = address + (f"#{url.fragment}" if url.fragment else "")
        else:
            del token.attrs[attribute]

    def _page(self, file: Path) -> Page:
        tokens, headings = _MARKDOWN.parse(file.read_text("utf-8")), []
        for place, token in enumerate(tokens):
            if token.type == "heading_open":
                headings.append(tokens[place + 1].content)
                token.attrs["id"] = _anchor(headings[-1])
            for child in token.children or ():
                if child.type in ("link_open", "image"):
                    self._relink(child, file)
        body = Markup(_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {}))
        return Page(
            headings[0] if headings else file.stem,
            body,
            _sources(file) if file.name == "README.md" else {},
        )

    def linked(self) -> Iterator[tuple[str, Page | bytes]]:
        """Each file by its path on the site."""
        for file in self._files:  # the list grows as the pages' links are found
            yield (
                _path_on_site(file),
                self._page(file) if file.suffix == ".md" else file.read_bytes(),
            )
