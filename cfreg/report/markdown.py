"""Tables as GitHub-flavoured Markdown, and the marked block of a file that holds them."""

import re
from pathlib import Path

from cfreg.errors import UsageError
from cfreg.files import replace_file
from cfreg.report.tables import Table, Text
from cfreg.terminal import printable


def escape(text: str) -> str:
    text = printable(" ".join(text.split())).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*_|~$#\[\]])", r"\\\1", text)


def _cell(text: Text) -> str:
    detail = escape(text.detail) if text.n is None else f"{text.detail} n={text.n}".replace(" ", "&nbsp;", 1)
    detail = ", ".join(filter(None, [detail, text.tag]))
    main = f"**{escape(text.main)}**" if text.is_best else escape(text.main)
    return main + text.mark + (f"<br><sub>{detail}</sub>" if detail else "")


def render(table: Table) -> str:
    header, *rows = ("| " + " | ".join(map(_cell, row)) + " |" for row in (table.full_headers, *table.rows))
    rule = "|" + "---|" * table.labels + "--:|" * (len(table.headers) - table.labels)
    notes = "\n".join(f"- {escape(note)}" for note in table.notes)
    verdict = f"**{escape(table.verdict)}**" if table.verdict else ""
    parts = [f"### {escape(table.title)}", verdict, escape(table.caption), "\n".join([header, rule, *rows]), notes]
    return "\n\n".join(filter(None, parts))


def update_block(path: Path, content: str, name: str | None) -> None:
    """Replace what stands between the two marks, and keep every other byte."""
    start, end = (f"<!-- cfreg:{edge}{f' {name}' if name else ''} -->".encode() for edge in ("start", "end"))
    try:
        page = path.read_bytes()
        if page.count(start) != 1 or page.count(end) != 1 or page.index(start) > page.index(end):
            raise UsageError(f"{path} must hold the line {start.decode()} and, after it, {end.decode()}, once each")
        block = f"\n\n{content.strip()}\n\n".replace("\n", "\r\n" if b"\r\n" in page else "\n").encode()
        replace_file(path, page[: page.index(start)] + start + block + page[page.index(end) :])
    except OSError as error:
        raise UsageError(f"cannot update {path}: {error.strerror}") from None
