"""Odd machines, shells and scripts, and run folders that someone has touched."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import cfreg
from cfreg.engine.cluster import ClusterPool
from cfreg.engine.store import Store
from cfreg.run.prepare import choose_devices, device_notes
from cfreg.steps.execute import find_devices
from cfreg_intervention.explainer import pooled
from support import ROOT, bench, cell, cli, refused, toy_flags


def test_a_gpu_that_cannot_be_used_gives_way_to_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    found = find_devices(None, None).facts
    assert (
        choose_devices("auto", len(found.cuda), False) == ("cpu",)
        and "driver" in device_notes(found)[0]
    )


@pytest.mark.parametrize("sides", [(14, 14), (16, 9)])
def test_interventions_pooling_is_torchs_for_any_sides(sides):
    layer = torch.rand(2, 3, *sides)
    torch.testing.assert_close(pooled(layer, 4), torch.nn.functional.adaptive_avg_pool2d(layer, 4))


def test_storing_an_output_again_works_where_open_files_cannot_be_replaced(monkeypatch):
    replace = Path.replace

    def as_on_windows(source, place):
        if place.exists():
            raise PermissionError(13, "Access is denied")
        return replace(source, place)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    with Store(Path("store")) as store:
        first, second = (
            store.put_arrays("kind", "key", {"values": np.arange(3)}) for _ in range(2)
        )
        assert first == second == store.get("kind", "key") and not any(store.scratch.iterdir())


def test_a_cluster_is_waited_for_however_long_its_queue(capsys):
    def wait_for_workers(count, timeout=None):
        if timeout is not None:
            raise TimeoutError

    client = mock.Mock(**{"wait_for_workers.side_effect": wait_for_workers, "run.return_value": {}})
    ClusterPool(client, Path("scratch"), dict, ())
    assert (
        client.wait_for_workers.call_args == mock.call(1) and "waiting" in capsys.readouterr().err
    )


def test_the_run_is_written_though_nobody_reads_the_messages():
    reader, writer = os.pipe()
    os.close(reader)
    without_figures = (
        "import cfreg.report.pictures as f, cfreg.cli; f.draw = lambda *_: {}; cfreg.cli.main()"
    )
    flags = [
        "--explainers=nearest",
        "--out=run",
        *toy_flags(perturbations="none", metrics="validity"),
    ]
    subprocess.run(
        [sys.executable, "-c", without_figures, "bench", *flags], stdout=writer, stderr=writer
    )
    os.close(writer)
    assert Path("run/results.csv").is_file()


SCRIPT = """
import functools, subprocess, sys
from cfreg.engine.workers import pack

@functools.cache
def steps(count):
    return steps(count - 1) + 1 if count else 0

def explainer():
    return steps(3)

worker = "import pickle, sys; print(pickle.load(sys.stdin.buffer)())"
subprocess.run([sys.executable, "-c", worker], input=pack(explainer), check=True)
"""


def test_a_function_reaches_a_worker_with_the_cached_helpers_of_its_script():
    assert (
        subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True).stdout
        == "3\n"
    )


def test_more_classes_than_factuals_leave_nobody_unranked():
    labels = np.arange(160) % 16
    images = np.random.RandomState(0).randint(0, 64, (160, 16, 16), np.uint8)
    images[np.arange(160), labels] = 255  # the class is the bright line
    np.savez("toy.npz", images=images, labels=labels)
    network = torch.nn.Sequential(torch.nn.AvgPool2d((1, 16)), torch.nn.Flatten())
    run = bench(
        "nearest,twin=nearest",
        classifier=network,
        outputs="logits",
        source="all",
        perturbations="gaussian",
    )
    # No two factuals share a class.
    assert cell(run, "nearest", "specificity")["status"] == "undefined"
    assert [row["rank"] for row in run.ranking] == [1, 1]


def verify_after(edit):
    file = Path(shutil.copytree(ROOT / "tests/runs/format-2", "run"), "run.json")
    log = json.loads(file.read_text())
    edit(log)
    file.write_text(json.dumps(log))
    return cli("verify", "run", "--workers=0")


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (
            lambda task: task["repeats"][0].update(accuracy=0.999),
            "the accuracy of multiclass/0 is 0.999",
        ),
        (
            lambda task: task["repeats"][0]["changed"]["weight-noise"][0].__setitem__(0, 0.99),
            "weight-noise/0/0",
        ),
        (lambda task: task["left_out"]["gaussian"].__setitem__(0, 5), "left out under gaussian"),
        (
            lambda task: task.update(target=0),
            "the target of multiclass is 0, but the evidence gives 2",
        ),
    ],
)
def test_verify_notices_an_edited_figure_of_the_log_and_names_what_it_cannot_recompute(edit, named):
    result = verify_after(lambda log: edit(log["tasks"][0]))
    assert (
        result.returncode == 1 and named in result.stdout and "seconds per image" in result.stderr
    )


@pytest.mark.parametrize(
    "edit", [lambda log: log["settings"].pop("seed"), lambda log: log["plugins"].pop("gaussian")]
)
def test_a_key_missing_from_the_log_is_one_line(edit):
    assert refused(verify_after(edit), "run.json")


def test_a_table_saved_as_utf_16_is_one_line():
    table = Path("run/results.csv")
    assert refused(
        verify_after(lambda _: table.write_text(table.read_text(), "utf-16")),
        "results.csv",
        "UTF-8",
    )


def test_bytes_are_divided_before_they_go_to_a_device():
    """CUDA rounds otherwise, which would change the ids of an export."""
    divided_on = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            if "div" in function.__name__ or "mul" in function.__name__:
                divided_on.append(arguments[0].device.type)
            return function(*arguments, **keywords or {})

    images = cfreg.Images(
        torch.arange(256).byte().view(1, 1, 16, 16), torch.zeros(1).long(), torch.device("meta")
    )
    with Watch():
        batch = images[:]
    assert batch.device.type == "meta" and divided_on == ["cpu"]
