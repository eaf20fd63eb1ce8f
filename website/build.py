"""Writes the static site: a front page, a page for each installed suite, and the code and manual
that they link to.
"""

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

import click
from markupsafe import Markup
from repository_pages import ROOT, RepositoryPages

from cfreg.commands.open_run import BoardImages
from cfreg.errors import UsageError
from cfreg.log import PluginLog
from cfreg.plugin.registry import Registry
from cfreg.report.documents import in_reading_order
from cfreg.report.headline import headline
from cfreg.report.page import STYLE, jinja_environment, render_page
from cfreg.report.page.gallery import data_uri
from cfreg.report.page.texts import SiteLinks, row_descriptions, verdicts
from cfreg.report.pictures import cue_picture, plot_style
from cfreg.report.report import Report
from cfreg.results.leaderboard import Choice
from cfreg.results.per_image import cue_boards
from cfreg.suites.board import board_of
from cfreg.suites.suite import Suite, open_suite

HERE = Path(__file__).parent
WRITTEN = ".written"
"""Lists the files of the last build, so that the next can remove those that it no longer has."""
MOST_PICTURED = 5


@dataclass(frozen=True)
class Board:
    suite: Suite
    summary: str
    report: Report
    submissions: Mapping[str, Path]
    """By row. They hold images, so there are none for a private suite whose data was not given."""

    @property
    def page(self) -> str:
        return f"boards/{self.suite.name}.html"

    @property
    def has_cues(self) -> bool:
        return bool(cue_boards(self.report.boards))


def open_board(name: str, registry: Registry, data: str | None) -> Board | None:
    suite = open_suite(name, registry)
    if not suite.published:
        click.echo(f"note: {name} has no published rows, so it gets no page", err=True)
        return None
    report = board_of(suite, suite.published)
    images = BoardImages(suite, report.log, suite.published, data)
    submissions = images.files if suite.is_public or data else {}
    return Board(
        suite, registry.find(name, "suite").spec.summary, images.with_pictures(report), submissions
    )


def own_readme(row: str, plugin: PluginLog, registry: Registry) -> Path | None:
    """That of the row's plugin, if it lies in this repository."""
    offer = registry.lookup(plugin.plugin or row.partition(" ")[0], "explainer")
    if offer is None or not offer.built_in or offer.distribution != plugin.distribution:
        return None
    return next(ROOT.glob(f"plugins/{offer.distribution.removeprefix('cfreg-')}/README.md"), None)


def picture_of_cues(report: Report) -> str:
    """The best few rows, below the truth."""
    best = in_reading_order(report)[0].ranked[:MOST_PICTURED]
    with plot_style():
        shown = report.showing(Choice(rows=tuple(one.explainer for one in best)))
        if (figure := cue_picture(shown.boards, report.samples, cases=1)) is None:
            return ""
        figure.savefig(png := io.BytesIO(), format="png", dpi=160)
    return data_uri("image/png", png.getvalue())


class Website:
    def __init__(self, boards: list[Board], registry: Registry) -> None:
        # A board with cues knows the true answer, so it says most about a method.
        self._boards = sorted(
            boards, key=lambda one: (not one.has_cues, -len(one.suite.published), one.suite.name)
        )
        self._registry, self._templates, self._repository = (
            registry,
            jinja_environment(HERE),
            RepositoryPages(),
        )
        self._join = self._repository.address(ROOT / "CONTRIBUTING.md")
        self._menu = {
            "cfreg": "index.html",
            **{board.suite.name: board.page for board in self._boards},
        }
        self._menu |= {"Join": self._join, "Manual": self._repository.address(ROOT / "README.md")}

    def _site(self, board: Board, top: str) -> SiteLinks:
        """`top` leads from a page to the site's own folder."""
        plugins = board.report.log.plugins
        readmes = {
            row: own_readme(row, plugins[row], self._registry)
            for row in board.report.log.tasks[0].explainers
        }
        return SiteLinks(
            menu={text: top + address for text, address in self._menu.items()},
            how_to_join=top + self._join,
            code={
                row: top + self._repository.address(file) for row, file in readmes.items() if file
            },
            submissions={
                row: quote(f"{board.suite.name}/{file.name}")
                for row, file in board.submissions.items()
            },
        )

    def _on_the_front_page(self, board: Board) -> dict[str, object]:
        """Its first leaderboard, cut down to the score."""
        report = board.report
        source = in_reading_order(report)[0]
        name, table = source.name, headline(source)
        described = row_descriptions(report, self._site(board, ""))
        chart = report.figures.get(f"{name}-faithfulness.png")
        return {
            "board": board,
            "verdict": next(one for one in verdicts(report) if one.task == name),
            "table": replace(
                table, headers=table.headers[:3], rows=[row[:3] for row in table.rows]
            ),
            "unranked": {one.explainer: one.reason for one in source.standings if not one.rank},
            "rows": {
                label: replace(row, address=board.page + row.address)
                for label, row in described.items()
            },
            "chart": data_uri("image/png", chart) if chart else "",
            "picture": picture_of_cues(report) if board.has_cues else "",
        }

    def _page(self, template: str, path: str, **content: object) -> str:
        style = Markup("".join(file.read_text("utf-8") for file in (STYLE, HERE / "site.css")))
        top = "../" * path.count("/")
        return self._templates.get_template(template).render(
            content, menu=self._menu, top=top, style=style
        )

    def files(self) -> Iterator[tuple[str, str | bytes]]:
        # Or GitHub Pages would leave out files whose names begin with an underscore.
        yield ".nojekyll", ""
        for board in self._boards:
            yield (
                board.page,
                render_page(board.report, None, with_results=True, site=self._site(board, "../")),
            )
            for file in board.submissions.values():
                yield f"boards/{board.suite.name}/{file.name}", file.read_bytes()
        shown = list(map(self._on_the_front_page, self._boards))
        yield (
            "index.html",
            self._page("front.html.jinja", "index.html", boards=shown, join=self._join),
        )
        for path, content in self._repository.linked():
            yield (
                path,
                content
                if isinstance(content, bytes)
                else self._page("text.html.jinja", path, page=content),
            )


def write(files: Mapping[str, str | bytes], out: Path) -> None:
    record = out / WRITTEN
    if out.exists() and any(out.iterdir()) and not record.is_file():
        raise UsageError(
            f"{out} holds files, and is no site that this command wrote; name another folder"
        )
    earlier = record.read_text("utf-8").splitlines() if record.is_file() else []
    out.mkdir(parents=True, exist_ok=True)
    for name in set(earlier) - files.keys():
        (out / name).unlink(missing_ok=True)
    for name, content in {WRITTEN: "\n".join(files), **files}.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_bytes(
            content if isinstance(content, bytes) else content.encode(errors="backslashreplace")
        )


@click.command(help=__doc__)
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--suite", "names", metavar="NAME", multiple=True, help="Only this suite. It may be repeated."
)
@click.option(
    "--data",
    nargs=2,
    metavar="SUITE PATH",
    multiple=True,
    help="Publish the images of a private suite.",
)
def main(out: Path, names: tuple[str, ...], data: tuple[tuple[str, str], ...]) -> None:
    registry = Registry()
    try:
        names = names or tuple(offer.name for offer in registry.of_kind("suite"))
        boards = [
            board for name in names if (board := open_board(name, registry, dict(data).get(name)))
        ]
        write(dict(Website(boards, registry).files()), out)
    except UsageError as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"Open {out / 'index.html'}")


if __name__ == "__main__":
    main()
