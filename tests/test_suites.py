"""Frozen benchmarks, on a toy suite that a third party publishes."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import toy_suite
from PIL import Image
from toy_suite import (
    INPUTS,
    ON_SUITE,
    answer_with_fade,
    freeze_flags,
    publish,
    run_on_suite,
    submission,
)

import cfreg
from support import cli, computed, fade, read_csv, refused, toy_arrays, toy_flags

suite, verify = toy_suite.suite, toy_suite.verify


def test_a_newcomer_trains_nothing_but_itself_and_is_shown_among_the_published_rows(suite):
    run_on_suite("--explainers=nearest", out="first")
    publish(suite, "first/submissions/nearest.json")
    shutil.rmtree(os.environ["CFREG_CACHE"])
    result = run_on_suite("--explainers=fade")
    trained = {
        step.split("/", 2)[2]
        for step in computed("run")
        if step.split("/")[2:3] in (["fit"], ["pretrain"])
    }
    # The suite holds no images, so closeness picks its own again.
    assert trained == {"fit/fade", "fit/closeness"}
    assert not any(step.endswith("classifier") or "/change/" in step for step in computed("run"))
    assert (
        "fade (new)" in result.stdout
        and "nearest" in result.stdout
        and "suite toy-1" in result.stdout
    )

    board = json.loads(cli("report", "--suite=toy-1", "run", "--format=json").stdout)["ranking"]
    shown = {(row["task"], row["explainer"]): row["score"] for row in board}
    for folder, label in (("first", "nearest"), ("run", "fade (new)")):
        for row in read_csv(f"{folder}/ranking.csv"):
            assert shown[row["task"], label] == pytest.approx(float(row["score"]), abs=1e-3)
    assert cli("verify", "run", "--workers=0").returncode == 0
    assert (
        "cfreg bench --explainers fade --suite toy-1 --tier full --device auto --data toy.npz<"
        in Path("run/report.html").read_text()
    )


def test_a_run_ends_with_its_own_scores_and_offers_only_a_free_name_for_publishing(suite):
    run_on_suite("--explainers=nearest", out="first")
    publish(suite, "first/submissions/nearest.json")
    closing = run_on_suite("--explainers=fade,identity,nearest").stderr.partition("The run is in")[
        2
    ]
    nearest = next(row for row in read_csv("run/ranking.csv") if row["explainer"] == "nearest")
    assert (
        f"nearest (also new) scores {float(nearest['score']):.1f} in binary, and has rank 1."
        in closing
    )
    assert "and is unranked: validity 0.00 is under 0.8." in closing
    assert (
        "submit run/submissions/fade.json" in closing
        and "submit run/submissions/nearest.json" not in closing
    )
    assert "The board has a row nearest already" in closing


def test_a_suite_scores_as_the_run_that_it_froze(suite):
    run_on_suite("--explainers=nearest")
    assert cli("bench", "--explainers=nearest", "--out=plain", *freeze_flags()).returncode == 0
    for on_suite, plain in zip(
        read_csv("run/ranking.csv"), read_csv("plain/ranking.csv"), strict=True
    ):
        assert (
            float(on_suite["score"]) == pytest.approx(float(plain["score"]), abs=0.5)
            and float(plain["score"]) > 5
        )


def test_python_shows_the_board_too(suite):
    run = cfreg.bench(suite="toy-1", data="toy.npz", explainers="fade", workers=0, quiet=True)
    assert "fade (new)" in str(run) and {row["explainer"] for row in run.ranking} == {"fade"}
    assert "fade (new)" in run.render() and "alone" not in run.render()
    assert cfreg.verify(run.path / "submissions/fade.json", data=Path("toy.npz"), workers=0) == []


def test_a_rerun_keeps_earlier_submissions_and_the_users_own_files(suite):
    run_on_suite("--explainers=fade")
    run_on_suite("--explainers=nearest")
    assert sorted(file.name for file in Path("run/submissions").iterdir()) == [
        "fade.json",
        "nearest.json",
    ]
    plain = ["bench", "--explainers=fade", "--out=run", *toy_flags()]
    Path("run/submissions/draft.txt").touch()
    assert cli(*plain).returncode == 0 and Path("run/submissions/draft.txt").exists()


@pytest.mark.parametrize(
    "flag",
    [
        "--factuals=5",
        "--seed=1",
        "--preset=paper",
        "--tasks=binary",
        "--perturbations=none",
        "--ranking=mean-rank",
        "--set=min_validity=0",
        "--set=clip=false",
        "--set=cnn.rate=0.1",
        "--set=gaussian.levels=0.01",
        "--set=confirmed.seed=1",
    ],
)
def test_a_setting_that_would_change_the_protocol_is_refused(suite, flag):
    key = flag.removeprefix("--set=").removeprefix("--").partition("=")[0]
    assert refused(cli("bench", *ON_SUITE, "--explainers=fade", flag), "toy-1 fixes", key)


def test_an_explainer_keeps_its_own_settings_and_the_suites_may_be_repeated(suite):
    run_on_suite("--explainers=few=nearest", "--set=few.candidates=3", "--seed=0", "--factuals=10")
    assert submission("few")["plugin"]["settings"] == {"candidates": 3}
    assert refused(cli("bench", *ON_SUITE), "no explainer is selected")
    assert refused(cli("bench", "--tier=small"), "--suite")
    assert refused(cli("bench", "--suite=toy-2"), "did you mean 'toy-1'")
    assert cli("bench", *ON_SUITE, "--explainers=fade", "--dry-run").returncode == 0


def test_a_changed_suite_or_other_data_is_refused(suite):
    images, labels = toy_arrays()
    images[7, 0, 0] ^= 1
    np.savez("other.npz", images=images, labels=labels)
    assert refused(
        cli("bench", *ON_SUITE, "--explainers=fade", "--data=other.npz"), "not the images"
    )
    assert refused(cli("bench", "--suite=toy-1", "--explainers=fade"), "--data")
    with (suite / "binary-0-classifier.sealed").open("ab") as file:
        file.write(b" ")
    assert refused(
        cli("bench", *ON_SUITE, "--explainers=fade"), "binary-0-classifier.sealed", "as the suite"
    )
    (suite / "suite.json").write_text(
        (suite / "suite.json").read_text().replace('"min_validity": 0.8', '"min_validity": 0')
    )
    assert refused(cli("bench", *ON_SUITE, "--explainers=fade"), "suite.json", "checksum")


def test_what_cannot_be_frozen_is_refused():
    assert refused(
        cli("freeze", "--out=s", *freeze_flags(perturbations="worst-case")),
        "worst-case",
        "each explainer",
    )
    assert refused(
        cli("freeze", "--out=s", *freeze_flags(perturbations="checkpoints")),
        "checkpoints",
        "leave it out",
    )
    many = ["--set=gaussian.draws=10000"]
    assert refused(
        cli("freeze", "--out=s", *freeze_flags(), *many), "pixel values", "lower --factuals"
    )
    assert refused(cli("freeze", "--out=.", *freeze_flags()), "not empty")
    assert not Path("s").exists()


def test_a_folder_of_pngs_scores_as_the_plugin_does(suite, verify):
    assert f"Wrote {INPUTS} inputs" in cli("export", *ON_SUITE, "--out=task").stdout
    answer_with_fade()
    run_on_suite("--explainers=fade", "--import=pngs=answers")
    assert submission("pngs")["score"] == pytest.approx(submission("fade")["score"], abs=0.02)
    assert verify("run/submissions/pngs.json").returncode == 0


@pytest.mark.parametrize(
    "save",
    [
        lambda image, file: image.convert("RGB").save(file),
        lambda image, file: image.convert("RGBA").save(file.with_suffix(".PNG")),
        lambda image, file: image.convert("P").save(file.with_suffix(".bmp")),
        lambda image, file: Image.fromarray(np.asarray(image).astype(np.uint16) * 257).save(file),
    ],
)
def test_images_as_people_save_them_give_the_same_row(suite, save):
    cli("export", *ON_SUITE, "--out=task")
    answer_with_fade()
    Path("zipped").mkdir()
    answer_with_fade(answers="zipped/inner", save=save)
    Path("zipped/inner/._clutter.png").write_text("")
    Path("zipped/notes.txt").write_text("")
    run_on_suite("--import=clean=answers", "--import=saved=zipped")
    assert submission("saved")["answers"] == submission("clean")["answers"]


def test_wrong_folders_are_refused_and_missing_files_are_invalid(suite):
    cli("export", *ON_SUITE, "--out=task")
    answer_with_fade()
    file = next(Path("answers").glob("*-none-*"))
    image = Image.open(file).copy()

    def result(folder="answers"):
        return cli("bench", *ON_SUITE, f"--import=pngs={folder}", "--out=run")

    assert refused(result("."), "answer the same input")
    image.resize((32, 32)).save(file)
    assert refused(result(), file.name, "32×32", "16×16")
    Image.merge("RGB", [image, image.point(lambda value: 0), image]).save(file)
    assert refused(result(), file.name, "in colour")
    Image.merge("LA", [image, image]).save(file)
    assert refused(result(), file.name, "transparent", "opaque")
    renamed = file.rename(file.with_stem(f"{file.stem}_cf"))
    assert refused(result(), renamed.stem, "its input's file name")
    renamed.unlink()
    said = result().stderr
    assert (
        f"lacks 1 of {INPUTS} ids, such as {file.stem}" in said
        and "pngs leaves 1 of the inputs" in said
    )
    assert sorted(len(task["missing"]) for task in submission("pngs")["answers"].values()) == [0, 1]


def test_the_small_tier_is_the_start_of_the_full_one_and_is_marked(suite, verify):
    run_on_suite("--explainers=fade", out="full")
    publish(suite, "full/submissions/fade.json")
    assert (
        f"Wrote {INPUTS // 5} inputs"
        in cli("export", *ON_SUITE, "--tier=small", "--out=task").stdout
    )
    answer_with_fade()
    assert refused(cli("bench", *ON_SUITE, "--import=slow=answers"), "--tier that export had")
    printed = run_on_suite("--tier=small", "--import=slow=answers").stdout
    assert "slow (new, small)" in printed and "the first 2 of 10 factuals" in " ".join(
        printed.split()
    )
    for name in ("binary/gaussian/steadiness", "multiclass/execution-noise/steadiness"):
        small, full = (
            np.array(row["scores"][name], float)
            for row in (submission("slow"), submission("fade", "full"))
        )
        np.testing.assert_allclose(small, full[:, :2], atol=1e-3)
    assert verify("run/submissions/slow.json").returncode == 0


def test_an_altered_submission_is_refused(suite, verify):
    run_on_suite("--explainers=fade,nearest")

    def altered(change):
        fields = submission("fade")
        change(fields)
        Path("altered.json").write_text(
            json.dumps(fields, indent=2), encoding="utf-8-sig", newline="\r\n"
        )
        return verify("altered.json")

    def fails(change, *words):
        result = altered(change)
        return (
            result.returncode == 1
            and "Refused" in result.stderr
            and all(word in result.stdout for word in words)
        )

    assert altered(lambda fields: fields["plugin"].update(citation="Ours 2027")).returncode == 0
    assert fails(
        lambda fields: fields["score"].update(binary=fields["score"]["binary"] + 0.1),
        "score in binary",
    )
    assert fails(
        lambda fields: fields["scores"]["binary/none/closeness"][0][3].__setitem__(0, 0.99),
        "closeness",
    )
    assert fails(lambda fields: fields["scores"].pop("binary/none/specificity"), "specificity")
    assert fails(
        lambda fields: fields.update(answers=submission("nearest")["answers"]),
        "score in multiclass",
    )
    assert refused(altered(lambda fields: fields.update(tier="small")), "damaged")
    assert refused(altered(lambda fields: fields.update(checksum="0")), "not made on the suite")
    assert refused(
        altered(lambda fields: fields["answers"]["binary"].update(packed="AAAA")), "damaged"
    )
    assert refused(altered(lambda fields: fields.update(row="../x")), "row")
    assert refused(verify("run/run.json"), "no submission")


def test_new_judges_are_trained_anew_and_change_no_verdict_of_verify(suite, verify):
    run_on_suite("--explainers=nearest")
    result = verify("run/submissions/nearest.json", "--judges-seed=7")
    assert result.returncode == 0 and "the suite's" in result.stdout and "new" in result.stdout
    cache = Path(os.environ["CFREG_CACHE"])
    frozen, trained = (
        [file.read_bytes() for file in cache.glob(f"{k}/*.safetensors")]
        for k in ("suite", "pretrain")
    )
    # The other is the screen.
    judges = [weights for weights in trained if b"num_batches_tracked" in weights]
    assert len(judges) == 1 and frozen and judges[0] not in frozen
    assert refused(cli("verify", "run", "--judges-seed=7"), "submission")


def test_a_row_that_fails_has_no_submission_and_spoils_no_other(suite, site):
    site.install("broken", fade("raise ValueError('no luck')"))
    result = cli("bench", *ON_SUITE, "--explainers=broken,fade", "--out=run")
    assert result.returncode == 1 and "no luck" in result.stdout and "fade (new)" in result.stdout
    assert [file.name for file in Path("run/submissions").iterdir()] == ["fade.json"]
