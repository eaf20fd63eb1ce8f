"""Tables, apart from any format."""

import math
import re
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby, zip_longest
from pathlib import Path
from statistics import median_low

from anyascii import anyascii
from pylatexenc.latexencode import RULE_DICT, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

from cfreg.errors import UsageError
from cfreg.files import replace_file
from cfreg.log import RunLog
from cfreg.results.cells import Cell
from cfreg.results.task import why_marked
from cfreg.terminal import GAP, column_widths, paragraph, plain_table, printable, width

ADAPTED, MARKED = "adapted", "marked"


@dataclass(frozen=True)
class TableCell:
    """A table cell: what it says, what it adds in smaller print, and the number by which it
    sorts.
    """

    main: str
    detail: str = ""
    n: int | None = None
    value: float | None = None
    is_best: bool = False
    mark: str = ""
    """How it compares with another row."""
    tag: str = ""
    """A word that goes with a row's name, even where there is no room for the detail."""


@dataclass(frozen=True)
class Table:
    title: str
    headers: list[TableCell]
    rows: list[list[TableCell]]
    labels: int
    """How many columns on the left name the row."""
    caption: str = ""
    notes: list[str] = field(default_factory=list)
    verdict: str = ""
    hints: list[str] = field(default_factory=list)
    """For whoever ran the command, so only a terminal shows them."""
    groups: list[str] = field(default_factory=list)
    """A heading above each column's own, if it has several sets of columns."""
    has_ranks: bool = False

    @property
    def names_column(self) -> int:
        """The one that holds the rows' names.

        It is the last of the labels, unless all columns are labels.
        """
        return self.labels - 1 if self.labels < len(self.headers) else 0

    @property
    def first_apart(self) -> int:
        """The place from which its rows are marked ones. They stand last, under a rule."""
        return sum(not (self.has_ranks and row[0].main == MARKED) for row in self.rows)

    @property
    def full_headers(self) -> list[TableCell]:
        """For a format that has one line of headings."""
        pairs = zip_longest(self.groups, self.headers)
        return [
            replace(header, main=f"{group}: {header.main}") if group else header
            for group, header in pairs
        ]


def row_name(log: RunLog, row: str) -> TableCell:
    """For a table without ranks. A leaderboard says in place of the rank that a row is marked."""
    tags = [ADAPTED] * (log.plugins[row].origin == ADAPTED) + [MARKED] * bool(why_marked(log, row))
    return TableCell(row, tag=", ".join(tags))


def _decimals(cells: Iterable[Cell]) -> int:
    """Enough for the typical figure, so that one outlier does not round the others away."""
    sizes = [max(map(abs, cell.estimate.interval)) for cell in cells if cell.estimate]
    size = median_low([size for size in sizes if size] or [1])
    if size < 0.0995:
        return min(7, 1 - math.floor(math.log10(size / 0.995)))  # two digits that tell
    return 0 if size >= 999.5 else 1 if size >= 9.995 else 2


def value_cell(cell: Cell | None, among: Iterable[Cell] = ()) -> TableCell:
    """With as many decimals as all the cells that it is shown `among`."""
    if cell is None or cell.estimate is None:
        return TableCell(cell.status if cell else "not run")
    mean, (low, high), digits = (
        cell.estimate.mean,
        cell.estimate.interval,
        _decimals(list(among) or [cell]),
    )
    main = f"{mean:z.{digits}f}{'' if cell.status == 'ok' else f' ({cell.status})'}"
    return TableCell(main, f"[{low:z.{digits}f}, {high:z.{digits}f}]", cell.estimate.n, mean)


def value_cell_in(column: Mapping[str, Cell], explainer: str) -> TableCell:
    return value_cell(column.get(explainer), column.values())


_HEADER_WIDTH = 13


def _text_cell(text: TableCell, two_lines: bool) -> str:
    text = replace(text, main=text.main + text.mark + (f" ({text.tag})" if text.tag else ""))
    if text.n is None:
        return (
            "\n".join([text.main, *textwrap.wrap(printable(text.detail), 15)])
            if two_lines
            else f"{text.main} {text.detail}"
        )
    interval = text.detail.replace(" ", "")
    return (
        f"{text.main} n={text.n}\n{interval}" if two_lines else f"{text.main} {interval} n={text.n}"
    )


def _text_header(text: TableCell) -> str:
    return "\n".join(
        line for part in (text.main, text.detail) for line in textwrap.wrap(part, _HEADER_WIDTH)
    )


def text_table(table: Table) -> str:
    """A table that is too wide continues below, with its label columns repeated."""
    # A leaderboard of whole figures fits only with each interval under its mean.
    two_lines = table.has_ranks and any(text.n is not None for row in table.rows for text in row)
    headers = [
        _text_header(header) if two_lines else _text_cell(header, two_lines).strip()
        for header in table.full_headers
    ]
    rows = [[_text_cell(text, two_lines).strip() for text in row] for row in table.rows]
    if table.has_ranks and not two_lines:  # a line has no room for the explainer's family
        for row, texts in zip(rows, table.rows, strict=True):
            row[1] = _text_cell(replace(texts[1], detail=""), two_lines).strip()
    widths = column_widths([headers, *rows])
    if 0 < table.first_apart < len(rows):
        rows.insert(table.first_apart, ["-" * column_width for column_width in widths])
    groups = [list(range(table.labels))]
    for column in range(table.labels, len(headers)):
        if (
            len(groups[-1]) > table.labels
            and sum(widths[c] + GAP for c in groups[-1]) + widths[column] > width()
        ):
            groups.append(list(range(table.labels)))
        groups[-1].append(column)
    parts = [
        plain_table([headers[c] for c in group], [[row[c] for c in group] for row in rows])
        for group in groups
    ]
    heading = "\n".join(
        map(paragraph, filter(None, [f"{table.title}. {table.caption}".strip(), table.verdict]))
    )
    notes = [paragraph(f"- {note}", "  ") for note in (*table.notes, *table.hints)]
    return "\n".join([heading, "", "\n\n".join(parts), *notes])


def escape_markdown(text: str) -> str:
    text = (
        printable(" ".join(text.split()))
        .replace("&", "&amp;")
        .replace("<", "&lt;")
        .replace(">", "&gt;")
    )
    return re.sub(r"([\\`*_|~$#\[\]])", r"\\\1", text)


def _markdown_cell(text: TableCell) -> str:
    detail = (
        escape_markdown(text.detail)
        if text.n is None
        else f"{text.detail} n={text.n}".replace(" ", "&nbsp;", 1)
    )
    detail = ", ".join(filter(None, [detail, text.tag]))
    main = f"**{escape_markdown(text.main)}**" if text.is_best else escape_markdown(text.main)
    return main + text.mark + (f"<br><sub>{detail}</sub>" if detail else "")


def markdown_table(table: Table) -> str:
    header, *rows = (
        "| " + " | ".join(map(_markdown_cell, row)) + " |"
        for row in (table.full_headers, *table.rows)
    )
    rule = "|" + "---|" * table.labels + "--:|" * (len(table.headers) - table.labels)
    notes = "\n".join(f"- {escape_markdown(note)}" for note in table.notes)
    verdict = f"**{escape_markdown(table.verdict)}**" if table.verdict else ""
    parts = [
        f"### {escape_markdown(table.title)}",
        verdict,
        escape_markdown(table.caption),
        "\n".join([header, rule, *rows]),
        notes,
    ]
    return "\n\n".join(filter(None, parts))


def update_block(path: Path, content: str, name: str | None) -> None:
    """Replace what stands between the two marks, and keep every other byte."""
    start, end = (
        f"<!-- cfreg:{edge}{f' {name}' if name else ''} -->".encode() for edge in ("start", "end")
    )
    try:
        page = path.read_bytes()
        if page.count(start) != 1 or page.count(end) != 1 or page.index(start) > page.index(end):
            raise UsageError(
                f"{path} must hold the line {start.decode()} and, after it, {end.decode()}, once "
                "each"
            )
        block = f"\n\n{content.strip()}\n\n".replace(
            "\n", "\r\n" if b"\r\n" in page else "\n"
        ).encode()
        replace_file(path, page[: page.index(start)] + start + block + page[page.index(end) :])
    except OSError as error:
        raise UsageError(f"cannot update {path}: {error.strerror}") from None


LATEX_PREAMBLE = (
    r"% Needs \usepackage{booktabs}. "
    r"With \usepackage{graphicx}, a table that is too wide shrinks to fit."
)
_SMALLER, _HEADING = r"\tiny ", r"\fontsize{6}{7}\selectfont "
_OWN_FORMS = {
    # The library's forms of these need a package, depend on what stands beside them, or come from a
    # bitmap font.
    "_": r"\textunderscore{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "–": "--",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "→": r"$\rightarrow$",
    "√": r"$\surd$",
    "×": r"$\times$",
    "·": r"$\cdot$",
    "•": r"$\bullet$",
    "◦": r"$\circ$",
}
_ENCODER = UnicodeToLatexEncoder(
    conversion_rules=[
        UnicodeToLatexConversionRule(
            RULE_DICT, {ord(character): form for character, form in _OWN_FORMS.items()}
        ),
        "defaults",
    ],
    replacement_latex_protection="braces-after-macro",
)
_LATIN_AND_GREEK = r" -\u017e\u0391-\u03a1\u03a3-\u03a9\u03b1-\u03c9"
_NOT_IN_THE_FONTS = re.compile(
    rf"[^{_LATIN_AND_GREEK}–—“”…€←↑→↓↔−√∞≈≠≤≥•◦]|[\xb8«»ÐÞðþĄąĐđĘęĮįŉŊŋŲų]"
)
"""What pdfLaTeX cannot set without a package, such as Chinese or Cyrillic. It is spelled in Latin
letters.
"""


def escape_latex(text: str) -> str:
    text = printable(unicodedata.normalize("NFC", " ".join(text.split())))
    text = _NOT_IN_THE_FONTS.sub(lambda found: anyascii(found[0]) or "?", text)
    parts = re.split("(?<=-)(?=-)", text)  # two hyphens would join into a dash
    return "{}".join(map(_ENCODER.unicode_to_latex, parts))


def _latex_line(cells: Iterable[str], size: str = "") -> str:
    return " & ".join(size + escape_latex(cell) if cell else "" for cell in cells) + r" \\"


def _latex_groups(groups: list[str]) -> Iterator[str]:
    cells, rules, first = [], [], 1
    for group, columns in groupby(groups):
        count = len(list(columns))
        words = r"\\".join(map(escape_latex, group.split() if count < 3 else [group]))
        cells.append(rf"\multicolumn{{{count}}}{{c}}{{\shortstack{{{words}}}}}")
        rules += [rf"\cmidrule(l){{{first}-{first + count - 1}}}"] if group else []
        first += count
    if cells:
        yield " & ".join(cells) + r" \\" + "".join(rules)


def _latex_header(headers: list[TableCell]) -> Iterator[str]:
    """A word to a line, which keeps the columns narrow."""
    columns = [
        re.split(r" +|(?<=[-_])(?=\w{3})", f"{header.main} {header.detail}".strip())
        for header in headers
    ]
    yield from (_latex_line(words, _HEADING) for words in zip_longest(*columns, fillvalue=""))


def _latex_value(text: TableCell) -> str:
    """The mark stands on the left, so that the digits of a column stay in line."""
    main = rf"\textbf{{{escape_latex(text.main)}}}" if text.is_best else escape_latex(text.main)
    return rf"{escape_latex(text.mark)}\,{main}" if text.mark else main


def _latex_row(row: list[TableCell], labels: int, usual_n: int | None) -> str:
    """The figures, and close under them their intervals.

    A name's tag stands there too, to save width.
    """
    lines = [" & ".join(map(_latex_value, row)) + r" \\"]
    under = [text.tag and f"({text.tag})" for text in row[:labels]] + [
        t.detail.replace(" ", "") for t in row[labels:]
    ]
    if any(under):
        lines.append(_latex_line(under, _SMALLER))
    counts = ["" if text.n in (None, usual_n) else f"n={text.n}" for text in row]
    if any(counts):
        lines.append(_latex_line(counts, _SMALLER))
    return "[-2pt]\n".join(lines) + ("[1.5pt]" if len(lines) > 1 else "")


def _latex_label(table: Table) -> str:
    """From the part of the title that holds no class names."""
    return "tab:cfreg-" + re.sub(r"[^a-z0-9]+", "-", table.title.partition(":")[0].lower())


def _notes_as_sentences(table: Table) -> Iterator[str]:
    """The notes. A row's name keeps its small letter."""
    names = tuple(f"{row[table.labels - 1].main} " for row in table.rows)
    return (
        f"{note}." if note.startswith(names) else f"{note[:1].upper()}{note[1:]}."
        for note in table.notes
    )


def latex_table(table: Table, legend: str) -> str:
    aligns = "l" * table.labels + "r" * (len(table.headers) - table.labels)
    caption = " ".join(filter(None, [f"{table.title}.", table.verdict, table.caption]))
    counts = Counter(text.n for row in table.rows for text in row if text.n)
    usual_n = max(counts, key=counts.__getitem__, default=None)
    small_print = [*_notes_as_sentences(table), legend]
    if usual_n:
        small_print.append(f"A metric counts n={usual_n} factuals unless stated.")
    if any(text.is_best for row in table.rows for text in row):
        small_print.append("Bold is the best of the ranked rows shown.")
    rows = [_latex_row(row, table.labels, usual_n) for row in table.rows]
    if 0 < table.first_apart < len(rows):
        rows.insert(table.first_apart, r"\midrule")
    lines = [
        r"\begin{table}[htbp]",
        rf"\caption{{{escape_latex(caption)}}}",
        rf"\label{{{_latex_label(table)}}}",
        r"\smallskip\centering\scriptsize\setlength{\tabcolsep}{1.5pt}",
        r"\providecommand{\resizebox}[3]{{#3}}\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        # Sans-serif type is the narrowest at this size, which lets six columns fit half a page.
        rf"\sffamily\begin{{tabular}}{{@{{}}{aligns}@{{}}}}",
        *(r"\toprule", *_latex_groups(table.groups), *_latex_header(table.headers), r"\midrule"),
        *rows,
        *(r"\bottomrule", r"\end{tabular}}"),
        rf"\par\smallskip\raggedright {escape_latex(' '.join(small_print))}",
        r"\end{table}",
    ]
    return "\n".join(lines)
