"""The static site and a suite's page, on a toy suite."""

import html
import json
import re
import runpy
import shlex
from pathlib import Path

import pytest
from browsing import broken_words, chromium, cut_off, opened, too_small_to_touch
from click.testing import CliRunner
from toy_suite import publish, run_on_suite, submission, suite  # noqa: F401

from support import ROOT, cli

PAPER, CODE = "https://papers.example/fade?a=1&b=2", "https://code.example/fade"
HOSTILE = "</dd><img src=x onerror=alert(1)>"


def publish_edited(folder, row, **texts):
    edited = submission(row)
    edited["plugin"] |= texts
    Path(f"{row}.json").write_text(json.dumps(edited))
    publish(folder, f"{row}.json")


@pytest.fixture
def board(suite):  # noqa: F811
    """One row of this repository, one of a stranger, and one whose links are no web addresses."""
    run_on_suite(
        "--explainers=few=nearest,fade,identity", "--set=few.candidates=7", "--include-private"
    )
    publish_edited(suite, "few")
    links = {"paper_url": PAPER, "code_url": CODE, "citation": "Fader 2031"}
    publish_edited(suite, "fade", **links, origin="adapted", departure=HOSTILE)
    publish_edited(
        suite,
        "identity",
        paper_url="javascript:alert(1)",
        code_url="data:text/html,x",
        distribution="x",
    )
    return suite


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "website")
    return runpy.run_path(str(ROOT / "website/build.py"))


@pytest.fixture
def build(script):
    main = script["main"]
    return lambda *arguments: CliRunner().invoke(
        main, ["--suite=toy-1", *arguments], catch_exceptions=False
    )


def is_on_screen(locator):
    return 0 <= locator.bounding_box()["y"] < 844


def walk_from_the_front_page(page):
    front = page.url
    assert cut_off(page) == too_small_to_touch(page) == broken_words(page, ".name") == []
    page.click(".name:text-is('fade')")
    page.wait_for_load_state()
    card, address = page.locator(".row:visible"), page.url
    assert address.endswith("/boards/toy-1.html#cases?method=fade") and is_on_screen(card)
    assert [card.locator(link).get_attribute("href") for link in (".paper", ".code")] == [
        PAPER,
        CODE,
    ]
    assert "Adapted from the paper" in card.inner_text() and HOSTILE in card.inner_text()
    assert page.inner_text("#case h3").startswith("fade on test image")
    assert (
        page.locator("#case img").evaluate_all("all => all.map((one) => one.naturalWidth)")
        == [16] * 6
    )
    assert page.evaluate("document.activeElement.id") == "cases"
    assert is_on_screen(page.locator("#case img").first)
    assert cut_off(page) == too_small_to_touch(page) == broken_words(page, ".name") == []

    page.select_option("#cases [name=task]", "multiclass")
    assert page.locator(".leaderboard:visible").get_attribute("data-task") == "multiclass"
    assert (
        page.locator("[name=task]").evaluate_all("all => all.map((one) => one.value)")
        == ["multiclass"] * 3
    )
    assert card.locator("h3 a").get_attribute("href") == "#cases?method=fade&task=multiclass"
    page.select_option("#cases [name=method]", "identity")
    assert card.locator(".paper, .code").count() == 0
    page.select_option("#cases [name=method]", "few")
    card.locator(".code").click()
    page.wait_for_load_state()
    assert "class Nearest" in page.inner_text("[role=main]")
    for row, task in (
        ("few", "multiclass"),
        ("identity", "multiclass"),
        ("fade", "multiclass"),
        ("fade", "binary"),
    ):
        page.go_back()
        assert card.get_attribute("data-name") == page.input_value("#cases [name=method]") == row
        assert page.input_value("#cases [name=task]") == task and page.inner_text(
            "#case h3"
        ).startswith(row)
    page.go_back()
    assert page.url == front

    page.click("text=Add your method")
    page.wait_for_load_state()
    assert "cfreg verify" in page.inner_text("[role=main]")
    page.goto(address)
    assert card.get_attribute("data-name") == "fade" and is_on_screen(card)


def search_the_manual(page):
    page.click(".menu >> text=Manual")
    page.fill(".sidebar-search", "load_explainer")
    page.press(".sidebar-search", "Enter")
    page.locator("ul.search a").first.click()
    page.wait_for_url("**/api.html#cfreg.load_explainer")
    entry = page.inner_text("dt:target + dd")
    assert "A TOML file of settings" in entry and ">>> explainer = cfreg.load_explainer(" in entry
    assert page.locator("[id='cfreg.audit'], [id='cfreg.repair']").count() == 2


def test_from_the_front_page_one_reaches_a_rows_pictures_paper_and_code_and_back(
    board, build, tmp_path
):
    repository = "--repository=https://me:secret@code.example/cfreg.git"
    built = build("built", "--data", "toy-1", "toy.npz", repository)
    assert built.exit_code == 0, built.output
    out = Path("built").rename(tmp_path / "under a path")
    with chromium() as browser:
        for width in (390, 1280):
            with opened(browser, out / "index.html", width, within=out) as page:
                walk_from_the_front_page(page)
        with opened(browser, out / "index.html", within=out) as page:
            assert page.get_attribute(".repository", "href") == "https://code.example/cfreg"
            search_the_manual(page)
    assert "data:image" not in (out / "boards/toy-1.html").read_text()
    for file in out.rglob("*.html"):
        text = file.read_text(encoding="utf-8")
        targets = re.findall(r'<\w+ [^>]*(?:href|src)="(?!https?:|data:|#)([^"#?]+)', text)
        assert [target for target in targets if not (file.parent / target).is_file()] == []
        assert str(ROOT) not in text and str(tmp_path) not in text

    # Without its data, a private suite keeps no image on the site.
    assert build(str(out)).exit_code == 0
    assert (
        not list(out.rglob("fade.json"))
        and '"pictures":[]' in (out / "boards/toy-1.html").read_text()
    )
    assert "name another folder" in build("run").output and not Path("run/index.html").exists()


def test_only_a_remote_on_a_host_gives_the_repositorys_address(script):
    address = script["web_address"]
    for remote in ("git@code.example:us/cfreg.git", "ssh://git@code.example:22/us/cfreg"):
        assert address(remote) == "https://code.example/us/cfreg"
    for remote in ("", "../cfreg.git", "file:///srv/cfreg.git", "javascript:alert(1)"):
        assert address(remote) == ""


def test_a_suites_page_shows_private_images_only_on_request_and_its_command_makes_the_row_again(
    board,
):
    without, shown = (
        cli("report", "--suite=toy-1", "--format=html", *more) for more in ([], ["--data=toy.npz"])
    )
    assert "data of this suite is private" in without.stdout and '"pictures":[]' in without.stdout
    assert '"pictures":["data:image/png' in shown.stdout and "Join this board" in shown.stdout
    log = json.loads((board / "suite.json").read_text())["log"]
    assert "Hardware" not in shown.stdout and log["created"][:10] not in shown.stdout

    commands = map(
        html.unescape,
        re.findall('class="bench">(.*?)</code>', re.sub("</?span>", "", shown.stdout)),
    )
    words = shlex.split(next(one for one in commands if "few" in one).replace("FOLDER", "toy.npz"))
    assert cli(*words[1:], "--workers=0", "--include-private", "--out=again").returncode == 0
    assert submission("few", "again")["answers"] == submission("few")["answers"]
    assert submission("few", "again")["plugin"]["settings"] == {"candidates": 7}


def test_without_the_data_of_a_public_suite_the_page_says_why_it_has_no_pictures(monkeypatch):
    def offline(*_, **__):
        raise RuntimeError("no network")

    monkeypatch.setattr("torchvision.datasets.MNIST.download", offline)
    row = ROOT / "plugins/suites/cfreg_suites/mnist-1-submissions/nearest.json"
    result = cli("report", row, "--format=html")
    assert (
        result.returncode == 0
        and "were not at hand" in result.stdout
        and "cannot download" in result.stderr
    )
    assert str(Path.cwd()) not in result.stdout
