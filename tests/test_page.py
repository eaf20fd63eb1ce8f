"""report.html, in a browser."""

import base64
import io
import re
import shutil
from operator import itemgetter
from pathlib import Path

import numpy as np
import pytest
import torch
from browsing import broken_words, chromium, cut_off, opened, too_small_to_touch
from PIL import Image
from safetensors.numpy import load_file

import cfreg
from cfreg.classifier.built_in import StudyCNN
from support import ROOT, SCORED, bench, cell, read_csv, standing, toy_arrays

CLASSES = ["</script><b>a</b>", "b\"' onload=x & {{ 1 }}", "c<img src=x>"]
LONG_NAME = "a-row-whose-name-is-as-long-as-names-can"
BY_CASE = itemgetter("explainer", "perturbation", "level", "metric", "image")
VALID = ("validity", "none", 1)
CLASSIFIER = "evidence/multiclass/0/classifier.safetensors"
KINDS = ["repeats", "photographs", "failed", "merged", "format-1", "format-2"]


def broken(images):
    raise RuntimeError("<i>no luck</i>")


def shy(images):
    return torch.full_like(images, torch.nan)


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """By kind, the run and its page."""
    folder = tmp_path_factory.mktemp("reports")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("CFREG_CACHE", str(folder / "cache"))
        patch.setattr("cfreg.report.pictures.draw", lambda boards, samples: {})
        images, labels = toy_arrays()
        np.savez("toy.npz", images=images, labels=labels)
        np.savez("<u>named.npz", images=images, labels=np.array(CLASSES)[labels])
        images, labels = toy_arrays(450, 40)
        np.savez(
            "colour.npz",
            images=np.stack([images, images // 2, 100 - images // 3], -1),
            labels=labels,
        )
        named = {
            "data": "<u>named.npz",
            "source": CLASSES[:2],
            "target": CLASSES[2],
            "factuals": 12,
            **SCORED,
        }
        named |= {
            "perturbations": "gaussian,weight-noise,execution-noise,checkpoints",
            "min_specificity": 0.6,
        }
        bench(
            f"nearest,identity,constant,{LONG_NAME}=wachter",
            repeats=2,
            **named,
            include_private=True,
            out=folder / "repeats",
        )
        bench(
            "nearest,random",
            data="colour.npz",
            factuals=56,
            include_private=True,
            out=folder / "photographs",
        )
        bench(["nearest", broken, shy], include_private=True, out=folder / "failed")
        bench("wachter", out=folder / "other")
        runs = {kind: cfreg.load_run(folder / kind) for kind in KINDS[:3]}
        runs["merged"] = cfreg.load_run(folder / "failed", folder / "other")
        runs |= {kind: cfreg.load_run(ROOT / "tests/runs" / kind) for kind in KINDS[4:]}
        for kind, run in runs.items():
            (folder / f"{kind}.html").write_text(run.render("html"), encoding="utf-8")
    return {kind: (run, folder / f"{kind}.html") for kind, run in runs.items()}


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def names(table):
    return table.locator("tbody tr").evaluate_all("rows => rows.map((row) => row.dataset.name)")


def choose(page, section, **choices):
    for name, value in choices.items():
        page.select_option(f"#{section} select[name={name}]", value)


def press(page, name):
    page.locator("#cases").get_by_role("button", name=name).click()


def shown_image(page):
    return int(page.inner_text("#case h3").rpartition(" ")[2])


def shown_pixels(page, selector):
    sources = page.locator(selector).evaluate_all("images => images.map((image) => image.src)")
    return [
        np.asarray(Image.open(io.BytesIO(base64.b64decode(one.partition(",")[2]))), float)
        for one in sources
    ]


def evidence(run, name, key="images"):
    """Of all blocks."""
    path = run.path / "evidence/multiclass/0" / name
    files = sorted(path.iterdir()) if path.is_dir() else [path.with_suffix(".safetensors")]
    return np.concatenate([load_file(file)[key] for file in files])


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_report_sorts_browses_and_compares_on_a_phone(browser, reports, kind):
    run, file = reports[kind]
    order = [row["explainer"] for row in run.ranking]
    with opened(browser, file, 390) as page:
        table = page.locator(".leaderboard table")
        assert names(table) == order
        table.get_by_role("button", name="explainer").click()
        assert names(table) == sorted(
            order, key=lambda name: (standing(run, name)["rank"] is None, name)
        )

        choose(page, "cases", method="nearest")
        press(page, "Worst")
        seen = [shown_image(page)]
        while page.is_enabled("#cases [name=next]"):
            press(page, "Next")
            seen.append(shown_image(page))
        assert len(seen) == len(set(seen)) >= 5
        assert (
            page.locator("#case img").evaluate_all("all => all.map((one) => one.naturalWidth > 0)")
            == [True] * 6
        )

        choose(page, "comparison", method=order[-1], against="nearest")
        assert f"{order[-1]} is not ranked" in page.inner_text("#compared .finding")
        validities = (
            page.locator("#compared tr", has_text="validity").locator("td").all_inner_texts()
        )
        expected = [cell(run, name, "validity")["mean"] for name in (order[-1], "nearest")]
        for shown, mean in zip(validities, expected, strict=True):
            assert shown.startswith("failed" if mean is None else f"{mean:.2f}")

        page.evaluate("document.querySelectorAll('details').forEach((one) => { one.open = true })")
        assert (
            cut_off(page) == []
            and too_small_to_touch(page) == []
            and broken_words(page, ".name") == []
        )


def test_the_first_screen_gives_the_verdict_and_every_heading_leads_to_its_meaning(
    browser, reports
):
    run, file = reports["repeats"]
    with opened(browser, file) as page:
        verdict, leader = page.locator(".verdict"), run.ranking[0]
        assert (
            f"{leader['explainer']} leads, with a score of {leader['score']:.1f}"
            in verdict.inner_text()
        )
        assert f"{leader['low']:.1f} to {leader['high']:.1f}" in verdict.inner_text()
        assert verdict.bounding_box()["y"] + verdict.bounding_box()["height"] < 844
        links = page.locator(".leaderboard th a").evaluate_all(
            "links => links.map((link) => link.hash)"
        )
        assert len(links) == 10 and all(
            page.locator(f'[id="{link[1:]}"] + dd').inner_text() for link in links
        )
        assert "checkpoints" not in page.inner_text(
            "#leaderboards"
        ) and "checkpoints" in page.inner_text("#run")
        assert "2 repeats" in page.inner_text("#trust") and cut_off(page) == []


def test_the_verdict_names_the_most_robust_method_and_each_site_has_an_interval(browser, reports):
    run, file = reports["repeats"]

    def robustness(name):
        rows = [
            row for row in run.results if (row["explainer"], row["metric"]) == (name, "steadiness")
        ]
        sites = ("gaussian", "weight-noise", "execution-noise")
        return np.mean(
            [
                np.mean([row["mean"] for row in rows if row["perturbation"] == site])
                for site in sites
            ]
        )

    best = max((row["explainer"] for row in run.ranking if row["rank"]), key=robustness)
    with opened(browser, file) as page:
        said = re.search(
            r"most robust ranked method is (\S+): .*? (\S+) \(95% interval (\S+) to (\S+)\)",
            page.inner_text(".verdict"),
        )
        mean, low, high = map(float, said.groups()[1:])
        assert (
            said[1] == best
            and mean == pytest.approx(robustness(best), abs=0.01)
            and low < mean < high
        )
        for site in ("input", "model", "execution"):
            figure = page.inner_text(f".leaderboard [data-name=nearest] [data-label^={site}]")
            assert re.fullmatch(r"\S+\s+\[\S+, \S+\]", figure)


def test_sorting_puts_the_best_first_and_keeps_the_unranked_last(browser, reports):
    with opened(browser, reports["merged"][1]) as page:
        table = page.locator(".leaderboard table")
        for expected in (["wachter", "nearest"], ["nearest", "wachter"]):
            table.get_by_role("button", name="proximity-l1").click()
            assert names(table)[:2] == expected
            arrow = "(button) => getComputedStyle(button, '::before').content"
            assert ("▲" if expected[0] == "wachter" else "▼") in table.locator(
                "[aria-sort] button"
            ).evaluate(arrow)
        page.go_back()
        assert names(table)[:2] == ["wachter", "nearest"]
    run, file = reports["repeats"]
    with opened(browser, file) as page:
        table = page.locator(".leaderboard table")
        closeness = {name: cell(run, name, "closeness")["mean"] for name in names(table)}
        for expected in ([LONG_NAME, "nearest"], ["nearest", LONG_NAME]):
            table.get_by_role("button", name="closeness").click()
            assert (
                names(table)[:2] == expected
                and closeness[LONG_NAME] > closeness["nearest"] > closeness["constant"]
            )


def test_the_worst_typical_and_best_cases_are_those_of_the_scores(browser, reports):
    run, file = reports["repeats"]
    rows = [row for row in run.per_image() if (row["explainer"], row["repeat"]) == ("nearest", 0)]
    scores = {row["image"]: row["value"] for row in rows if row["metric"] == "score"}
    confirmed = {row["image"]: row["value"] for row in rows if row["metric"] == "confirmed"}
    ordered = sorted(scores.values())
    with opened(browser, file) as page:
        choose(page, "cases", method="nearest")
        for group, place in (("Best", -1), ("Typical", 4), ("Worst", 0)):
            press(page, group)
            assert scores[shown_image(page)] == ordered[place]
            assert page.inner_text("#case .figures dd") == f"{ordered[place]:.1f}"
            assert ("the judges confirm it" in page.inner_text("#case")) == (
                confirmed[shown_image(page)] == 1
            )
        choose(page, "cases", method=LONG_NAME, view="gaussian 0.0316")
        key = (LONG_NAME, "gaussian", 0.0316, "steadiness", shown_image(page))
        steadiness = next(row["value"] for row in run.per_image() if BY_CASE(row) == key)
        assert f"steadiness ↑ {steadiness:.2f}" in page.inner_text("#case .scene:last-child")
        choose(page, "cases", method="identity")
        assert "not valid" in page.inner_text("#case") and "no visible change" in page.inner_text(
            "#case"
        )


@pytest.mark.parametrize(("kind", "tolerance"), [("repeats", 0.3), ("photographs", 12)])
def test_a_case_shows_the_images_that_were_scored(browser, reports, kind, tolerance):
    run, file = reports[kind]
    ids, factuals = evidence(run, "factuals", "ids").tolist(), evidence(run, "factuals") / 255
    answers, copies = (
        evidence(run, "explain/nearest/none"),
        evidence(run, "perturb/nearest/execution-noise"),
    )
    noisy, noisy_answers = (
        evidence(run, "perturb/gaussian"),
        evidence(run, "explain/nearest/gaussian"),
    )

    def check(page, before, after, scene):
        shown = shown_pixels(page, f"#case .scene:nth-child({scene}) img")
        for pixels, image in zip(shown, (before, after), strict=False):
            assert abs(np.atleast_3d(pixels).mean(-1) - 255 * image.mean(0)).mean() < tolerance
        change = (after - before).transpose(1, 2, 0)
        for channel, in_page in zip(change.T, np.atleast_3d(shown[2]).T, strict=True):
            assert (np.sign(in_page - 128) * channel).sum() > 0.5 * abs(channel).sum()
        reach = re.search(
            r"largest change (\S+)", page.inner_text(f"#case .scene:nth-child({scene})")
        )[1]
        assert float(reach) == pytest.approx(abs(change).max(), abs=0.005)

    with opened(browser, file) as page:
        choose(page, "cases", method="nearest")
        for group in ("Worst", "Typical", "Best"):
            press(page, group)
            row = ids.index(shown_image(page))
            check(page, factuals[row], answers[row, 0, 0], 1)
            for place, level in enumerate((0.0316, 0.1)):
                choose(page, "cases", view=f"gaussian {level}")
                check(page, noisy[row, place, 0], noisy_answers[row, place, 0], 2)
            choose(page, "cases", view="execution-noise 0.3")
            check(page, factuals[row], copies[row, -1, 0], 2)
        page.click("#case img")
        assert page.locator("#zoom img").bounding_box()["width"] > 600


def test_a_case_shows_the_probabilities_that_the_classifier_gives_its_images(browser, reports):
    run, file = reports["repeats"]
    network = StudyCNN((1, 16, 16), 3, False).eval()
    network.load_state_dict(
        {name: torch.tensor(one) for name, one in load_file(run.path / CLASSIFIER).items()}
    )
    with opened(browser, file) as page:
        choose(page, "cases", method=LONG_NAME, view="gaussian 0.1")
        tiles = page.locator("#case .tile:not(:has(.difference))").all_inner_texts()
        row = evidence(run, "factuals", "ids").tolist().index(shown_image(page))
    steps = (f"explain/{LONG_NAME}/none", "perturb/gaussian", f"explain/{LONG_NAME}/gaussian")
    images = [
        evidence(run, "factuals")[row] / 255,
        *(evidence(run, step)[row, -1, 0] for step in steps),
    ]
    expected = network(torch.tensor(np.stack(images)).float()).softmax(1)[:, 2].tolist()
    shown = [float(re.search(rf"p\({re.escape(CLASSES[2])}\) = (\S+)", tile)[1]) for tile in tiles]
    assert shown == pytest.approx(expected, abs=0.001)


def test_the_least_steady_cases_and_a_contact_sheet_of_all_are_offered(browser, reports):
    run, file = reports["repeats"]
    rows = [row for row in run.per_image() if (row["explainer"], row["repeat"]) == (LONG_NAME, 0)]
    valid = {
        row["image"] for row in rows if (row["metric"], row["perturbation"], row["value"]) == VALID
    }
    noisy = [
        row for row in rows if (row["metric"], row["perturbation"]) == ("steadiness", "gaussian")
    ]
    steadiness = {
        image: np.mean([row["value"] for row in noisy if row["image"] == image]) for image in valid
    }
    with opened(browser, file) as page:
        choose(page, "cases", method=LONG_NAME)
        for button, expected in zip(
            ("Least steady", "Next"), sorted(steadiness.values()), strict=False
        ):
            press(page, button)
            assert steadiness[shown_image(page)] == expected

        page.click("#sheet summary")
        captions, ids = (
            page.locator("#sheet figcaption").all_inner_texts(),
            evidence(run, "factuals", "ids").tolist(),
        )
        scores = {row["image"]: row["value"] for row in rows if row["metric"] == "score"}
        listed = [int(caption.split()[2]) for caption in captions]
        assert sorted(listed) == sorted(ids) and [scores[image] for image in listed] == sorted(
            scores.values()
        )
        shown = Image.open(io.BytesIO(page.locator("#sheet .answer").first.screenshot())).convert(
            "L"
        )
        answers = 255 * evidence(run, f"explain/{LONG_NAME}/none")[:, 0, 0, 0]
        distances = abs(answers - np.asarray(shown.resize((16, 16), Image.Resampling.NEAREST))).sum(
            (1, 2)
        )
        assert ids[distances.argmin()] == listed[0]
        page.locator("#sheet a").last.click()
        assert shown_image(page) == listed[-1]


def test_every_choice_is_in_the_address_and_back_undoes_it(browser, reports):
    def seen(page):
        pickers = page.locator("select").evaluate_all("all => all.map((one) => one.value)")
        return (
            pickers,
            page.inner_text(".row:visible h3"),
            page.inner_text("#case h3"),
            page.inner_text("#compared"),
        )

    with opened(browser, reports["repeats"][1]) as page:
        views = [seen(page)]
        page.click(".leaderboard .name:text-is('identity')")
        assert (
            page.input_value("#cases [name=method]")
            == page.input_value("#comparison [name=method]")
            == "identity"
        )
        views.append(seen(page))
        choose(page, "comparison", method=LONG_NAME)
        views.append(seen(page))
        press(page, "Best")
        assert page.inner_text("#case h3").startswith(LONG_NAME) and seen(page) != views[-1]
        before = seen(page)
        page.reload()
        assert seen(page) == before
        for view in reversed(views):
            page.go_back()
            assert seen(page) == view
        page.goto(page.url + "#cases?method=<i>gone")
        assert "no row “<i>gone”" in page.inner_text("#unknown")


def test_an_undefined_figure_leads_to_its_meaning(browser, reports):
    with opened(browser, reports["failed"][1]) as page:
        page.locator(".leaderboard [data-name=shy]").get_by_role(
            "link", name="undefined"
        ).first.click()
        assert page.inner_text("dt.target + dd").startswith("No image counts")


def test_a_sweep_names_its_setting_and_sorts_by_value(browser, tmp_path):
    (tmp_path / "page.html").write_text(
        cfreg.load_run(ROOT / "docs/runs/sweep").render("html"), encoding="utf-8"
    )
    with opened(browser, tmp_path / "page.html") as page:
        table = page.locator(".sweep table").first
        for is_descending in (False, True):
            table.get_by_role("button", name="distance_weight").click()
            values = table.locator("td:first-child").all_inner_texts()
            assert len(values) > 2 and values == sorted(values, key=float, reverse=is_descending)
        assert re.search(r"\[\S+, \S+\]", table.locator("td").last.inner_text())
        assert all(
            f"distance_weight = {value}" in page.inner_text(".leaderboard table")
            for value in values
        )


def test_a_failure_and_a_missing_answer_are_shown_as_such(browser, reports):
    with opened(browser, reports["failed"][1]) as page:
        assert "broken failed" in page.inner_text(
            ".verdict"
        ) and "<i>no luck</i>" in page.inner_text(".notes")
        choose(page, "cases", method="shy")
        assert (
            page.inner_text("#case").count("no answer") == 2
            and page.locator("#case img").count() == 2
        )


def test_the_comparison_states_the_paired_lead_and_shows_both_on_the_same_images(browser, reports):
    run, file = reports["repeats"]
    first, second = run.ranking[:2]
    with opened(browser, file) as page:
        choose(page, "comparison", method=second["explainer"], against=first["explainer"])
        lead = (
            f"{first['explainer']} leads {second['explainer']} by "
            f"{first['score'] - second['score']:.1f} points"
        )
        assert page.inner_text("#compared .finding").startswith(lead)
        choose(page, "comparison", method="identity", against="nearest")
        factual, same, nearest = shown_pixels(page, "#compared .tiles:nth-child(2) img")
        assert (factual == same).all() and (factual == evidence(run, "factuals")[1, 0]).all()
        assert abs(nearest - 255 * evidence(run, "explain/nearest/none")[1, 0, 0, 0]).max() < 1
        page.click("#all-compared summary")
        row = page.locator("#all-compared table", has_text="gaussian").locator(
            "tr", has_text="steadiness, level 0.1"
        )
        assert (
            row.locator("td")
            .last.inner_text()
            .startswith(f"{cell(run, 'nearest', 'steadiness', 'gaussian')['mean']:.2f}")
        )


def test_all_results_are_filtered_by_perturbation_and_metric(browser, reports):
    run, file = reports["photographs"]
    with opened(browser, file) as page:
        choose(page, "results", sheet="gaussian", metric="instability-l1")
        shown = page.locator("#results table:visible [data-name=nearest] td").last
        expected = cell(run, "nearest", "instability-l1", "gaussian")["mean"]
        assert float(shown.inner_text().split()[0]) == pytest.approx(expected, abs=0.051)
        choose(page, "results", metric="every metric")
        assert page.locator("#results table:visible").count() == 2


def test_names_stay_text_and_the_files_can_be_saved(browser, reports):
    run, file = reports["repeats"]
    with opened(browser, file) as page:
        assert (
            all(name in page.inner_text(".verdict") for name in CLASSES)
            and "<u>named.npz" in page.title()
        )
        assert page.locator("u, [onload], img[src=x], b:text-is('a')").count() == 0
        for name in ("results.csv", "ranking.csv", "leaderboard.tex", "cfreg.bib"):
            with page.expect_download() as saving:
                page.click(f"a[download='{name}']")
            assert Path(saving.value.path()).read_bytes() == (run.path / name).read_bytes()


def test_a_run_without_its_samples_still_compares_figures(browser, reports, tmp_path):
    for name in ("run.json", "scores.npz"):
        shutil.copy(reports["repeats"][0].path / name, name)
    (tmp_path / "page.html").write_text(cfreg.load_run(".").render("html"), encoding="utf-8")
    with opened(browser, tmp_path / "page.html") as page:
        assert "no pictures" in page.inner_text("#cases")
        best = float(read_csv(reports["repeats"][0].path / "ranking.csv")[0]["score"])
        assert f"{best:.1f}" in page.inner_text("#compared table")


def test_the_page_turns_dark_on_screen_and_prints_light_and_whole(browser, reports):
    # A4, less its margins.
    with opened(browser, reports["repeats"][1], 680, color_scheme="dark") as page:

        def brightness():
            return int(
                re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[
                    0
                ]
            )

        assert brightness() < 50
        page.emulate_media(media="print")
        assert brightness() == 255 and cut_off(page) == []
